"""What differs between two images. `Diff.to_json` is the document that every form is made from."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Difference:
    """A package or a setting that differs. None is a side that lacks it."""

    kind: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Blob:
    """A manifest or a layer, with the compressed size of all that it stands for."""

    digest: str
    size: int


@dataclass(frozen=True)
class Layer:
    """One place in the stack of layers."""

    name: str
    status: str
    """same, changed, added or removed."""
    before: Blob | None
    after: Blob | None


@dataclass(frozen=True)
class Platform:
    """One architecture that both images have."""

    arch: str
    before: Blob
    after: Blob
    layers: list[Layer]
    packages: list[Difference]
    config: list[Difference]


@dataclass(frozen=True)
class Diff:
    """Two images, by the names that they were asked for under."""

    before: str
    after: str
    platforms: list[Platform]
    only_before: list[str]
    """The architectures that the second image lacks."""
    only_after: list[str]
    notes: list[str] = field(default_factory=list)
    """What a reviewer should know beside the differences."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
