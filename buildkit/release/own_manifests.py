"""The gate by which a release checks the team's own manifests, with the new image in place of the one they name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from buildkit.errors import BadInput, NotReady
from buildkit.kuberay import pins
from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.deploy_entries import name_of
from buildkit.matrix.plan import by_image
from buildkit.matrix.plan.deployable import deploy_entries_of, wanted_image
from buildkit.matrix.plan.images import Image, Target
from buildkit.registry.manifests import Content, Descriptor
from buildkit.registry.reference import Reference
from buildkit.release.publish import Outcome
from buildkit.results import Result, Status, failures
from buildkit.state.current import Builds

_CHECK = "manifests"


def _result(where: str, status: Status, detail: str, remedy: str = "") -> Result:
    return Result(where, _CHECK, status, "static", 0.0, detail, remedy)


def _check_source(source: pins.Preview, catalogue: Catalogue) -> list[Result]:
    """What the file does not tell, such as a sidecar's architectures, is shown and holds no tag back."""
    count, found = check_text(source.text, source.name, catalogue, None)
    results = [replace(each, status="warned", reason=None) if each.status == "skipped" else each for each in found]
    if source.tool:
        results = [replace(each, target=f"{each.target} (as {source.tool} renders it)") for each in results]
    if count and not failures(results):
        results.append(_result(source.name, "passed", f"its Ray resources ({count}) fit the new image"))
    return results


def check_own_manifests(
    image: Image, content: Content, built: Mapping[str, Descriptor], planned: Sequence[Image] = ()
) -> list[Result]:
    """Check the image's `deploy` entries. `built` holds its images by architecture, and `content` the first.

    No registry is asked about the other images in the files, since only the cluster may be able to reach those.
    """
    if not deploy_entries_of(image):
        return []
    digest = next(iter(built.values())).digest
    reference = Reference.parse(f"{image.repository}:{image.home_tag}@{digest}")
    catalogue = Catalogue(None)
    catalogue.add(reference, content, dict(built))
    results: list[Result] = []
    sources: list[pins.Preview] = []
    wanted = wanted_image(image, reference, planned)
    for entry in deploy_entries_of(image):
        try:
            sources += pins.preview(entry, wanted)
        except NotReady as error:
            skipped = _result(name_of(entry), "skipped", error.cause, error.remedy)
            results.append(replace(skipped, reason="could not run"))
        except BadInput as error:
            results.append(_result(name_of(entry), "failed", error.cause, error.remedy))
    if not results and not any(source.names_the_image for source in sources):
        unnamed = pins.not_named(wanted)
        results.append(_result(image.id, "failed", unnamed.cause, unnamed.remedy))
    return results + [result for source in sources for result in _check_source(source, catalogue)]


def check_before_release(builds: Builds, targets: Sequence[Target]) -> list[Result]:
    """Check the `deploy` entries with one build of each app. It stands in for the other architectures of the matrix."""
    results: list[Result] = []
    for image, own in by_image(targets):
        if deploy_entries_of(image):
            build = builds.require(own[0])
            with builds.project.progress.step(f"check the manifests of {image.id}"):
                built = dict.fromkeys(image.architectures, build.receipt.image)
                results += check_own_manifests(image, build.content, built, builds.project.plan.images)
    return results


def manifests_gate(builds: Builds, outcome: Outcome) -> list[Result]:
    """Check the `deploy` entries of an image that is about to be tagged, and show each finding with its place."""
    image = outcome.image
    if not deploy_entries_of(image):
        return []
    current = [builds.require(target) for target in image.targets]
    with builds.project.progress.step(f"check the manifests of {image.id}"):
        built = {build.target.arch: build.receipt.image for build in current}
        results = check_own_manifests(image, current[0].content, built, builds.project.plan.images)
    for result in results:
        if result.status != "passed":
            builds.project.progress.warn(f"{result.target}: {result.detail.rstrip('.')}. {result.remedy}".rstrip())
    return results
