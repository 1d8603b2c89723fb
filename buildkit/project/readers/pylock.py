"""A project with a pylock.toml, the standard lock format. uv's export is read here too."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project import locations
from buildkit.project.locations import Location
from buildkit.project.readers.locked import Environment, Groups, Locked, applies, git_location, reading
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.tools import Tools
from buildkit.util import tomlfile
from buildkit.util.tomlfile import texts


def _file_name(file: Mapping[str, Any]) -> str:
    return str(file.get("name") or locations.file_name(file.get("url") or file["path"]))


def _location(name: str, place: Mapping[str, Any], folder: Path) -> Location:
    if "path" not in place:
        return Location.parse(f"{name} @ {place['url']}", folder)
    return Location(name, path=Path(os.path.normpath(folder / place["path"] / place.get("subdirectory", ""))))


def entry_of(package: Mapping[str, Any], folder: Path) -> Locked:
    """Read one package. Paths are relative to `folder`."""
    name, location = canonicalize_name(package["name"]), None
    files = [*package.get("wheels", ()), *(package[key] for key in ("sdist", "archive") if key in package)]
    indexes = [package["index"]] if package.get("index") else []
    urls = {}
    if vcs := package.get("vcs"):
        location = git_location(name, vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
    elif place := package.get("directory") or package.get("archive"):
        if "archive" in package and "subdirectory" in place:
            cause = f"{name} is in a subdirectory of an archive, which cannot be locked."
            raise BadInput(cause, "Take it from git or from a folder instead.")
        location = _location(name, place, folder)
    elif not indexes and (path := _location(name, files[0], folder).path):
        indexes = [str(path.parent)]
    elif not indexes:
        urls = {_file_name(file): file["url"] for file in files}
    hashes = {_file_name(file): file.get("hashes", {}).get("sha256", "") for file in files}
    return Locked(name, package.get("version", ""), package.get("marker", ""), indexes, hashes, location, urls=urls)


def select(
    document: Mapping[str, Any],
    path: Path,
    environment: Environment,
    extras: Collection[str] = (),
    groups: Collection[str] = (),
) -> list[Locked]:
    """Return the packages for one image. A lock that is not meant for that image is refused."""
    python, machine = environment["python_full_version"], environment["platform_machine"]
    if python not in SpecifierSet(document.get("requires-python", "")):
        cause = f"{path} is for Python {document['requires-python']}, not {python}."
        raise BadInput(cause, "Give the app a 'python' that the lock allows.")
    require_environment(document.get("environments", ()), environment, path)
    values: dict[str, Any] = {**environment, "extras": frozenset(extras), "dependency_groups": frozenset(groups)}
    found: dict[str, Locked] = {}
    for package in document.get("packages", ()):
        if "marker" not in package or Marker(package["marker"]).evaluate(values, context="lock_file"):
            if python not in SpecifierSet(package.get("requires-python", "")):
                cause = f"{path} has {package['name']} for Python {package['requires-python']}, not {python}."
                raise BadInput(cause, "Give the app a 'python' that the lock allows.")
            entry = replace(entry_of(package, path.parent), marker="")
            if found.setdefault(entry.name, entry) != entry:
                raise BadInput(f"{path} selects {entry.name} twice on {machine}.", "Make the lock again.")
    return list(found.values())


def require_environment(markers: Collection[str], environment: Environment, path: Path) -> None:
    """Refuse an image that none of a project's `environments` covers."""
    if markers and not any(applies(marker, environment) for marker in markers):
        here = f"Linux on {environment['platform_machine']} with Python {environment['python_version']}"
        raise BadInput(
            f"the environments of {path} do not include {here}. They are: {'; '.join(markers)}.",
            "Add it to the project's `environments`, or leave it out of the app's 'architectures'.",
        )


class PylockReader(Reader):
    """Reads the lock itself, since no one tool owns the format."""

    kind = "a project with a pylock.toml"
    lock_name = "pylock.toml"
    lock_command = "uv export -o pylock.toml"

    def recognises(self) -> bool:
        return False

    @property
    def follows_pip(self) -> bool:
        """The format belongs to no tool, and pip writes it too."""
        return True

    @cached_property
    def _document(self) -> dict[str, Any]:
        return tomlfile.read(self.project.folder / self.lock_name, tomlfile.LARGEST_LOCK)

    @property
    def requires_python(self) -> str:
        return super().requires_python or tomlfile.dig(self._document, "requires-python", default="")

    @property
    def extras(self) -> Groups:
        return {name: [] for name in texts(self._document.get("extras"))} | super().extras

    @property
    def groups(self) -> Groups:
        return {name: [] for name in texts(self._document.get("dependency-groups"))} | super().groups

    def read_entries(self) -> Iterator[Locked]:
        if not self._document["lock-version"].startswith("1."):
            raise ValueError("only lock-version 1 is known")
        for package in self._document["packages"]:
            entry = entry_of(package, self.project.folder)
            is_optional = "extras" in entry.marker or "dependency_groups" in entry.marker
            yield replace(entry, marker="") if is_optional else entry

    def out_of_date(self, said: str) -> BadInput:
        tool = tomlfile.dig(self._document, "created-by", default="its tool")
        remedy = f"Write it again with {tool}. With uv, the command is `{self.lock_command}`."
        return BadInput(super().out_of_date(said).cause, remedy)

    def _select(self, environment: Environment) -> list[Locked]:
        groups = [*texts(self._document.get("default-groups")), *self.project.groups]
        with reading(self.lock_file, self.lock_command):
            found = select(
                self._document, self.project.folder / self.lock_name, environment, self.project.extras, groups
            )
        return [each for each in found if not (each.location and each.location.path == self.project.folder)]

    def expected(self, environment: Environment) -> dict[str, set[str]]:
        return versions_of(self._select(environment))

    def export(self, tools: Tools, environments: Mapping[str, Environment]) -> dict[str, list[Locked]]:
        """No tool can say whether this format is current, so it must at least meet the direct dependencies."""
        found = {arch: self._select(environment) for arch, environment in environments.items()}
        for arch, packages in found.items():
            for requirement in self.requirements:
                if applies(requirement.marker, environments[arch]) and not _meets(packages, requirement):
                    raise self.out_of_date(f"For {arch}, it has nothing that meets {requirement}.")
        return found


def _meets(packages: Collection[Locked], requirement: Requirement) -> bool:
    named = (each for each in packages if each.name == canonicalize_name(requirement.name))
    return any(not each.version or requirement.specifier.contains(each.version, prereleases=True) for each in named)


def versions_of(packages: Collection[Locked]) -> dict[str, set[str]]:
    """Return a selection as `Reader.expected` does."""
    return {each.name: {each.version} if each.version else set() for each in packages}
