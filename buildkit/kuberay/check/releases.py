"""Which releases of Ray have an option or a key. `check` has no Ray to ask, so it goes by tables."""

from dataclasses import dataclass

from buildkit.util import versions

OLDEST, NEWEST = 7, 61
"""The tables were read from the wheel of each minor version from Ray 2.7 to 2.61."""


@dataclass(frozen=True)
class Span:
    """The first and the last minor version of Ray 2 that has something."""

    first: int = OLDEST
    last: int = NEWEST

    def __contains__(self, minor: int) -> bool:
        return self.first <= minor <= self.last

    def __str__(self) -> str:
        if self.last == NEWEST:
            return f"Ray 2.{self.first} or newer"
        return f"Ray 2.{self.last} or older" if self.first == OLDEST else f"Ray 2.{self.first} to 2.{self.last}"


def minor_of(ray: str | None) -> int | None:
    """None if the version is not known, or lies outside the tables."""
    version = versions.parse(versions.release_of(ray or ""))
    return version.minor if version and version.major == 2 and version.minor in Span() else None
