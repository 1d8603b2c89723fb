"""What publishing would do to each tag. This only reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from buildkit.build.receipts import Receipt
from buildkit.oci import manifests
from buildkit.oci.manifests import Descriptor
from buildkit.oci.registry import Repository
from buildkit.plan import tags
from buildkit.plan.images import Image
from buildkit.publish import lists
from buildkit.util import tasks, versions

Action = Literal["new", "unchanged", "moving", "kept"]


@dataclass(frozen=True)
class Change:
    """What is to become of one tag."""

    tag: str
    action: Action
    """`kept` is a moving tag that holds, or whose twin holds, a newer version than ours."""
    before: str | None
    data: bytes
    """The list that the tag is to hold."""

    @property
    def digest(self) -> str:
        return manifests.digest_of(self.data)

    @property
    def writes(self) -> bool:
        return self.action in ("new", "moving")

    def to_json(self) -> dict[str, Any]:
        after = self.before if self.action == "kept" else self.digest
        return {"tag": self.tag, "action": self.action, "before": self.before, "digest": after}


def _version_under(repository: Repository, root: Descriptor | None) -> str | None:
    """Only a release or a nightly counts: `latest` may hold a commit that was once taken for a version."""
    version = lists.version_of(repository, root) if root else None
    return version if version and (versions.final(version) or versions.is_nightly(version)) else None


def holds_newer(repository: Repository, image: Image, tag: str, held: Descriptor | None) -> str | None:
    """The version under a moving tag or its twin, if it is newer than this image's: the two name one version."""
    if not tags.is_moving(tag):
        return None
    found = (_version_under(repository, root) for root in (held, repository.resolve(tags.twin(tag))))
    return next((version for version in found if version and versions.is_newer(version, image.version)), None)


def left_behind(repository: Repository, image: Image, tag: str) -> str | None:
    """A warning, if the image lacks an architecture and so cannot take a moving tag's twin along."""
    twin = tags.twin(tag)
    if not tags.is_moving(tag) or twin in image.tag_platforms:
        return None
    version = _version_under(repository, repository.resolve(twin))
    if version in (None, image.version):
        return None
    return f"{tag} is {image.version}, but {twin} is still {version}: this image is for {image.architectures[0]} alone"


def holds_same(repository: Repository, root: Descriptor, data: bytes) -> bool:
    """Whether a tag's content serves as this list."""
    if root.digest == manifests.digest_of(data):
        return True
    return root.is_list and lists.serves_as(repository.manifest(root), data)


def plan_changes(repository: Repository, image: Image, receipts: Mapping[str, Receipt]) -> list[Change]:
    """A change for each of the image's tags."""
    platforms = image.tag_platforms
    held = dict(zip(platforms, tasks.each(repository.resolve, platforms, limit=4), strict=True))
    wanted = {archs: lists.make(image, [receipts[arch] for arch in archs]) for archs in set(platforms.values())}

    same = {
        tag: repository.manifest(root)
        for tag, root in held.items()
        if root and holds_same(repository, root, wanted[platforms[tag]])
    }
    # A new spelling joins the list that its siblings hold, so that all of them share one digest.
    settled = wanted | {platforms[tag]: data for tag, data in reversed(same.items())}
    changes = []
    for tag, root in held.items():
        action: Action = "unchanged" if tag in same else "new" if root is None else "moving"
        if action != "unchanged" and holds_newer(repository, image, tag, root):
            action = "kept"
        changes.append(Change(tag, action, root.digest if root else None, same.get(tag) or settled[platforms[tag]]))
    return changes
