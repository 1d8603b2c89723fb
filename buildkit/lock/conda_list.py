"""A lock's lists of conda packages. A line has the architecture, the path in the channel, the SHA-256, and notes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class CondaPackage:
    """One package on one architecture."""

    arch: str
    path: str
    sha256: str
    size: int = 0
    supplies: Mapping[str, str] = field(default_factory=dict)
    """The version of each Python package that it holds, by the name that the Python index would have for it."""
    over: Sequence[str] = ()
    """The conda packages that have some of its paths too, and lose them to it."""
    link_script: str = ""
    """The script that conda would run after it has installed the package, as a path below the prefix."""

    @property
    def stem(self) -> str:
        """NAME-VERSION-BUILD, which also names its record in conda-meta."""
        return stem_of(self.path)

    @property
    def name(self) -> str:
        return parts_of(self.path)[0]

    @property
    def version(self) -> str:
        return parts_of(self.path)[1]

    @property
    def build(self) -> str:
        return parts_of(self.path)[2]


def stem_of(path: str) -> str:
    """Return a package's file name without its folder and its ending."""
    return path.rpartition("/")[2].removesuffix(".conda").removesuffix(".tar.bz2")


def parts_of(path: str) -> list[str]:
    """Return the name, the version and the build in a package's file name."""
    return stem_of(path).rsplit("-", 2)


def name_in(spec: object) -> str:
    """Return the package that a match spec asks for."""
    found = re.match(r"(?:\S*::)?([\w.-]+)", str(spec))
    return found[1].lower() if found else ""


def _package(arch: str, path: str, sha256: str, *notes: str) -> CondaPackage:
    def noted(key: str) -> list[str]:
        return [note.removeprefix(f"{key}:") for note in notes if note.startswith(f"{key}:")]

    supplies = dict(each.partition("==")[::2] for each in noted("python"))
    size, script = sum(map(int, noted("size"))), "".join(noted("script"))
    return CondaPackage(arch, path, sha256, size, supplies, tuple(noted("over")), script)


def parse(text: str) -> list[CondaPackage]:
    """The packages of a list."""
    return [_package(*line.split()) for line in text.splitlines()]


def listing(packages: Iterable[CondaPackage]) -> str:
    """The text of a list."""
    lines = []
    for package in sorted(packages, key=lambda each: (each.arch, each.path.rpartition("/")[2])):
        notes = [f"size:{package.size}"] if package.size else []
        notes += [f"python:{name}=={version}" for name, version in sorted(package.supplies.items())]
        notes += [f"over:{name}" for name in package.over]
        notes += [f"script:{package.link_script}"] if package.link_script else []
        lines.append(" ".join([package.arch, package.path, package.sha256, *notes]) + "\n")
    return "".join(lines)
