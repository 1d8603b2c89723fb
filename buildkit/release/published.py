"""Compare built targets with the image that is published now. This only reads the registry."""

from collections.abc import Sequence

from buildkit.checks import diff
from buildkit.checks.diff import Diff, Side
from buildkit.matrix.plan import by_image, tags
from buildkit.matrix.plan.images import Image, Target
from buildkit.registry.manifests import images_of
from buildkit.release import local_registry
from buildkit.state.current import Builds
from buildkit.state.project import Project


def _candidates(image: Image) -> list[str]:
    """The image's own tags come first. A version that is not published yet is compared with `latest`."""
    plain, aarch64 = tags.split(["latest"], image.architectures)
    return list(dict.fromkeys([*image.tags, *plain, *image.aarch64_tags, *aarch64]))


def _compare(builds: Builds, image: Image, targets: Sequence[Target]) -> Diff | None:
    project, current = builds.project, builds.require_any(targets)
    built = Side(image.id, {build.target.arch: (build.content, build.receipt.image) for build in current})
    if local_registry.is_vacant(local_registry.host_of(image.repository)):
        return None
    repository = project.registries.repository(image.repository)
    for tag in _candidates(image):
        root = repository.resolve(tag)
        held = images_of(repository, root) if root else {}
        if shared := {arch: (repository, held[arch]) for arch in built.images if arch in held}:
            return diff.compare(Side(f"{image.repository}:{tag}", shared), built, project)
    return None


def diff_published(project: Project, targets: Sequence[Target]) -> dict[str, Diff | None]:
    """Return each image's diff by its id, or None if nothing is published to compare it with."""
    local_registry.locate(project)
    builds = Builds(project)
    return {image.id: _compare(builds, project.at_destination(image), own) for image, own in by_image(targets)}
