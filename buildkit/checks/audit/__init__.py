"""Judge images from their layers alone. Nothing is run, and no Docker is needed."""

from collections.abc import Collection, Sequence

from buildkit.checks.audit import checks, claims
from buildkit.checks.audit.certificates import ca_certificates
from buildkit.checks.audit.conda_packages import conda_packages
from buildkit.checks.audit.matches_lock import matches_lock
from buildkit.checks.audit.requirements import requirements
from buildkit.checks.audit.run_steps import run_steps
from buildkit.errors import BadInput
from buildkit.images.scanned import ImageSource, ScannedImage
from buildkit.matrix.plan.images import Image
from buildkit.results import Check, Result, cannot_tell
from buildkit.util import tasks

__all__ = ["ImageSource", "ScannedImage", "choose", "examine", "judge", "pair_checks", "single_checks"]


def single_checks(*, is_ray: bool, planned: Image | None = None) -> tuple[Check[ScannedImage], ...]:
    """Return the checks of one architecture. `planned` is its image in the matrix, if it has one."""
    of_project = (matches_lock,) if planned and planned.application else ()
    of_steps = (run_steps,) if planned and planned.contents.run else ()
    of_trust = (ca_certificates,) if planned and planned.contents.ca_certificates else ()
    of_conda = (conda_packages,) if planned and planned.uses_conda else ()
    of_ray = (*checks.RAY_IMAGE, requirements) if is_ray else ()
    return checks.EVERY_IMAGE + of_ray + of_conda + of_project + of_steps + of_trust


def pair_checks(*, is_ray: bool) -> tuple[Check[checks.Pair], ...]:
    """The checks of one architecture against the other."""
    return checks.EVERY_PAIR + (checks.RAY_PAIR if is_ray else ())


def judge(scanned: ScannedImage, siblings: Sequence[ScannedImage], *, is_ray: bool) -> list[Result]:
    """The results of one architecture, alone and against the other among `siblings`."""
    target = scanned.source.target
    singles = single_checks(is_ray=is_ray, planned=scanned.source.planned)
    results = [check.run(scanned, target, "static") for check in singles]
    other = next((each for each in siblings if each.arch != scanned.arch), None)
    for check in pair_checks(is_ray=is_ray):
        if other:
            results.append(check.run((scanned, other), target, "static"))
        else:
            results.append(check.result(cannot_tell("no other architecture is at hand"), target, "static"))
    return results


def choose(sources: Sequence[ImageSource], arch: str | None) -> set[str]:
    """The architectures that `--arch` leaves."""
    chosen = {source.arch for source in sources if arch in (None, source.arch)}
    if not chosen:
        raise BadInput(f"that image has no {arch}.", "Leave --arch out to test what it has.")
    return chosen


def examine(
    sources: Sequence[ImageSource], chosen: Collection[str], *, is_ray: bool | None = None
) -> tuple[list[ScannedImage], list[Result]]:
    """Scan every architecture, and judge the chosen ones. Unless `is_ray` says, the image itself does."""
    siblings = tasks.each(ScannedImage, sources)
    if is_ray is None:
        is_ray = any(map(claims.says_ray, siblings))
    judged = [scanned for scanned in siblings if scanned.arch in chosen]
    return siblings, [result for scanned in judged for result in judge(scanned, siblings, is_ray=is_ray)]
