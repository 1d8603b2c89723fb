"""The tags of an image that is known by one version: an application, or the operator."""

from collections.abc import Sequence
from typing import NamedTuple

from buildkit.errors import BadInput
from buildkit.lock import revisions
from buildkit.matrix import MatrixFile
from buildkit.matrix.plan import tags
from buildkit.util import versions


class Tagging(NamedTuple):
    """The fields of an image that follow from its version."""

    plain: tuple[str, ...]
    aarch64: tuple[str, ...]
    revision: int | None


def tagging(
    file: MatrixFile, image_id: str, version: str, architectures: Sequence[str], instead: Sequence[str] = ()
) -> Tagging:
    """Return the image's tags. The tags `instead`, which come from --tag, replace the version and `latest`.

    A revision belongs to the version. So tags such as a commit's have none, unless the version is among them.
    """
    for tag in instead:
        name = tags.revised_name(tag)
        if name and tag != version and (name == version or versions.parse(name)):
            raise BadInput(
                f"--tag {tag} is the tag of a revision of {image_id}, which only its lock can give.",
                f"Leave out --tag, and set the revision with `ray-buildkit lock --revision N {image_id}`.",
            )
    if instead and version not in instead:
        return Tagging(*tags.split(instead, architectures), None)
    revision = revisions.stored(file.path.parent / "dockerfiles" / image_id, version)
    spellings = instead or [version, *tags.aliases([version]).values()]
    return Tagging(*tags.split(tags.with_revision(spellings, revision, of_ray=False), architectures), revision)
