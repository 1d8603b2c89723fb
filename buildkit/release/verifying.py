"""Find what each tag should hold, from receipts or from the registry's own record, and compare."""

from collections.abc import Mapping
from contextlib import suppress

from buildkit.build import earlier, fingerprint
from buildkit.build.receipts import Receipt
from buildkit.errors import Failure
from buildkit.plan.images import Image, Target
from buildkit.publish import lists
from buildkit.publish.verify import verify
from buildkit.release.pipeline import Pipeline
from buildkit.results import Result
from buildkit.smoke.suite import checks_of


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


def verify_image(pipeline: Pipeline, image: Image, given: Mapping[str, Receipt] | None = None) -> list[Result]:
    """A result for each tag. `given` holds other machines' receipts, to use instead of the project's."""
    fingerprints, tested = _fingerprints(pipeline, image), {}
    for target in image.targets:
        own = pipeline.project.receipts.get(target.id) if given is None else given.get(target.id)
        if digest := _tested_digest(pipeline, target, fingerprints[target.arch], own):
            tested[target.arch] = digest
    return verify(pipeline.repository(image), image, tested)
