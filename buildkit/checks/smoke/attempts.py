"""Run a suite so that a failure is held against the image only if the machine gave it a fair chance."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from buildkit.checks.smoke import pressure
from buildkit.checks.smoke.suite import Definition, Run
from buildkit.errors import Failure, NotReady
from buildkit.results import Result, failures, not_run
from buildkit.runtime import emulator
from buildkit.util import tasks
from buildkit.util.progress import Progress

CALM_DOWN_SECONDS = 15

Alone = Callable[[], AbstractContextManager[object]]
"""Holds back the caller's other work for as long as its block lasts."""


@dataclass(frozen=True)
class _Attempt:
    results: list[Result]
    rivals: float = 0.0
    """For each CPU. Measured only after a failure."""

    @property
    def is_starved(self) -> bool:
        return self.rivals >= pressure.STARVED


def _starvation(rivals: float) -> str:
    return f"the machine was starved, with {rivals:.0f} other tasks for each CPU"


def _excused(results: Sequence[Result], failing: Sequence[Result], why: str, remedy: str) -> list[Result]:
    """The results, with "could not run" in place of the failures in `failing`."""

    def excuse(result: Result) -> Result:
        if result in failing:
            detail = f"{why}: {result.detail}"
            return replace(result, status="skipped", reason="could not run", detail=detail, remedy=remedy, metrics={})
        if any((result.target, result.blocked_by) == (each.target, each.check) for each in failing):
            return replace(result, detail=f"not run, because {result.blocked_by} could not run")
        return result

    return list(map(excuse, results))


def _attempt(definition: Definition, run: Run) -> _Attempt:
    assert definition.run
    with pressure.Gauge() as gauge:
        try:
            results = definition.run(run)
        except Failure as error:  # calls to the engine time out too
            if gauge.worst < pressure.STARVED:
                raise
            raise NotReady(f"{_starvation(gauge.worst)}: {error.cause}", pressure.REMEDY) from None
    if not failures(results):
        return _Attempt(results)
    run.lab.keep_logs()
    run.lab.clear()
    return _Attempt(results, max(gauge.worst, pressure.now()))


def _fair(attempt: _Attempt) -> list[Result]:
    if not attempt.is_starved:
        return attempt.results
    return _excused(attempt.results, failures(attempt.results), _starvation(attempt.rivals), pressure.REMEDY)


def _one_by_one(definition: Definition, run: Run, first: _Attempt) -> list[Result]:
    """Try each architecture that lacks a verdict again, the native one first, since it is the other's head."""
    results = _fair(first)
    heads = [loaded for loaded in run.loaded if definition.holds_ray and not loaded.emulated]
    for loaded in sorted(run.loaded, key=lambda loaded: loaded.emulated):
        if not any(result.target == loaded.target for result in not_run(results)):
            continue
        run.lab.clear()
        needed = [loaded] if loaded in heads else [*heads, loaded]
        second = _attempt(definition, replace(run, loaded=needed, tested={loaded.scanned.arch}))
        results = [result for result in results if result.target != loaded.target] + _fair(second)
        if second.is_starved:
            break
    return results


def _without_the_emulators_faults(results: Sequence[Result], run: Run) -> list[Result]:
    arch = {loaded.target: loaded.scanned.arch for loaded in run.loaded}
    failing = [result for result in results if emulator.keeps_ray_from_starting(result, arch.get(result.target, ""))]
    why = "Ray's amd64 build did not start under Rosetta or QEMU, which says nothing about the image"
    return _excused(results, failing, why, emulator.NEEDS_AMD64)


def judge(definition: Definition, run: Run, alone: Alone, progress: Progress) -> list[Result]:
    """The suite's results. What fails on a starved machine gets a second try, and then "could not run"."""
    first = _attempt(definition, run)
    results = first.results
    if first.is_starved:
        checks = ", ".join(dict.fromkeys(result.check for result in failures(results)))
        progress.warn(f"{checks} did not pass, but {_starvation(first.rivals)}. Trying again, alone.")
        run.say("wait for the machine")
        with alone():
            tasks.poll(lambda: pressure.now() < pressure.STARVED, CALM_DOWN_SECONDS, 2)
            results = _one_by_one(definition, run, first)
    if definition.holds_ray:
        results = _without_the_emulators_faults(results, run)
    return [emulator.blamed(result) for result in results]
