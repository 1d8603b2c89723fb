"""The lines of a lock's lists of system packages, and how they follow from what apt says."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from urllib.parse import unquote, urlsplit

from buildkit.errors import BadInput
from buildkit.lock import files
from buildkit.lock.files import SystemPackage


@dataclass(frozen=True, order=True)
class Line:
    """One locked package. recipes/steps/system_pins.sh reads these lines too."""

    package: SystemPackage
    replaces: str = ""
    """The version that the base has, if this is an update of one of the base's own packages."""
    snapshot: str = ""
    """The file's path in Ubuntu's snapshot service, which cannot find a file by its name and version alone."""

    def __str__(self) -> str:
        package, notes = self.package, {"replaces": self.replaces, "snapshot": self.snapshot}
        words = [package.arch, package.name, package.version, package.sha256]
        return " ".join([*words, *(f"{key}={value}" for key, value in notes.items() if value)])


@dataclass(frozen=True)
class AptAnswer:
    """What recipes/steps/system_list.sh wrote for one architecture. Each field is one of its files."""

    needed: str
    """What `apt-get --print-uris` says for the system layer."""
    all: str
    """The same, with the matrix's own entries."""
    installed: str
    """The name and version of each package of the base."""
    distribution: str

    @property
    def in_base(self) -> dict[str, str]:
        return dict(line.partition(" ")[::2] for line in self.installed.splitlines())


def parse(text: str) -> list[Line]:
    """Read a list."""
    lines = []
    for words in map(str.split, text.splitlines()):
        notes = dict(word.partition("=")[::2] for word in words[4:])
        lines.append(Line(SystemPackage(*words[:4]), notes.get("replaces", ""), notes.get("snapshot", "")))
    return lines


def lines_of(lists: Mapping[str, str]) -> list[Line]:
    """Return the lines of both lists of a lock."""
    return [line for name in (files.SYSTEM, files.APT) for line in parse(lists.get(name, ""))]


def listing(lines: Iterable[Line]) -> str:
    """Return the text of a list."""
    return "".join(f"{line}\n" for line in sorted(lines))


def replaced_versions(lists: Mapping[str, str]) -> dict[str, str]:
    """Return the base's version of each package that the lock updates, spelled as `Lock.versions` spells it."""
    found: dict[str, list[str]] = {}
    for line in sorted(lines_of(lists)):
        if line.replaces:
            found.setdefault(f"apt:{line.package.name}", []).append(line.replaces)
    return {name: " / ".join(dict.fromkeys(versions)) for name, versions in found.items()}


def keeping(before: Iterable[Line], lists: Mapping[str, str]) -> dict[str, str]:
    """Return the lists with the snapshot paths of `before`, so that a line changes only when its package does."""
    paths = {line.package: line.snapshot for line in before if line.snapshot}
    return {
        name: listing(replace(line, snapshot=paths.get(line.package, line.snapshot)) for line in parse(text))
        for name, text in lists.items()
    }


def _from_apt(arch: str, said: str, answer: AptAnswer, now: datetime) -> set[Line]:
    """Each line that apt prints is 'URI' NAME_VERSION_ARCH.deb SIZE SHA256:HASH."""
    found, in_base = set(), answer.in_base
    for uri, file_name, _, *checksum in map(str.split, said.splitlines()):
        name, version, _ = unquote(file_name).split("_")
        if not (checksum and checksum[0].startswith("SHA256:")):
            raise BadInput(f"the apt repository of {name} lists no SHA-256 for it.", "Generate its index again.")
        package = SystemPackage(arch, name, version, checksum[0].removeprefix("SHA256:"))
        _, is_in_pool, path = unquote(urlsplit(uri.strip("'")).path).rpartition("/pool/")
        is_ubuntus = is_in_pool and answer.distribution.strip() == "ubuntu"
        snapshot = f"ubuntu/{now:%Y%m%dT%H%M%SZ}/pool/{path}" if is_ubuntus else ""
        found.add(Line(package, in_base.get(name, ""), snapshot))
    return found


def from_answers(answers: Mapping[str, AptAnswer], now: datetime) -> dict[str, str]:
    """Return a lock's lists. `now` is a time, in UTC, at which the mirror had all of these files."""
    needed, everything = set[Line](), set[Line]()
    for arch, answer in answers.items():
        needed |= _from_apt(arch, answer.needed, answer, now)
        everything |= _from_apt(arch, answer.all, answer, now)
    own = everything - needed
    return {files.SYSTEM: listing(needed), **({files.APT: listing(own)} if own else {})}
