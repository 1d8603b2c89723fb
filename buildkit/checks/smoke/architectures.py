"""Test an image's architectures side by side. The native one ends first, so its verdict is shown at once."""

from collections.abc import Callable, Sequence
from typing import Any

from buildkit.docker.engine import EngineError
from buildkit.results import Check, Result, failures, not_run
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.util import files, tasks


def native_of(all_loaded: Sequence[LoadedImage]) -> LoadedImage | None:
    """Return the image that can lend a head."""
    return next((loaded for loaded in all_loaded if not loaded.emulated), None)


def end_forks(lab: Lab, results: Sequence[Result]) -> None:
    """Make room for fresh processes to decide, and keep a record of what failed with forks."""
    said = [f"{each.target} {each.check}: {each.detail}\n" for each in failures(results) or not_run(results)[:1]]
    files.write_atomic(lab.logs / "forks" / "failures.log", "".join(said))
    lab.keep_logs(lab.logs / "forks")
    lab.clear()


def side_by_side(
    lab: Lab,
    tested: Sequence[LoadedImage],
    test: Callable[[Lab, LoadedImage], list[Result]],
    checks: Sequence[Check[Any]],
    note: Callable[[str], None],
) -> list[Result]:
    """Give each its own part of the lab. Once the native one has failed, the emulated one's `checks` are given up.

    A time-out does not end them, since it may earn a second try.
    """
    labs = {loaded.target: lab.part() for loaded in tested}
    running = {loaded.target for loaded in tested if loaded.emulated}
    decisive: list[Result] = []

    def natively(loaded: LoadedImage) -> list[Result]:
        results = test(labs[loaded.target], loaded)
        decisive.extend(result for result in failures(results) if not result.timed_out)
        for target in running.copy():
            if decisive:
                note(f"{loaded.target} failed {decisive[0].check}, so the test of {target} ends here.")
                labs[target].abandon()
            elif not (failures(results) or not_run(results)):
                note(f"{loaded.target} has passed. {target} is still being tested, under emulation.")
        return results

    def emulated(loaded: LoadedImage) -> list[Result]:
        own = labs[loaded.target]
        try:
            results = test(own, loaded)
        except EngineError:
            if not own.is_abandoned:
                raise
        running.remove(loaded.target)
        if not own.is_abandoned:
            return results
        why = f"not run, because {decisive[0].target} failed {decisive[0].check}"
        return [check.skip(loaded.target, loaded.mode, why) for check in checks]

    parts = tasks.each(lambda loaded: emulated(loaded) if loaded.emulated else natively(loaded), tested)
    return [result for part in parts for result in part]
