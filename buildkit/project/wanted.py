"""What an image asks for beyond Ray: the matrix's entries, and requirements files as teams write them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from buildkit.errors import BadInput
from buildkit.project import locations
from buildkit.project.locations import Location, is_location, requirement
from buildkit.util import textfile

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links", "-i": "--index-url"}
_WITHOUT_EFFECT = ("--require-hashes",)  # every package is locked by its hash


@dataclass(frozen=True)
class ExtraIndex:
    """An index beside the default one."""

    url: str = field(repr=False)
    packages: Sequence[str] = ()
    """Patterns of the names that come from it alone."""


@dataclass
class Wanted:
    """Gathered offline."""

    named: list[str] = field(default_factory=list)
    located: list[Location] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: dict[str, ExtraIndex] = field(default_factory=dict)
    links: list[str | Path] = field(default_factory=list)
    """Pages and folders that list files."""
    prefer_binary: bool = False
    urls: list[str] = field(default_factory=list, repr=False)
    """Those of git repositories and files that only a project's own files name."""
    explicit: set[str] = field(default_factory=set)
    """The indexes that are asked only for the packages that a project assigns to them."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Further names that a lock may have for an index, with the name that it has here."""

    def add(self, text: str, folder: Path) -> None:
        """Raises ValueError for what is no requirement."""
        if is_location(text):
            self.located.append(Location.parse(text, folder))
        else:
            self.named.append(requirement(text))

    def add_index(self, url: str, name: str | None = None) -> str:
        """The name of the index at a URL, which is added unless it is known."""
        known = (each for each, index in self.indexes.items() if locations.key(index.url) == locations.key(url))
        name = next(known, name or f"index-{locations.key(url)[:8]}")
        self.indexes.setdefault(name, ExtraIndex(url))
        return name

    def read(self, path: Path, parents: tuple[Path, ...] = (), *, constrains: bool = False) -> None:
        """Add a requirements file, or one of constraints."""
        if path.resolve() in parents:
            raise BadInput(f"{path} includes itself.", "Remove that line.")
        pending = ""
        for number, raw in enumerate([*textfile.read(path, or_utf16=True).split("\n"), ""], 1):
            line = pending + re.sub(r"(^|\s)#.*", "", raw).strip()
            if line.endswith("\\"):
                pending = line[:-1] + " "
                continue
            pending, line = "", re.sub(r"\s--hash[= ]\S+", "", line).strip()
            try:
                if line.startswith("-"):
                    self._option(line, path.parent, (*parents, path.resolve()), constrains=constrains)
                elif line and constrains:
                    self.constraints.append(_constraint(line))
                elif line:
                    self.add(line, path.parent)
            except ValueError as error:
                raise BadInput(f"{path}:{number}: {error}") from None

    def _option(self, line: str, folder: Path, parents: tuple[Path, ...], *, constrains: bool) -> None:
        parts = re.fullmatch(r"(--[\w-]+|-.?)[\s=]*(.*)", line)
        assert parts
        option, value = _SHORT.get(parts[1], parts[1]), parts[2].strip("'\"")
        if option == "--prefer-binary":
            self.prefer_binary = True
        elif option in ("--requirement", "--constraint"):
            self.read(self._local(value, folder), parents, constrains=constrains or option == "--constraint")
        elif option == "--editable" and value:
            self.located.append(Location.parse(value, folder))
        elif option == "--find-links":
            self.links.append(locations.usable(value) if re.match("https?://", value) else self._local(value, folder))
        elif option == "--extra-index-url" and re.match("https?://", value):
            self.add_index(value)
        elif option == "--index-url" and not locations.is_default_index(value):
            raise ValueError(
                "the option --index-url cannot be locked. Remove it, and put that URL under indexes.python in the "
                "matrix. If it has only some packages, write --extra-index-url instead."
            )
        elif option not in (*_WITHOUT_EFFECT, "--index-url"):
            raise ValueError(f"the option {line} cannot be locked. Correct or remove it.")

    @staticmethod
    def _local(value: str, folder: Path) -> Path:
        if "://" in value or not value or not (folder / value).exists():
            raise ValueError(f"{value!r} is not on this machine. Keep it in the project, and give its path.")
        return folder / value


def _constraint(line: str) -> str:
    if is_location(line):
        raise ValueError("a constraint cannot be a URL or path. Move that line to the requirements.")
    return re.sub(r"\[[^\]]*\]", "", requirement(line), count=1)


class Contents(Protocol):
    """The keys of the matrix that ask for Python packages."""

    @property
    def pip(self) -> Sequence[str]: ...
    @property
    def requirements(self) -> Sequence[str]: ...
    @property
    def extra_indexes(self) -> Mapping[str, Any]: ...


def of(root: Path, contents: Contents) -> Wanted:
    """What the matrix and its requirements files ask for."""
    named = {name: ExtraIndex(each.url, each.packages) for name, each in contents.extra_indexes.items()}
    wanted = Wanted(indexes=named)
    for entry in contents.pip:
        try:
            wanted.add(entry, root)
        except ValueError as error:
            raise BadInput(f"under 'pip': {error}") from None
    for name in contents.requirements:
        wanted.read(root / name)
    return wanted
