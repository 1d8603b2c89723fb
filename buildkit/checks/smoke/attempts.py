"""Run a suite so that a failure is held against the image only if the machine gave it a fair chance."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace

from buildkit.checks.smoke import pressure
from buildkit.checks.smoke.suite import Definition, SuiteRun
from buildkit.docker.engine import EngineError
from buildkit.errors import NotReady
from buildkit.results import Result, failures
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
    def timeouts(self) -> list[Result]:
        return [result for result in failures(self.results) if result.timed_out]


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


def _attempt(definition: Definition, run: SuiteRun, too_many_rivals: float) -> _Attempt:
    assert definition.run
    with pressure.Gauge() as gauge:
        try:
            results = definition.run(run)
        except EngineError as error:  # Calls to the engine time out too, and that is no verdict on the image.
            if gauge.worst < too_many_rivals:
                raise
            raise NotReady(f"{_starvation(gauge.worst)}: {error.cause}", pressure.REMEDY) from None
    if not failures(results):
        return _Attempt(results)
    run.lab.keep_logs()
    run.lab.clear()
    return _Attempt(results, max(gauge.worst, pressure.now()))


def _merged(first: Sequence[Result], second: Sequence[Result]) -> list[Result]:
    """Return the results of both tries. The second replaces a verdict of the first only by one of its own."""
    merged = {(result.target, result.check): result for result in first}
    for result in second:
        earlier = merged.get((result.target, result.check))
        if earlier is None or not earlier.settles or result.status != "skipped":
            merged[result.target, result.check] = result
    return list(merged.values())


def _second_tries(definition: Definition, run: SuiteRun, results: list[Result], targets: set[str]) -> list[Result]:
    """Try these targets again, the native one first, since it is the other's head. Each try has logs of its own."""
    heads, logs = [loaded for loaded in run.loaded if definition.holds_ray and not loaded.emulated], run.lab.logs
    for loaded in sorted((each for each in run.loaded if each.target in targets), key=lambda each: each.emulated):
        run.lab.clear()
        run.lab.logs = logs / f"second-try-{loaded.scanned.arch}"
        needed = [loaded] if loaded in heads else [*heads, loaded]
        try:
            second = _attempt(definition, replace(run, loaded=needed, tested={loaded.scanned.arch}), pressure.CALM)
        except NotReady:
            return results
        # What passed the first time, and fails now that the machine is still busy, does not fail for the image's sake.
        settled = {(result.target, result.check) for result in results if result.settles}
        unfair = [each for each in failures(second.results) if each.timed_out or (each.target, each.check) in settled]
        if second.rivals >= pressure.CALM and unfair:
            return _merged(results, _excused(second.results, unfair, _starvation(second.rivals), pressure.REMEDY))
        results = _merged(results, second.results)
    return results


def _without_the_emulators_faults(results: Sequence[Result], run: SuiteRun) -> list[Result]:
    arch = {loaded.target: loaded.scanned.arch for loaded in run.loaded}
    failing = [result for result in results if emulator.keeps_ray_from_starting(result, arch.get(result.target, ""))]
    why = "Ray's amd64 build did not start under Rosetta or QEMU, which says nothing about the image"
    return _excused(results, failing, why, emulator.NEEDS_AMD64)


def judge(definition: Definition, run: SuiteRun, alone: Alone, progress: Progress) -> list[Result]:
    """The suite's results. What times out on a starved machine gets a second try, and then "could not run"."""
    first = _attempt(definition, run, pressure.STARVED)
    results = first.results
    if first.rivals >= pressure.STARVED:
        results = _excused(results, first.timeouts, _starvation(first.rivals), pressure.REMEDY)
        # Another try cannot save a target that has also failed in another way.
        targets = {each.target for each in first.timeouts} - {each.target for each in failures(results)}
        if targets:
            checks = ", ".join(dict.fromkeys(each.check for each in first.timeouts if each.target in targets))
            progress.warn(f"{checks} took too long, but {_starvation(first.rivals)}. Trying again, alone.")
            with ExitStack() as turn:
                with run.doing("wait for the machine"):
                    turn.enter_context(alone())
                    tasks.poll(lambda: pressure.now() < pressure.CALM, CALM_DOWN_SECONDS, 2)
                results = _second_tries(definition, run, results, targets)
    if definition.holds_ray:
        results = _without_the_emulators_faults(results, run)
    return [emulator.blamed(result) for result in results]
