"""A package in a project's own lock, whichever tool wrote that."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project.locations import Location
from buildkit.project.wanted import Wanted
from buildkit.util import versions
from buildkit.util.tomlfile import dig, tables, texts

Groups = dict[str, list[Requirement]]
Environment = Mapping[str, str]
"""What Python's markers see in one image."""


@dataclass(frozen=True)
class Locked:
    """One package at one version."""

    name: str
    version: str = ""
    """Empty if only its build can tell."""
    marker: str = ""
    indexes: Sequence[str] = field(default=(), repr=False)
    """The URL of its index; none for the default one. Of several, the first that has its files counts."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The name of each file, with its SHA-256 if the lock has that."""
    location: Location | None = None
    """Where it is, if it comes from no index."""
    requires: Sequence[Requirement] = ()
    urls: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The URL of each file, if the lock names no index."""
    hashes: Sequence[str] = ()
    """The SHA-256 of each file, if the lock does not name the files."""

    def __post_init__(self) -> None:
        """Raises ValueError. The name and the version end up in a Dockerfile and in lists of requirements."""
        object.__setattr__(self, "name", canonicalize_name(self.name, validate=True))
        if self.version:
            if (version := versions.parse(self.version)) is None:
                raise ValueError(f"{self.version!r} is not a version")
            object.__setattr__(self, "version", str(version))
        if self.marker:
            Marker(self.marker)


@contextmanager
def reading(path: Path | None, command: str) -> Iterator[None]:
    """Turn a missing key, or a value of the wrong type, into an error that names the lock."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"{path} is not a lock as its tool writes one ({type(error).__name__}: {str(error)[:200]})."
        raise BadInput(cause, f"Restore it from version control, or delete it and run `{command}`.") from None


def applies(marker: Marker | str | None, environment: Environment, extras: Iterable[str] = ()) -> bool:
    """Whether a marker holds in an image, with no extra or with one of these."""
    return not marker or any(Marker(str(marker)).evaluate({**environment, "extra": extra}) for extra in ("", *extras))


def requirements_in(lines: Iterable[Any]) -> list[Requirement]:
    """Parse requirements. One that cannot be read is left for the project's tool to name."""
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            found.append(Requirement(str(line)))
    return found


def files_in(listed: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Read the files of a package in a poetry.lock or a pdm.lock."""
    found = {}
    for file in listed:
        algorithm, _, digest = file.get("hash", "").partition(":")
        found[(file.get("file") or file["url"]).rpartition("/")[2]] = digest if algorithm == "sha256" else ""
    return found


def git_location(name: str, url: str, commit: str, subdirectory: str | None) -> Location:
    """Return the location of a commit. Git's short form user@host:path becomes a URL."""
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        raise ValueError(f"{commit!r} is not a commit")
    fragment = f"#subdirectory={subdirectory}" if subdirectory else ""
    return Location(canonicalize_name(name), url=f"git+{url}@{commit}{fragment}")


def selected(export: str, entries: Collection[Locked], folder: Path, environment: Environment) -> list[Locked]:
    """Return the entries of a lock that a tool's export, in pip's format, names for one image."""
    found = {}
    for line in export.replace("\\\n", " ").splitlines():
        hashes = set(re.findall(r"--hash=sha256:(\w+)", line))
        line = re.sub(r"\s--hash=\S+", "", line).strip().removeprefix("-e ")
        if not line or line.startswith(("#", "-")):
            continue
        parsed = Wanted()
        parsed.add(line, folder)
        if parsed.named:
            pin = Requirement(parsed.named[0])
            marker, name = str(pin.marker or ""), canonicalize_name(pin.name)
            version = versions.parse(str(pin.specifier).lstrip("="))
            matching = [each for each in entries if each.name == name and versions.parse(each.version) == version]
        else:
            (place,) = parsed.located
            marker = place.marker
            located = [(each, each.location) for each in entries if each.location]
            matching = [each for each, at in located if each.name == place.name or (at.path and at.path == place.path)]
            matching.sort(key=lambda each: each.location is None or each.location.url != place.url)
        if applies(marker, environment):
            # Two indexes may hold the same version, with other files.
            entry = next((each for each in matching if hashes & set(each.files.values())), matching[0])
            found[entry.name] = replace(entry, marker="")
    return list(found.values())


def groups_in(table: Mapping[str, Any]) -> Groups:
    """Read named lists of requirements. A list may include others."""
    lists = {canonicalize_name(name): listed for name, listed in table.items()}
    found: Groups = {}
    for name in lists:
        included = [name]
        for each in included:
            others = (canonicalize_name(dig(item, "include-group", default="")) for item in tables(lists[each]))
            included += [other for other in others if other in lists and other not in included]
        found[name] = requirements_in(line for each in included for line in texts(lists[each]))
    return found
