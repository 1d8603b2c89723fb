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
    tag: str
    action: Action
    """`kept` is a moving tag that holds a newer version than ours."""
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


def holds_newer(repository: Repository, image: Image, tag: str, held: Descriptor | None) -> str | None:
    """The version under a moving tag, if it is newer than this image's."""
    version = lists.version_of(repository, held) if held and tags.is_moving(tag) else None
    return version if version and versions.is_newer(version, image.version) else None


def plan_changes(repository: Repository, image: Image, receipts: Mapping[str, Receipt]) -> list[Change]:
    platforms = image.tag_platforms
    held = dict(zip(platforms, tasks.each(repository.resolve, platforms, limit=4), strict=True))
    wanted = {archs: lists.make(image, [receipts[arch] for arch in archs]) for archs in set(platforms.values())}

    def equivalent(tag: str) -> bytes | None:
        data, root = wanted[platforms[tag]], held[tag]
        if root is None or root.digest == manifests.digest_of(data):
            return data if root else None
        published = repository.manifest(root)
        return published if root.is_list and lists.serves_as(published, data) else None

    same = {tag: data for tag in platforms if (data := equivalent(tag))}
    # A new spelling joins the list that its siblings hold, so that all of them share one digest.
    settled = wanted | {platforms[tag]: data for tag, data in reversed(same.items())}
    changes = []
    for tag, root in held.items():
        action: Action = "unchanged" if tag in same else "new" if root is None else "moving"
        if action == "moving" and holds_newer(repository, image, tag, root):
            action = "kept"
        changes.append(Change(tag, action, root.digest if root else None, same.get(tag) or settled[platforms[tag]]))
    return changes
