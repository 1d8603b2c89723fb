"""The conda half of a project, whichever tool's files describe it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_EXTRAS = ("default", "serve", "serve-grpc", "data", "train", "tune", "rllib", "client", "air", "all", "observability")
RAY_PACKAGES: Mapping[str, list[str]] = {
    "ray": [],
    "ray-core": [],
    "ray-dashboard": ["default"],
    **{f"ray-{extra}": [extra] for extra in (*_EXTRAS, "cgraph")},
}
"""Ray's conda packages, each with the extras of Ray's wheel that stand for it."""


def ray_extras(name: str) -> list[str] | None:
    """The extras for one of Ray's conda packages. None for any other package."""
    return RAY_PACKAGES.get(name)


@dataclass(frozen=True)
class CondaRecord:
    """One conda package of a project's own lock."""

    channel: str
    """The package's URL without its subdir and file name."""
    subdir: str
    """Such as linux-64 or noarch."""
    file_name: str
    sha256: str
    """Empty if the lock has only an MD5."""
    depends: Sequence[str] = ()
    """Match specs."""
    md5: str = ""


@dataclass(frozen=True)
class CondaEnvironment:
    """What a project asks of conda. Its Python and its pip part are what its reader says, as for any project."""

    path: Path
    """The file that describes it, for messages."""
    specs: Mapping[str, Sequence[str]]
    """For each architecture, the match specs, with those for Python, pip and Ray."""
    channels: Sequence[str] = ()
    """Names or URLs, in order, as the project writes them."""
    locked: Mapping[str, Sequence[CondaRecord]] | None = None
    """For each architecture that its lock has, every conda package. None if it has no lock."""
    lock_file: Path | None = None
    lock_command: str = ""
    """What brings that lock up to date."""
    variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each architecture, what its activation sets. A value may name others, and `$$` is a dollar sign."""
    system: Mapping[str, str] = field(default_factory=dict)
    """Its system requirements by the name of the virtual package, such as {"__cuda": "12", "__glibc": "2.34"}."""
