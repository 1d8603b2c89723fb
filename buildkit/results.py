"""The result of one check, and the way every check is written and run."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, Literal, TypeVar

Status = Literal["passed", "failed", "warned", "skipped"]
Mode = Literal["static", "native", "emulated"]
LEVELS = ("quick", "standard", "full")

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    target: str
    check: str
    status: Status
    mode: Mode
    seconds: float
    detail: str
    remedy: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Verdict:
    status: Status
    detail: str
    metrics: Mapping[str, float] = field(default_factory=dict)


def passed(detail: str, **metrics: float) -> Verdict:
    return Verdict("passed", detail, metrics)


def failed(detail: str, **metrics: float) -> Verdict:
    return Verdict("failed", detail, metrics)


def warned(detail: str, **metrics: float) -> Verdict:
    return Verdict("warned", detail, metrics)


def skipped(reason: str) -> Verdict:
    return Verdict("skipped", reason)


class Rejected(Exception):
    """Fails the running check from inside a helper."""


@dataclass(frozen=True)
class Check(Generic[T]):
    name: str
    remedy: str
    judge: Callable[[T], Verdict]

    def run(self, subject: T, target: str, mode: Mode) -> Result:
        started = time.monotonic()
        try:
            verdict = self.judge(subject)
        except Rejected as rejection:
            verdict = failed(str(rejection))
        remedy = self.remedy if verdict.status in ("failed", "warned") else ""
        seconds = round(time.monotonic() - started, 2)
        return Result(target, self.name, verdict.status, mode, seconds, verdict.detail, remedy, verdict.metrics)

    def skip(self, target: str, mode: Mode, reason: str) -> Result:
        return Result(target, self.name, "skipped", mode, 0.0, reason)


def check(name: str, remedy: str) -> Callable[[Callable[[T], Verdict]], Check[T]]:
    return lambda judge: Check(name, remedy, judge)


def failures(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if result.status == "failed"]


def covers(level: str, wanted: str) -> bool:
    return LEVELS.index(level) >= LEVELS.index(wanted)
