"""Where a command runs: the protocol, and a container. A Pod is in kubernetes/kubectl.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from buildkit.docker.engine import CommandResult, ContainerState, Engine
from buildkit.results import Rejected
from buildkit.runtime.logs import END_MARK, SHOW_FATAL, last_words, shows_timeout


class Place(Protocol):
    """A running container, in the engine or in a Pod."""

    def execute(self, command: Sequence[str], timeout: float, stdin: bytes = b"") -> CommandResult:
        """Run a command here, to its end."""

    def require_running(self) -> None:
        """Fail the running check if the place itself is known to have ended."""
        return

    def require(self, command: Sequence[str], timeout: float, what: str, stdin: bytes = b"") -> str:
        """Return the output of a command. If that does not succeed, the running check fails."""
        outcome = self.execute(command, timeout, stdin)
        if outcome.code == 0:
            return outcome.output
        self.require_running()
        said = last_words(outcome.output)
        if outcome.code is None:
            raise Rejected(f"{what} took more than {timeout:.0f} s: {said}", timed_out=True)
        detail = f"{what} ended with status {outcome.code}: {said}"
        raise Rejected(detail, timed_out=shows_timeout(outcome.output), exit_status=outcome.code)


@dataclass(frozen=True)
class Container(Place):
    """A container of the engine."""

    engine: Engine
    name: str
    role: str

    def execute(self, command: Sequence[str], timeout: float, stdin: bytes = b"") -> CommandResult:
        return self.engine.execute(self.name, command, timeout, stdin)

    def state(self) -> ContainerState:
        return self.engine.state(self.name)

    def require_running(self) -> None:
        if not (state := self.state()).running:
            how = "was OOM-killed" if state.oom_killed else f"ended with status {state.code}"
            log = self.logs()
            timed_out = not state.oom_killed and shows_timeout(log)
            raise Rejected(f"the {self.role} {how}: {last_words(log, 5)}", timed_out=timed_out, exit_status=state.code)

    def logs(self) -> str:
        return self.engine.logs(self.name)

    def cause(self) -> str:
        """Why Ray does not come up in a container that still runs."""
        return last_words(f"{self.logs()}\n{END_MARK}\n{self.execute(['/bin/bash', '-c', SHOW_FATAL], 30).output}")

    def finish(self, timeout: float) -> ContainerState:
        self.engine.wait(self.name, timeout)
        return self.state()

    def remove(self) -> None:
        self.engine.remove("container", [self.name])

    @cached_property
    def address(self) -> str:
        return self.state().address
