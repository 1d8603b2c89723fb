"""Find what each tag should hold, from receipts or from the registry's own record, and compare."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from buildkit.checks.smoke.suite import checks_of
from buildkit.errors import Failure
from buildkit.matrix.plan.images import Image, Target
from buildkit.release import destination, local_registry
from buildkit.release.pipeline import Pipeline
from buildkit.release.publish.verify import verify
from buildkit.results import Result
from buildkit.state.current import Builds
from buildkit.state.receipts import Receipt
from buildkit.util import tasks


def _tested_digest(builds: Builds, target: Target) -> str | None:
    """Return the digest that was built from today's inputs, if it has passed."""
    receipt = builds.receipt(target)
    if not (receipt and receipt.evidence):
        with suppress(Failure):  # each tag's own result will say what is wrong with the registry
            receipt = builds.published(target)
    if not (receipt and receipt.evidence and receipt.evidence.passed):
        return None
    seen_here = builds.project.receipts.evidence(receipt.image.digest)
    return None if checks_of(target.image).standing_failures(seen_here) else receipt.image.digest


def _verify(builds: Builds, image: Image) -> list[Result]:
    image = builds.project.at_destination(image)
    repository = builds.repository(image)
    if not any(map(builds.receipt, image.targets)):
        with suppress(Failure):  # the registry's own record is all there is, and it may be late
            if not repository.resolve(image.home_tag) and repository.tags():
                repository.wait_for(image.home_tag)
    tested = {target.arch: digest for target in image.targets if (digest := _tested_digest(builds, target))}
    return verify(repository, image, tested)


def verify_image(pipeline: Pipeline, image: Image, given: Mapping[str, Receipt] | None = None) -> list[Result]:
    """Return a result for each tag. `given` holds other machines' receipts, to use instead of the project's."""
    local_registry.relocate(pipeline.project)
    return _verify(pipeline.builds.with_receipts(given), image)


def verify_images(
    pipeline: Pipeline, images: Sequence[Image], given: Mapping[str, Receipt] | None = None
) -> list[Result]:
    """The same for several images, whose waits for missing tags overlap."""
    local_registry.relocate(pipeline.project)
    destination.require_registry(pipeline.project, pipeline.project.registries)
    builds = pipeline.builds.with_receipts(given)
    found = tasks.each(lambda image: _verify(builds, image), images, limit=4)
    return [result for results in found for result in results]
