"""What publishing would do to each tag, and which of those changes are conflicts. This only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from buildkit.errors import Failure, first_few
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import Image
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor
from buildkit.registry.registry import Repository
from buildkit.release.publish import lists
from buildkit.util import tasks, versions

Action = Literal["new", "unchanged", "moving", "kept"]
Rule = Literal["fixed", "exact", "follows", "moving", "foreign"]
Lists = Mapping[tuple[str, ...], bytes]
"""The lists that an image's tags are to hold, by the architectures in each."""


@dataclass(frozen=True)
class Change:
    """What is to become of one tag."""

    tag: str
    action: Action
    """`kept` is a tag that holds, or whose -aarch64 counterpart holds, a newer version or revision than ours."""
    before: str | None
    data: bytes
    """The list that the tag is to hold."""
    rule: Rule = "exact"
    """When the tag may change: `fixed` never, `exact` with --overwrite, `follows` now, since it holds an earlier
    revision, and `moving` with each newer version. `foreign` is a moving name that holds another tool's image, and it
    needs --overwrite."""
    is_earlier: bool = False
    """Whether `data` is what a tag held before, which this one is to keep."""
    is_unsigned: bool = False
    """Whether the tag holds the same images, in a list that a run that signs cannot vouch for."""
    is_copy: bool = False
    """Whether the list is promoted. Only its own digest serves then, and no other list of the same images."""
    is_conflict: bool = False
    """Whether the tag would have to move and may not, which holds its whole image back."""

    @property
    def digest(self) -> str:
        return manifests.digest_of(self.data)

    @property
    def writes(self) -> bool:
        return self.action in ("new", "moving")

    def to_json(self) -> dict[str, Any]:
        after = self.before if self.action == "kept" else self.digest
        conflict = {"conflict": True} if self.is_conflict else {}
        return {"tag": self.tag, "action": self.action, "before": self.before, "digest": after, **conflict}


def _version_under(repository: Repository, root: Descriptor | None) -> str | None:
    """Only a release or a nightly counts: `latest` may hold a commit that was once taken for a version."""
    version = lists.version_of(repository, root) if root else None
    return version if version and (versions.final(version) or versions.is_nightly(version)) else None


def holds_newer(repository: Repository, image: Image, tag: str, held: Descriptor | None) -> str | None:
    """What a tag or its counterpart holds, if that is a later revision or, for a moving tag, a newer version."""
    if image.is_fixed(tag) or (image.revision is None and not image.is_moving(tag)):
        return None
    for root in (held, repository.resolve(tags.counterpart(tag))):
        version = _version_under(repository, root) if image.is_moving(tag) else None
        if version and versions.is_newer(version, image.version):
            return version
        if (revision := lists.revision_of(repository, root, image) or 0) > (image.revision or 0):
            return f"{image.version}-r{revision}"
    return None


def left_behind(repository: Repository, image: Image, tag: str) -> str | None:
    """A warning, if the image lacks an architecture and so cannot take a moving tag's counterpart along."""
    other = tags.counterpart(tag)
    if not image.is_moving(tag) or other in image.tag_platforms:
        return None
    version = _version_under(repository, repository.resolve(other))
    if version in (None, image.version):
        return None
    return f"{tag} is {image.version}, but {other} is still {version}: this image is for {image.architectures[0]} alone"


def holds_same(repository: Repository, root: Descriptor, change: Change) -> bool:
    """Whether a tag's content serves as the list of this change."""
    return root.digest == change.digest if change.is_copy else _serves(repository, root, change.data)


def _serves(repository: Repository, root: Descriptor, data: bytes) -> bool:
    if root.digest == manifests.digest_of(data):
        return True
    if not (root.is_list and lists.serves_as(repository.manifest(root), data)):
        return False
    return not lists.has_lost_attachment(repository, repository.manifest(root), data)


def _rule(repository: Repository, image: Image, tag: str, root: Descriptor | None) -> Rule:
    if tags.revised_name(tag):
        return "fixed"
    if image.is_moving(tag):
        return "moving" if root is None or lists.is_ours(repository.manifest(root)) else "foreign"
    held = lists.revision_of(repository, root, image) if image.revision else None
    return "follows" if held is not None and held < (image.revision or 0) else "exact"


def _changes(
    repository: Repository, image: Image, wanted: Lists, platforms: Mapping[str, tuple[str, ...]], is_copy: bool
) -> list[Change]:
    held = dict(zip(platforms, tasks.each(repository.resolve, platforms, limit=4), strict=True))

    def is_unchanged(tag: str, root: Descriptor) -> bool:
        data = wanted[platforms[tag]]
        if is_copy:
            return root.digest == manifests.digest_of(data)
        if image.is_fixed(tag) and root.is_list:  # it cannot gain an attachment
            published = repository.manifest(root)
            has_same_images = lists.children(published) == lists.children(data)
            return has_same_images and not lists.has_lost_attachment(repository, published, data)
        return _serves(repository, root, data)

    same = {tag: repository.manifest(root) for tag, root in held.items() if root and is_unchanged(tag, root)}
    unsigned = {
        tag
        for tag, data in same.items()
        if not lists.says_no_more(data, wanted[platforms[tag]])
        and not repository.trusts(f"{repository.name}@{manifests.digest_of(data)}")
    }
    same = {tag: data for tag, data in same.items() if tag not in unsigned}
    # A new spelling joins the list that its siblings hold, so that all of them share one digest.
    settled = dict(wanted)
    for tag, data in reversed(same.items()):
        if lists.serves_as(data, wanted[platforms[tag]]):
            settled[platforms[tag]] = data
    changes = []
    for tag, root in held.items():
        action: Action = "unchanged" if tag in same else "new" if root is None else "moving"
        if action != "unchanged" and holds_newer(repository, image, tag, root):
            action = "kept"
        data, rule = same.get(tag) or settled[platforms[tag]], _rule(repository, image, tag, root)
        before = root.digest if root else None
        changes.append(Change(tag, action, before, data, rule, is_unsigned=tag in unsigned, is_copy=is_copy))
    return changes


def _keeping(repository: Repository, image: Image, change: Change) -> Change | None:
    """Before a tag first follows a revision, what it holds is given -r0."""
    root, tag = repository.resolve(change.tag), tags.revised(change.tag, 0)
    if root is None or lists.revision_of(repository, root, image) != 0 or repository.resolve(tag):
        return None
    return Change(tag, "new", None, repository.manifest(root), "fixed", is_earlier=True)


def plan_changes(repository: Repository, image: Image, wanted: Lists, *, is_copy: bool = False) -> list[Change]:
    """A change for each of the image's tags, the most exact first, and then those that keep revision 0."""
    platforms = image.tag_platforms
    changes = _changes(repository, image, wanted, platforms, is_copy)
    if image.revision == 0:  # in a checkout that later revisions have overtaken, the image's own tags are -r0
        overtaken = [change.tag for change in changes if change.action == "kept" and change.rule == "exact"]
        own = {tags.revised(tag, 0): platforms[tag] for tag in overtaken}
        return _changes(repository, image, wanted, own, is_copy) + changes
    following = [change for change in changes if change.writes and change.rule == "follows"]
    return changes + [kept for change in following if (kept := _keeping(repository, image, change))]


def is_protected(change: Change, overwrite: bool) -> bool:
    """Whether this run may write the tag only if it does not exist yet."""
    return change.rule == "fixed" or (change.rule in ("exact", "foreign") and not overwrite)


def _remedy(image: Image, change: Change) -> str:
    next_revision = f"run `ray-buildkit lock --revision next {image.id}`"
    if change.rule == "foreign":
        return (
            "Another tool wrote that tag, so it may hold a newer version. Choose another repository, or keep that "
            "image under another tag and pass --overwrite once."
        )
    if change.rule == "fixed" and not image.is_fixed(change.tag):
        return "Choose a tag or a version that does not end in -r and a number."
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
    what = "other content"
    if shown[0].is_unsigned:
        what = "the same images, but with statements about them that this signer has neither made nor signed"
    reason = ", and a revision never changes" if fixed else ""
    raise Failure(
        f"{names}: published already, with {what}{reason}. No tag of this image moves.",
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
    return held is not None and not holds_same(repository, held, change)
