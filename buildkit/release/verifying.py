"""Find what each tag should hold, from receipts or from the registry's own record, and compare."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from buildkit.build import earlier, fingerprint
from buildkit.build.project import Project
from buildkit.build.receipts import Receipt
from buildkit.errors import Failure
from buildkit.plan.images import Image, Target
from buildkit.publish import lists
from buildkit.publish.verify import verify
from buildkit.release import destination, local_registry
from buildkit.release.pipeline import Pipeline
from buildkit.results import Result
from buildkit.smoke.suite import checks_of
from buildkit.util import tasks


def _fingerprints(pipeline: Pipeline, image: Image) -> dict[str, list[str]]:
    """By architecture, those that stand for today's inputs."""
    project = pipeline.project
    if earlier.is_unmarked(project, image):
        inputs = fingerprint.take(project, image)
        if old := earlier.fingerprints(project, image, inputs):
            return {arch: [inputs.fingerprint(arch), old[arch]] for arch in image.architectures}
    return {arch: [pipeline.inputs(image).fingerprint(arch)] for arch in image.architectures}


def _tested_digest(pipeline: Pipeline, target: Target, fingerprints: list[str], own: Receipt | None) -> str | None:
    receipt = own if own and own.fingerprint in fingerprints and own.evidence else None
    with suppress(Failure):  # each tag's own result will say what is wrong with the registry
        for each in fingerprints:
            receipt = receipt or lists.published_receipt(pipeline.repository(target.image), target, each)
    if not (receipt and receipt.evidence and receipt.evidence.passed):
        return None
    seen_here = pipeline.project.receipts.evidence(target.id, receipt.image.digest)
    return None if checks_of(target.image).standing_failures(seen_here) else receipt.image.digest


def _locate(project: Project) -> None:
    if moved := local_registry.locate(project):
        project.progress.warn(f"{moved}.")


def verify_image(pipeline: Pipeline, image: Image, given: Mapping[str, Receipt] | None = None) -> list[Result]:
    """A result for each tag. `given` holds other machines' receipts, to use instead of the project's."""
    _locate(pipeline.project)
    image = pipeline.project.at_destination(image)
    repository, fingerprints, tested = pipeline.repository(image), _fingerprints(pipeline, image), {}
    own = {t.arch: pipeline.project.receipts.get(t.id) if given is None else given.get(t.id) for t in image.targets}
    if not any(own.values()):
        with suppress(Failure):  # the registry's own record is all there is, and it may be late
            if not repository.resolve(image.home_tag) and repository.tags():
                repository.wait_for(image.home_tag)
    for target in image.targets:
        if digest := _tested_digest(pipeline, target, fingerprints[target.arch], own[target.arch]):
            tested[target.arch] = digest
    return verify(repository, image, tested)


def verify_images(
    pipeline: Pipeline, images: Sequence[Image], given: Mapping[str, Receipt] | None = None
) -> list[Result]:
    """The same for several images, whose waits for missing tags overlap."""
    _locate(pipeline.project)
    destination.require_registry(pipeline.project, pipeline.project.registries)
    found = tasks.each(lambda image: verify_image(pipeline, image, given), images, limit=4)
    return [result for results in found for result in results]
