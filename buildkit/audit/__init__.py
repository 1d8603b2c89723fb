"""Judge images from their layers alone. Nothing is run, and no Docker is needed."""

from collections.abc import Sequence

from buildkit.audit import checks
from buildkit.audit.scanned import ImageSource, ScannedImage
from buildkit.results import Result

__all__ = ["ImageSource", "ScannedImage", "judge"]


def judge(scanned: ScannedImage, siblings: Sequence[ScannedImage], *, is_ray: bool) -> list[Result]:
    """The results of `half`, alone and against the other of `halves`."""
    target = scanned.source.target
    results = [
        check.run(scanned, target, "static") for check in checks.EVERY_IMAGE + (checks.RAY_IMAGE if is_ray else ())
    ]
    other = next((each for each in siblings if each.arch != scanned.arch), None)
    for check in checks.EVERY_PAIR + (checks.RAY_PAIR if is_ray else ()):
        alone = check.skip(target, "static", "no other architecture is at hand")
        results.append(check.run((scanned, other), target, "static") if other else alone)
    return results
