"""Find the two images of a diff: those that the user names, or a new image and the published one."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from buildkit.checks import diff
from buildkit.checks.audit import lookup
from buildkit.checks.diff import Diff, Side
from buildkit.errors import BadInput, BuildkitError, Failure, suggest
from buildkit.matrix.plan import by_image, tags
from buildkit.matrix.plan.images import Image, Target
from buildkit.registry.manifests import Descriptor, images_of
from buildkit.registry.registry import Registries
from buildkit.release import local_registry
from buildkit.release.any_image import built_as
from buildkit.release.publish import Outcome, same_source
from buildkit.state import own_source
from buildkit.state.current import Builds
from buildkit.state.project import Project
from buildkit.util.arch import ARCHITECTURES

_BY_TAG = "Name an image in a registry with its tag or digest."


def _side(name: str, project: Project | None, registries: Registries, arch: str | None) -> Side:
    sources = built_as(project, name)
    if not sources and not set(name) & set("/:@"):  # a mistyped id must not be asked of Docker Hub
        if project is None:
            raise BadInput(f"{name} has no tag, and there is no matrix to find it in.", f"Pass -f FILE. {_BY_TAG}")
        ids = [image.id for image in project.plan.images]
        raise BadInput(f"{name} is no image or target of the matrix.", f"{suggest(name, ids)} {_BY_TAG}")
    sources = sources or lookup.in_registry(name, lookup.expectations(None), registries)
    images = {source.arch: (source.content, source.descriptor) for source in sources if arch in (None, source.arch)}
    if not images:
        raise BadInput(f"{name} has no {arch}.", "Leave --arch out to compare what it has.")
    return Side(name, images)


def diff_images(before: str, after: str, project: Project | None = None, *, arch: str | None = None) -> Diff:
    """Compare two images, each in a registry or, with a project, built and named by its id. Needs no Docker."""
    registries = project.registries if project else Registries()
    old, new = (_side(name, project, registries, arch) for name in (before, after))
    if not old.images.keys() & new.images.keys():
        raise BadInput(
            f"{before} is for {', '.join(old.images)}, and {after} for {', '.join(new.images)}.",
            "Name two images that have an architecture in common.",
        )
    return diff.compare(old, new, project)


def _published(image: Image, held: Callable[[str], Descriptor | None]) -> tuple[str, Descriptor] | None:
    """Choose the tag to compare with. Its own tags come first, and a new version is compared with `latest`."""
    plain, aarch64 = tags.split(["latest"], image.architectures)
    candidates = dict.fromkeys([*image.tags, *plain, *image.aarch64_tags, *aarch64])
    return next(((tag, root) for tag in candidates if (root := held(tag))), None)


def _compare(builds: Builds, image: Image, built: Side, name: str, root: Descriptor, archs: Collection[str]) -> Diff:
    repository = builds.repository(image)
    held = {arch: (repository, each) for arch, each in images_of(repository, root).items() if arch in archs}
    return diff.compare(Side(name, held), built, builds.project)


def _against_registry(builds: Builds, image: Image, targets: Sequence[Target]) -> Diff | None:
    current = builds.require_any(targets)
    built = Side(image.id, {build.target.arch: (build.content, build.receipt.image) for build in current})
    repository = builds.repository(image)
    if local_registry.is_vacant(local_registry.host_of(repository.name)):
        return None

    def held(tag: str) -> Descriptor | None:
        root = repository.resolve(tag)
        return root if root and images_of(repository, root).keys() & built.images.keys() else None

    if (chosen := _published(image, held)) is None:
        return None
    tag, root = chosen
    found = _compare(builds, image, built, f"{repository.name}:{tag}", root, built.images)
    source = own_source.of(builds.project, image, builds.inputs(image))
    if source and (why := same_source.objection(source, repository, root, built.images)):
        note = f"This revision will not be published as {image.version}, because {why}. {same_source.remedy(source)}"
        return replace(found, notes=[note])
    return found


def diff_published(project: Project, targets: Sequence[Target]) -> dict[str, Diff | None]:
    """Return each image's diff by its id, or None if nothing is published to compare it with. This only reads."""
    builds = Builds(project)
    return {image.id: _against_registry(builds, image, own) for image, own in by_image(targets)}


def _against_replaced(builds: Builds, outcome: Outcome) -> Diff | None:
    image, repository = outcome.image, builds.repository(outcome.image)
    moving = {change.tag: change for change in outcome.changes if change.action == "moving"}
    chosen = _published(image, lambda tag: repository.resolve(str(moving[tag].before)) if tag in moving else None)
    if chosen is None:
        raise Failure("the registry no longer has that image.")
    tag, root = chosen
    entries = {arch: outcome.receipts[arch].image for arch in image.tag_platforms[tag]}
    new = {arch: (builds.holder(image, entry) or repository, entry) for arch, entry in entries.items()}
    name = f"{repository.name}:{tag}"
    built = Side(f"{name}@{moving[tag].digest}", new)
    return _compare(builds, image, built, f"{name}@{root.digest}", root, ARCHITECTURES)


def add_diffs(project: Project, outcomes: Sequence[Outcome]) -> None:
    """Compare each image with what the first of its tags that moves held before. A diff never fails a release."""
    for outcome in outcomes:
        change = next((change for change in outcome.changes if change.action == "moving" and change.before), None)
        if change is None or (outcome.problem and not outcome.has_conflict):
            continue
        try:
            with project.progress.step(f"compare {outcome.image.id} with what {change.tag} held"):
                outcome.diff = _against_replaced(Builds(project), outcome)
        except Exception as error:  # anyone may have written what the tag held, and the tags have moved by now
            cause = error.cause if isinstance(error, BuildkitError) else f"{type(error).__name__}: {error}"
            project.progress.warn(f"the report has no diff of {outcome.image.id} against {change.tag}: {cause}")
