"""The result of one check, and the way every check is written and run."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, Literal, TypeVar

from buildkit.util.redact import redact

Status = Literal["passed", "failed", "warned", "skipped"]
Mode = Literal["static", "native", "emulated"]
Reason = Literal["does not apply", "settled before", "could not run", "cannot tell"]
LEVELS = ("quick", "standard", "full")

T = TypeVar("T")


@dataclass(frozen=True)
class Demand:
    """What one kind of replica, task, actor or placement group asks of Ray."""

    bundles: tuple[Mapping[str, float], ...]
    """Resources by Ray's names, such as CPU, GPU and memory. Each bundle must fit one node."""
    most: int = 1
    """How many of this kind may run at once."""
    first: int = 1
    """How many run from the start."""
    application: str = ""
    """The Serve application, if it is a replica."""


Demands = Mapping[str, tuple[Demand, ...]]
"""What Ray reported, by the name of the check that asked."""
SERVE_CHECK = "app-serves"


def job_check(job: str) -> str:
    """The name of the check that runs a job's `test`."""
    return f"job-test-{job}"


@dataclass(frozen=True)
class Result:
    """What one check found on one target, and how."""

    target: str
    check: str
    status: Status
    mode: Mode
    seconds: float
    detail: str
    remedy: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    reason: Reason | None = None
    """Why it was skipped. Only "does not apply" and "settled before" leave nothing to prove."""
    blocked_by: str | None = None
    """The check on the same target that did not pass, and so kept this one from running."""
    reused_from: str | None = None
    """The digest that this result was obtained on, if that is another image's."""
    timed_out: bool = False
    """It did not pass because something took too long. A busy machine can explain no other failure."""
    from_earlier_run: bool = False
    """It is a failure that stands, and that the latest run has not repeated."""
    demands: tuple[Demand, ...] | None = None
    """What the app asked of Ray during the check, if Ray reported that."""

    @property
    def settles(self) -> bool:
        """Whether the check has no more to say against this image."""
        return self.status in ("passed", "warned") or self.reason in ("does not apply", "settled before")

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None and value is not False}


@dataclass(frozen=True)
class Verdict:
    """What a check returns."""

    status: Status
    detail: str
    metrics: Mapping[str, float] = field(default_factory=dict)
    reason: Reason | None = None
    remedy: str = ""
    """A remedy that fits this failure better than the check's own."""
    timed_out: bool = False
    demands: tuple[Demand, ...] | None = None


def passed(detail: str, **metrics: float) -> Verdict:
    """The image does what the check asks."""
    return Verdict("passed", detail, metrics)


def failed(detail: str, **metrics: float) -> Verdict:
    """It does not."""
    return Verdict("failed", detail, metrics)


def too_slow(detail: str, **metrics: float) -> Verdict:
    """It does not, or not within the time that it was given."""
    return Verdict("failed", detail, metrics, timed_out=True)


def warned(detail: str, **metrics: float) -> Verdict:
    """It does, but the user should look."""
    return Verdict("warned", detail, metrics)


def skipped(reason: str) -> Verdict:
    """The check does not apply to this image."""
    return Verdict("skipped", reason, reason="does not apply")


def cannot_tell(detail: str) -> Verdict:
    """The check applies, but what is at hand does not decide it."""
    return Verdict("skipped", detail, reason="cannot tell")


def could_not_run(detail: str) -> Verdict:
    """The check applies, but the machine, or an earlier failure, kept it from running."""
    return Verdict("skipped", detail, reason="could not run")


class Rejected(Exception):
    """Fails the running check from inside a helper."""

    def __init__(self, detail: str, *, timed_out: bool = False, **metrics: float) -> None:
        super().__init__(detail)
        self.timed_out = timed_out
        self.metrics = metrics


@dataclass(frozen=True)
class Check(Generic[T]):
    """A named question about a `T`."""

    name: str
    remedy: str
    judge: Callable[[T], Verdict]
    version: str = "1"
    """Raise it when the check becomes stricter: results of another version then prove nothing."""

    def run(self, subject: T, target: str, mode: Mode) -> Result:
        started = time.monotonic()
        try:
            verdict = self.judge(subject)
        except Rejected as rejection:
            verdict = (too_slow if rejection.timed_out else failed)(str(rejection), **rejection.metrics)
        return self.result(verdict, target, mode, round(time.monotonic() - started, 2))

    def result(self, verdict: Verdict, target: str, mode: Mode, seconds: float = 0.0) -> Result:
        remedy = redact(verdict.remedy or self.remedy) if verdict.status in ("failed", "warned") else ""
        detail = redact(verdict.detail)
        found = Result(target, self.name, verdict.status, mode, seconds, detail, remedy, verdict.metrics)
        return replace(found, reason=verdict.reason, timed_out=verdict.timed_out, demands=verdict.demands)

    def skip(self, target: str, mode: Mode, reason: str) -> Result:
        """The result of this check when it could not run."""
        return self.result(could_not_run(reason), target, mode)

    def blocked(self, by: Result) -> Result:
        """The result of this check when an earlier one on its target has failed."""
        return replace(self.skip(by.target, by.mode, f"not run, because {by.check} failed"), blocked_by=by.check)


def check(name: str, remedy: str, *, version: int = 1) -> Callable[[Callable[[T], Verdict]], Check[T]]:
    """Make a check of a function."""
    return lambda judge: Check(name, remedy, judge, str(version))


def failures(results: Iterable[Result]) -> list[Result]:
    """Those that failed."""
    return [result for result in results if result.status == "failed"]


def not_run(results: Iterable[Result]) -> list[Result]:
    """Those that could not run."""
    return [result for result in results if result.reason == "could not run"]


def covers(level: str, wanted: str) -> bool:
    """Whether `level` holds all checks of `wanted`."""
    return LEVELS.index(level) >= LEVELS.index(wanted)
