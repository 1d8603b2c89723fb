"""`pin`: find the published image of this checkout, and write its tag and digest into the team's own files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from buildkit.errors import BadInput, BuildkitError, Failure, NotReady
from buildkit.kuberay import pins
from buildkit.kuberay.deploy_entries import shown
from buildkit.kuberay.pins import Rendering
from buildkit.matrix.plan.deployable import deploy_entries_of, wanted_image
from buildkit.matrix.plan.images import Image
from buildkit.registry.reference import Reference
from buildkit.release.publish import Outcome
from buildkit.release.verifying import verify_image, verify_images
from buildkit.results import Result, Status, failures
from buildkit.state.current import Builds
from buildkit.util import tasks


def _result(where: str, status: Status, detail: str, remedy: str = "") -> Result:
    return Result(where, "pin", status, "static", 0.0, detail, remedy)


def _error_result(image: Image, error: BuildkitError) -> Result:
    if isinstance(error, NotReady):
        return replace(_result(image.id, "skipped", error.cause, error.remedy), reason="could not run")
    return _result(image.id, "failed", error.cause, error.remedy)


def _require_entries(images: Sequence[Image]) -> None:
    if not any(map(deploy_entries_of, images)):
        raise BadInput("none of the selected images has `deploy` files.", "List them under the app's `deploy`.")


def require_pinnable(images: Sequence[Image], planned: Sequence[Image]) -> None:
    """Refuse, before any work, a selection in which `pin` would not know where to write. `planned` is all images."""
    _require_entries(images)
    for image in filter(deploy_entries_of, images):
        reference = Reference.parse(f"{image.repository}:{image.home_tag}@sha256:{'f' * 64}")
        pins.render_all(deploy_entries_of(image), wanted_image(image, reference, planned))


def _checked(rendering: Rendering) -> Result:
    name, version = rendering.deployment.name, rendering.wanted.version
    if rendering.stale:
        detail = f"{pins.stale_places(rendering)}, and not {version}"
        return _result(name, "failed", detail, "Run `ray-buildkit pin`, and commit what it changes.")
    return _result(name, "passed", f"it names {version} already")


def _is_elsewhere(rendering: Rendering) -> bool:
    return all(use.repository != rendering.wanted.reference.repository for use in rendering.uses)


def _left(rendering: Rendering) -> Result:
    detail = f"it names {rendering.uses[0].repository}, so it is left to a run with that registry"
    return replace(_result(rendering.deployment.name, "skipped", detail), reason="does not apply")


def write(
    image: Image, reference: Reference, planned: Sequence[Image], folder: Path, *, check: bool = False
) -> list[Result]:
    """Pin one image in all of its files or in none. With `check`, nothing is written, and a stale use fails.

    `planned` is all images of the matrix, and `folder` is the matrix's.
    """
    wanted = wanted_image(image, reference, planned)
    others = [entry for other in planned if other.id != image.id for entry in deploy_entries_of(other)]
    try:
        renderings = pins.render_all(deploy_entries_of(image), wanted)
        changed = [] if check else pins.pin(renderings, others, folder)
    except (Failure, NotReady) as error:
        return [_error_result(image, error)]
    written = [_result(shown(path), "passed", f"wrote {wanted.version}") for path in changed]
    checked = [_checked(each) for each in renderings if each.own and (check or not each.stale)]
    return written + checked + [_left(each) for each in renderings if each.uses and _is_elsewhere(each)]


def _published(builds: Builds, image: Image) -> Reference | None:
    """The most exact tag that holds the tested build of this checkout, whole, and its digest.

    That need not be one of the image's own tags: after a later revision, it is kept under its -rN tag.
    """
    repository = builds.repository(image)
    for tag in dict.fromkeys([*image.home_tags, *(image.tags or image.aarch64_tags)]):
        if root := repository.resolve(tag):
            results = verify_image(builds, replace(image, tags=(tag,), aarch64_tags=()))
            # A tag that holds something newer is skipped.
            is_tested = all(result.status in ("passed", "warned") for result in results)
            if is_tested and repository.resolve(tag) == root:
                return Reference.parse(f"{image.repository}:{tag}@{root.digest}")
    return None


def _pin(builds: Builds, image: Image, *, check: bool) -> list[Result]:
    reference = _published(builds, image)
    if reference is None:
        detail = f"no tag in {image.repository} holds the build of this checkout, so nothing was pinned"
        remedy = "Release it under a tag of its own: leave out a --tag that holds a newer version, such as latest."
        return [_result(image.id, "failed", detail, remedy)]
    return write(image, reference, builds.project.plan.images, builds.project.root, check=check)


def pin_released(builds: Builds, outcomes: Sequence[Outcome]) -> None:
    """Pin each image that a release has published. One that cannot be pinned gets a problem, though its tags moved."""
    for outcome in outcomes:
        if outcome.problem or not deploy_entries_of(outcome.image):
            continue
        receipts = {receipt.target: receipt for receipt in outcome.receipts.values()}
        try:
            if outcome.image.home_tag in outcome.written:  # some registries are slow to show that
                builds.repository(outcome.image).wait_for(outcome.image.home_tag)
            results = _pin(builds.with_receipts(receipts), outcome.image, check=False)
        except BuildkitError as error:
            results = [_error_result(outcome.image, error)]
        for result in results:
            if result.settles:
                builds.project.progress.note(f"{result.target}: {result.detail}")
            else:
                outcome.problem = f"its tags are settled, but {result.detail.rstrip('.')}. {result.remedy}"
                outcome.not_ready = not failures(results)


def _without_moving_tags(image: Image) -> Image:
    """A pin names an exact tag if there is one, and a promotion moves `latest` only when it is asked to."""
    plain, aarch64 = (tuple(filterfalse(image.is_moving, tags)) for tags in (image.tags, image.aarch64_tags))
    return replace(image, tags=plain, aarch64_tags=aarch64) if plain or aarch64 else image


def pin(builds: Builds, images: Sequence[Image], *, check: bool = False) -> list[Result]:
    """Pin what the registry holds, but only if `verify` finds that it is the tested build of this checkout."""
    _require_entries(images)
    results: list[Result] = []
    deployed = list(filter(deploy_entries_of, images))
    verdicts = tasks.each(lambda image: verify_images(builds, [_without_moving_tags(image)]), deployed, limit=12)
    for image, verified in zip(deployed, verdicts, strict=True):
        unverified = [result for result in verified if not result.settles]
        if unverified:
            why = f"{unverified[0].target}: {unverified[0].detail}"
            detail = f"the build of this checkout is not published, so nothing was pinned ({why})"
            results.append(_result(image.id, "failed", detail, "Run `ray-buildkit release --pin`."))
        else:
            results += _pin(builds, image, check=check)
    return results
