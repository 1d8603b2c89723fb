"""One architecture of an image that is to be judged or run, with what it claims to be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.lock.files import AnyLock
from buildkit.matrix.model import Contents
from buildkit.matrix.plan.images import Image
from buildkit.registry.image_files import ImageFiles
from buildkit.registry.manifests import Content, Descriptor


@dataclass(frozen=True)
class ImageSource:
    """An image to be judged, and what it claims to be."""

    target: str
    arch: str
    content: Content
    descriptor: Descriptor
    expected: Contents
    tag: str | None = None
    version: str | None = None
    """For a target of the matrix: the version that its tags will state for Ray, or else its own."""
    repository: str = ""
    ambiguity: str = ""
    """What is wrong with its place in its list."""
    planned: Image | None = None
    """The image of the matrix that it was built as; None for an image from elsewhere."""
    lock: AnyLock | None = None
    """The lock that it was built from, where that is known."""
    tools: Mapping[str, Path] = field(default_factory=dict, compare=False)
    """A tar of the tools of each check that has some, by the check's name."""
    packages_imported_on: str | None = None
    """The digest of an image that differs only in the app's code, and on which the packages were imported."""


class ScannedImage(ImageFiles):
    """An image whose layers have been read."""

    def __init__(self, source: ImageSource) -> None:
        super().__init__(source.content, source.descriptor)
        self.source = source

    @property
    def arch(self) -> str:
        return self.source.arch

    @property
    def ours(self) -> bool:
        return "io.ray-buildkit.image" in self.labels or self.source.version is not None
