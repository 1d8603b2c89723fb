"""Tags that must not change, and that hold other content than the image to be published."""

from collections.abc import Sequence

from buildkit.errors import Failure, first_few
from buildkit.matrix.plan.images import Image
from buildkit.registry.registry import Repository
from buildkit.release.publish.changes import Change, holds_same


def is_protected(change: Change, overwrite: bool) -> bool:
    """Whether this run may write the tag only if it does not exist yet."""
    return change.rule == "fixed" or (change.rule == "exact" and not overwrite)


def _remedy(image: Image, change: Change) -> str:
    next_revision = f"run `ray-buildkit lock --revision next {image.id}`"
    if change.rule == "fixed":
        return (
            "Bring this checkout up to date if it is behind. "
            f"To publish other content, give the image a new version, or {next_revision}."
        )
    if image.revision is None:
        return "Choose another tag. To replace what the tag holds, pass --overwrite."
    return (
        f"Give the image a new version, or {next_revision}, which keeps the published image under a tag of its own. "
        "To replace the published image, pass --overwrite."
    )


def refuse_conflicts(image: Image, changes: Sequence[Change]) -> None:
    """Raise Failure if one of the planned changes is a conflict."""
    conflicts = [change for change in changes if change.is_conflict]
    fixed = [change for change in conflicts if change.rule == "fixed"]
    if not conflicts:
        return
    shown = fixed or conflicts
    names = first_few([f"{image.repository}:{change.tag}" for change in shown])
    reason = ", and a revision never changes" if fixed else ""
    raise Failure(
        f"{names}: published already, with other content{reason}. No tag of this image moves.",
        _remedy(image, shown[0]),
    )


def taken_by_another(image: Image, change: Change) -> Failure:
    """The error for a protected tag that another publisher wrote after this run had planned to."""
    return Failure(
        f"{image.repository}:{change.tag} was published by someone else during this run, with other content.",
        _remedy(image, change),
    )


def is_taken(repository: Repository, change: Change) -> bool:
    """Whether the tag now holds something other than this change would write."""
    held = repository.resolve(change.tag)
    return held is not None and not holds_same(repository, held, change.data)
