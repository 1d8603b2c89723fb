"""What an image asks for beyond Ray: the matrix's entries, and requirements files as teams write them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project import locations
from buildkit.project.locations import Location, is_location, requirement
from buildkit.util import settings, textfile
from buildkit.util.pip_config import PipConfig

MAX_FILES = 200
MAX_TOTAL = 4 * textfile.MAX_BYTES
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links", "-i": "--index-url"}
_HASH = re.compile(r"\s--hash(?:=|\s+)(\S+)")
_WITHOUT_EFFECT = ("--require-hashes",)  # every package is locked by its hash


@dataclass(frozen=True)
class WantedIndex:
    """An index beside the default one."""

    url: str = field(repr=False)
    packages: Sequence[str] = ()
    """Patterns of the names that come from it alone."""


@dataclass(frozen=True)
class Hashes:
    """The files that one line of a requirements file allows."""

    name: str
    """Empty for a URL or path that does not say its package."""
    marker: str
    location: Location | None
    sha256: frozenset[str]
    line: str
    """The file and the number of the line."""


@dataclass
class _Includes:
    """Follows the `-r` and `-c` lines of one requirements file. A file counts each time that it is included."""

    top: Path
    parents: list[Path] = field(default_factory=list)
    files: int = 0
    characters: int = 0

    def enter(self, path: Path) -> str:
        """Return the file's text."""
        if path.resolve() in self.parents:
            raise BadInput(f"{path} includes itself.", "Remove that line.")
        text = textfile.read(path, or_utf16=True)
        self.parents.append(path.resolve())
        self.files, self.characters = self.files + 1, self.characters + len(text)
        if self.files > MAX_FILES or self.characters > MAX_TOTAL:
            limit = f"{MAX_FILES} files" if self.files > MAX_FILES else f"{MAX_TOTAL >> 20} MiB"
            cause = f"with what its -r and -c lines include, {self.top} is past the limit of {limit}."
            raise BadInput(cause, "Include each file only once.")
        return text

    def leave(self) -> None:
        self.parents.pop()


@dataclass
class Wanted:
    """Gathered offline."""

    named: list[str] = field(default_factory=list)
    located: list[Location] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: dict[str, WantedIndex] = field(default_factory=dict)
    links: list[str | Path] = field(default_factory=list)
    """Pages and folders that list files."""
    searched: list[str | Path] = field(default_factory=list)
    """Those of `find-links`, whose files a resolver adds to those of the indexes."""
    hashes: list[Hashes] = field(default_factory=list)
    prefer_binary: bool = False
    pip: PipConfig = field(default_factory=PipConfig)
    """pip's settings on this machine, if they count for the image."""
    of_machine: set[str] = field(default_factory=set)
    """The keys of the indexes, pages and folders that only this machine's settings name."""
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

    def knows(self, place: str) -> bool:
        """Whether an index, page or folder has been added."""
        places = [*(index.url for index in self.indexes.values()), *self.links, *self.searched]
        return any(locations.key(str(each)) == locations.key(place) for each in places)

    def add_index(self, url: str, name: str | None = None) -> str:
        """The name of the index at a URL, which is added unless it is known."""
        known = (each for each, index in self.indexes.items() if locations.key(index.url) == locations.key(url))
        name = next(known, name or f"index-{locations.key(url)[:8]}")
        self.indexes.setdefault(name, WantedIndex(url))
        return name

    def read(self, path: Path, *, constrains: bool = False) -> None:
        """Add a requirements file, or one of constraints."""
        self._read(path, _Includes(path), constrains=constrains)

    def read_line(self, line: str, path: Path, number: int) -> None:
        """Add a line in that syntax from another kind of file. `number` is 0 if its place there is not known."""
        self._read_lines([(number, line)], path, _Includes(path), constrains=False)

    def _read(self, path: Path, includes: _Includes, *, constrains: bool) -> None:
        self._read_lines(enumerate([*includes.enter(path).split("\n"), ""], 1), path, includes, constrains=constrains)
        includes.leave()

    def _read_lines(
        self, lines: Iterable[tuple[int, str]], path: Path, includes: _Includes, *, constrains: bool
    ) -> None:
        pending = ""
        for number, raw in lines:
            line = pending + re.sub(r"(^|\s)#.*", "", raw).strip()
            if line.endswith("\\"):
                pending = line[:-1] + " "
                continue
            hashes = _HASH.findall(line)
            pending, line = "", _HASH.sub("", line).strip()
            try:
                if line.startswith("-"):
                    self._option(line, path.parent, includes, constrains=constrains)
                elif line and constrains:
                    self.constraints.append(_constraint(line))
                elif line:
                    self.add(line, path.parent)
                if hashes:
                    self.hashes.append(_hashes(line, hashes, path, number))
            except ValueError as error:
                raise BadInput(f"{path}:{number}: {error}" if number else f"{path}: {error}") from None

    def _option(self, line: str, folder: Path, includes: _Includes, *, constrains: bool) -> None:
        parts = re.fullmatch(r"(--[\w-]+|-.?)[\s=]*(.*)", line)
        assert parts
        option, value = _SHORT.get(parts[1], parts[1]), parts[2].strip("'\"")
        locations.usable(value)  # this notes its login, even if the option is refused
        if option == "--prefer-binary":
            self.prefer_binary = True
        elif option in ("--requirement", "--constraint"):
            self._read(self._local(value, folder), includes, constrains=constrains or option == "--constraint")
        elif option == "--editable" and value:
            self.located.append(Location.parse(value, folder))
        elif option == "--find-links":
            self.links.append(locations.usable(value) if re.match("https?://", value) else self._local(value, folder))
            self.searched.append(self.links[-1])
        elif option == "--extra-index-url" and re.match("https?://", value):
            self.add_index(value)
        elif option == "--index-url" and not settings.is_public_index(value):
            raise ValueError(
                "the option --index-url cannot be locked. Remove it, and put that URL under indexes.python in the "
                "matrix. If it has only some packages, write --extra-index-url instead."
            )
        elif option not in (*_WITHOUT_EFFECT, "--index-url"):
            raise ValueError(f"the option {line} cannot be locked. Correct or remove it.")

    @staticmethod
    def _local(value: str, folder: Path) -> Path:
        value = re.sub("^file:(?!//)", "", value)
        if "://" in value or not value or not (folder / value).exists():
            raise ValueError(f"{value!r} is not on this machine. Keep it in the project, and give its path.")
        return folder / value


def _hashes(line: str, listed: Sequence[str], path: Path, number: int) -> Hashes:
    sha256 = frozenset(each.removeprefix("sha256:").lower() for each in listed if each.startswith("sha256:"))
    if not sha256 or line.startswith("-"):
        raise ValueError("only a requirement's sha256 hashes can be checked. Write them like --hash=sha256:HEX.")
    if is_location(line):
        location = Location.parse(line, path.parent)
        return Hashes(location.name, location.marker, location, sha256, f"{path}:{number}")
    asked = Requirement(line)
    return Hashes(canonicalize_name(asked.name), str(asked.marker or ""), None, sha256, f"{path}:{number}")


def _constraint(line: str) -> str:
    if is_location(line):
        raise ValueError("a constraint cannot be a URL or path. Move that line to the requirements.")
    return re.sub(r"\[[^\]]*\]", "", requirement(line), count=1)


class PackageKeys(Protocol):
    """The keys of the matrix that ask for Python packages."""

    @property
    def pip(self) -> Sequence[str]: ...
    @property
    def requirements(self) -> Sequence[str]: ...
    @property
    def extra_indexes(self) -> Mapping[str, Any]: ...


def of(root: Path, contents: PackageKeys) -> Wanted:
    """What the matrix and its requirements files ask for."""
    named = {name: WantedIndex(each.url, each.packages) for name, each in contents.extra_indexes.items()}
    wanted = Wanted(indexes=named)
    for entry in contents.pip:
        try:
            wanted.add(entry, root)
        except ValueError as error:
            raise BadInput(f"under 'pip': {error}") from None
    for name in contents.requirements:
        wanted.read(root / name)
    return wanted
