"""A resource in the cluster: waiting for it, and running a program in its head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from buildkit.results import Rejected
from buildkit.runtime.kubernetes import diagnosis
from buildkit.runtime.kubernetes.kubectl import Kubectl, Object, Pod
from buildkit.runtime.kubernetes.view import View, name_of
from buildkit.util import tasks

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 2


def say_nothing(text: str) -> None:
    """Show no progress."""


@dataclass(frozen=True)
class Workload:
    """A resource that has been applied."""

    kubectl: Kubectl
    kind: str
    name: str
    resources: tuple[str, ...]
    """Its own, and those that stand between it and its Pods."""
    can_grow: bool = False
    """Whether the cluster may add a node for a Pod that fits none."""
    group: str | None = None
    """The only worker group to look at."""
    say: Callable[[str], None] = say_nothing
    """Tells the user what is being waited for."""

    def look(self) -> View:
        """How it is now."""
        everything = self.kubectl.get(*self.resources, "pods", "events")
        for item in everything:
            if (item["kind"], name_of(item)) == (self.kind, self.name):
                return View.of(item, everything, self.group)
        raise Rejected(f"the {self.kind} {self.name} is gone")

    def wait(self, otherwise: str, condition: Callable[[View], T | None], seconds: float) -> T:
        """The condition's first true answer. The running check fails when the time is up, or waiting cannot help."""

        def attempt() -> T | None:
            view = self.look()
            answer = condition(view)
            if not answer:
                self.say(f"{self.kind} {self.name}: waiting for {diagnosis.awaited(view)}")
            if not answer and diagnosis.is_hopeless(view, can_grow=self.can_grow):
                raise Rejected(f"{otherwise}. {diagnosis.explain(self.kubectl, view)}")
            return answer

        if answer := tasks.poll(attempt, seconds, _SECONDS_BETWEEN_LOOKS):
            return answer
        raise Rejected(f"{otherwise} in {seconds:.0f} s. {diagnosis.explain(self.kubectl, self.look())}")

    def head(self) -> Object:
        """The head's Pod."""
        return self.wait("the head is gone", lambda view: view.head, 30)

    def in_head(self) -> Pod:
        """The place for a driver."""
        return Pod(self.kubectl, self.head())
