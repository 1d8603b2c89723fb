"""The tags of an image that is known by one version: an application, or the operator."""

from collections.abc import Sequence
from typing import NamedTuple

from buildkit.matrix import MatrixFile
from buildkit.plan import tags


class Tagging(NamedTuple):
    """The fields of an image that follow from its version."""

    plain: tuple[str, ...]
    aarch64: tuple[str, ...]
    revision: int | None


def tagging(
    file: MatrixFile, image_id: str, version: str, architectures: Sequence[str], instead: Sequence[str] = ()
) -> Tagging:
    """The tags `instead` replace the version and `latest`."""
    return Tagging(*tags.split(instead or [version, *tags.aliases([version]).values()], architectures), None)
