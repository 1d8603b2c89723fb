"""An image is one cell of the matrix; a target is an image on one architecture."""

from dataclasses import dataclass
from datetime import date

from buildkit.matrix.model import Contents


@dataclass(frozen=True)
class Image:
    id: str
    repository: str
    version: str
    base: str
    architectures: tuple[str, ...]
    tags: tuple[str, ...]
    aarch64_tags: tuple[str, ...]
    contents: Contents

    @property
    def targets(self) -> tuple["Target", ...]:
        return tuple(Target(self, arch) for arch in self.architectures)

    @property
    def tag_platforms(self) -> dict[str, tuple[str, ...]]:
        """Every tag, the most exact first, with the architectures that its list holds."""
        return dict.fromkeys(self.tags, self.architectures) | dict.fromkeys(self.aarch64_tags, ("arm64",))


@dataclass(frozen=True)
class RayImage(Image):
    python: str
    flavor: str
    extras: tuple[str, ...]
    java: bool
    wheels: tuple[str, ...]
    resolve_as_of: date | None


@dataclass(frozen=True)
class OperatorImage(Image):
    source: str
    main: str | None


@dataclass(frozen=True)
class Target:
    image: Image
    arch: str

    @property
    def id(self) -> str:
        return f"{self.image.id}-{self.arch}"
