"""Judge images from their layers alone. Nothing is run, and no Docker is needed."""

from collections.abc import Sequence

from buildkit.audit import checks
from buildkit.audit.half import Candidate, Half
from buildkit.results import Result

__all__ = ["Candidate", "Half", "judge"]


def judge(half: Half, halves: Sequence[Half], *, is_ray: bool) -> list[Result]:
    """The results of `half`, alone and against the other of `halves`."""
    target = half.candidate.target
    results = [check.run(half, target, "static") for check in checks.EVERY_IMAGE + (checks.RAY_IMAGE if is_ray else ())]
    other = next((each for each in halves if each.arch != half.arch), None)
    for check in checks.EVERY_PAIR + (checks.RAY_PAIR if is_ray else ()):
        alone = check.skip(target, "static", "no other architecture is at hand")
        results.append(check.run((half, other), target, "static") if other else alone)
    return results
