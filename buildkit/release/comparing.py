"""Find the two images of a diff: those that the user names, or a new image and what its tag held."""

from collections.abc import Sequence

from buildkit.checks import diff
from buildkit.checks.audit import lookup
from buildkit.checks.diff import Diff, Side
from buildkit.errors import BadInput, BuildkitError, Failure, suggest
from buildkit.registry.manifests import images_of
from buildkit.registry.registry import Registries
from buildkit.release.any_image import built_as
from buildkit.release.publish import Outcome
from buildkit.release.publish.changes import Change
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
    registries = Registries()
    old, new = (_side(name, project, registries, arch) for name in (before, after))
    if not old.images.keys() & new.images.keys():
        raise BadInput(
            f"{before} is for {', '.join(old.images)}, and {after} for {', '.join(new.images)}.",
            "Name two images that have an architecture in common.",
        )
    return diff.compare(old, new, project)


def _against_tag(builds: Builds, outcome: Outcome, change: Change) -> Diff:
    project, repository = builds.project, builds.repository(outcome.image)
    held = repository.resolve(str(change.before))
    if held is None:
        raise Failure(f"the registry no longer has {change.before}.")
    old = {arch: (repository, image) for arch, image in images_of(repository, held).items() if arch in ARCHITECTURES}
    new = {}
    for arch in outcome.image.tag_platforms.get(change.tag, outcome.image.architectures):
        image = outcome.receipts[arch].image
        new[arch] = (builds.holder(outcome.image, image) or repository, image)
    name = f"{outcome.image.repository}:{change.tag}"
    return diff.compare(Side(f"{name}@{change.before}", old), Side(f"{name}@{change.digest}", new), project)


def add_diffs(project: Project, outcomes: Sequence[Outcome]) -> None:
    """Compare each image with what the first of its tags that moves held before. A diff never fails a release."""
    for outcome in outcomes:
        change = next((change for change in outcome.changes if change.action == "moving" and change.before), None)
        if change is None or (outcome.problem and not outcome.has_conflict):
            continue
        try:
            with project.progress.step(f"compare {outcome.image.id} with what {change.tag} held"):
                outcome.diff = _against_tag(Builds(project), outcome, change)
        except Exception as error:  # anyone may have written what the tag held, and the tags have moved by now
            cause = error.cause if isinstance(error, BuildkitError) else f"{type(error).__name__}: {error}"
            project.progress.warn(f"the report has no diff of {outcome.image.id} against {change.tag}: {cause}")
