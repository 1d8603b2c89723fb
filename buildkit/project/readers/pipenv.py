"""A Pipenv project. Pipenv's own export says what its Pipfile.lock installs."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from shutil import which
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project import locations
from buildkit.project.locations import Location
from buildkit.project.readers import locked
from buildkit.project.readers.locked import Environment, Groups, Locked, applies
from buildkit.project.readers.pylock import versions_of
from buildkit.project.readers.setuptools import LockBesideProject
from buildkit.project.readers.tools import Tools, last_lines
from buildkit.project.wanted import Wanted
from buildkit.util import processes, textfile, tomlfile
from buildkit.util.tomlfile import dig, tables, texts
from buildkit.util.uv_config import NamedIndex

_NO_CATEGORIES = ("source", "requires", "scripts", "pipenv", "pipfile", "packages", "build-system")
_MARKERS = ("os_name", "sys_platform", "platform_machine", "platform_system", "python_version", "python_full_version")
"""A dependency may have these as keys of its own."""


def _marker(table: Mapping[str, Any]) -> str:
    parts = [*texts(table.get("markers")), *(f"{key} {table[key]}" for key in _MARKERS if key in table)]
    return " and ".join(f"({part})" for part in parts if part)


def _requirements(category: Mapping[str, Any]) -> list[Requirement]:
    lines = []
    for name, value in category.items():
        table = value if isinstance(value, dict) else {"version": value}
        extras = f"[{','.join(texts(table['extras']))}]" if table.get("extras") else ""
        bounds, marker = str(table.get("version", "*")), _marker(table)
        lines.append(name + extras + ("" if bounds == "*" else bounds) + (f" ; {marker}" if marker else ""))
    return locked.requirements_in(lines)


def _usable(url: str) -> str:
    """Pipenv also fills in a variable that has no braces."""
    return locations.usable(re.sub(r"\$(\w+)", r"${\1}", url))


class PipenvReader(LockBesideProject):
    """Its categories are the dependency groups, and `dev` is [dev-packages]."""

    kind = "a Pipenv project"
    lock_name = "Pipfile.lock"
    lock_command = "pipenv lock"

    @cached_property
    def _pipfile(self) -> dict[str, Any]:
        return tomlfile.read(self.project.folder / "Pipfile")

    @cached_property
    def _document(self) -> dict[str, Any]:
        with locked.reading(self.lock_file, self.lock_command):
            return dict(json.loads(textfile.read(self.lock_file, tomlfile.LARGEST_LOCK))) if self.lock_file else {}

    @property
    def lock_file(self) -> Path | None:
        return super().lock_file if (self.project.folder / "Pipfile").is_file() else None

    def recognises(self) -> bool:
        """With no lock, a Pipfile counts only where nothing else says what the project needs."""
        if not self._pipfile.get("packages"):
            return False
        has_others = self._plain.dependencies or self.project.requirement_files
        return not (has_others or (self.project.folder / "requirements.txt").exists())

    def asked(self) -> tuple[Path, list[Requirement]]:
        """Return the Pipfile, or a lock that has lost it, with what that asks for beside the project itself."""
        path, packages = self.project.folder / "Pipfile", dig(self._pipfile, "packages", default={})
        if not path.is_file() and (lock := super().lock_file):
            with locked.reading(lock, self.lock_command):
                document = json.loads(textfile.read(lock, tomlfile.LARGEST_LOCK))
            path, packages = lock, dig(document, "default", default={})
        places = {
            name: dig(each, "path", default="") or dig(each, "file", default="") for name, each in packages.items()
        }
        return path, _requirements({name: packages[name] for name in packages if places[name] not in (".", "./")})

    @property
    def requires_python(self) -> str:
        requires = dig(self._pipfile, "requires", default={})
        stated = str(requires.get("python_version") or requires.get("python_full_version") or "")
        if minor := re.match(r"\d+(\.\d+)?", stated):
            return f"=={minor[0]}.*"
        return stated or super().requires_python

    @property
    def dependencies(self) -> list[Requirement]:
        return [*_requirements(dig(self._pipfile, "packages", default={})), *super().dependencies]

    @property
    def _categories(self) -> dict[str, str]:
        """The name of each in the Pipfile, by its name as a group."""
        names = (name for name, value in self._pipfile.items() if isinstance(value, dict))
        return {
            "dev" if name == "dev-packages" else canonicalize_name(name): name
            for name in names
            if name not in _NO_CATEGORIES
        }

    @property
    def groups(self) -> Groups:
        return {group: _requirements(self._pipfile[name]) for group, name in self._categories.items()}

    @property
    def _sources(self) -> dict[str, str]:
        listed = (each for each in tables(self._pipfile.get("source")) if "url" in each)
        return {str(each.get("name", "")): _usable(str(each["url"])) for each in listed}

    @property
    def indexes(self) -> list[NamedIndex]:
        """Pipenv asks any source but the first only for the packages that name it."""
        return [NamedIndex(url, name, explicit=number > 0) for number, (name, url) in enumerate(self._sources.items())]

    def require_resolvable(self) -> None:
        raise self.needs_lock("only Pipenv can resolve a Pipfile")

    @property
    def stated(self) -> object:
        return [self._document, self._pipfile]

    def add_to(self, wanted: Wanted) -> None:
        super().add_to(wanted)
        self._add_project_to(wanted)

    def _location(self, name: str, package: Mapping[str, Any]) -> Location | None:
        if "git" in package:
            return locked.git_location(name, _usable(package["git"]), package["ref"], package.get("subdirectory"))
        if tool := next((each for each in ("hg", "svn", "bzr") if each in package), None):
            raise BadInput(f"{self.lock_file} takes {name} from {tool}.", "Take it from git, an index or a folder.")
        place = str(package.get("file") or package.get("path") or "")
        if place.startswith(("http://", "https://")):
            return Location(name, url=_usable(place))
        path = Path(os.path.normpath(self.project.folder / re.sub("^file:(//)?", "", place)))
        return Location(name, path=path) if place else None

    def _entries_of(self, sections: Sequence[str]) -> Iterator[Locked]:
        """A package that names no source may be from any, if that is where the package that needs it is from."""
        sources = self._sources
        for name, package in (each for section in sections for each in self._document.get(section, {}).items()):
            location = self._location(canonicalize_name(name), package)
            urls = [sources[package["index"]]] if package.get("index") in sources else list(sources.values())
            hashes = [each.removeprefix("sha256:") for each in package.get("hashes", ()) if each.startswith("sha256:")]
            version = package.get("version", "").lstrip("=")
            yield Locked(name, version, _marker(package), () if location else urls, location=location, hashes=hashes)

    def read_entries(self) -> Iterator[Locked]:
        return self._entries_of(["default", *(name for name in self._document if name not in ("_meta", "default"))])

    @property
    def _selected(self) -> list[str]:
        return [self._categories[group] for group in self.project.groups if group in self._categories]

    def _without_itself(self, entries: Sequence[Locked]) -> list[Locked]:
        return [each for each in entries if not (each.location and each.location.path == self.project.folder)]

    def expected(self, environment: Environment) -> dict[str, set[str]]:
        """The lock has no graph of dependencies, but each of its sections is complete."""
        sections = ["develop" if name == "dev-packages" else name for name in self._selected]
        with locked.reading(self.lock_file, self.lock_command):
            entries = [each for each in self._entries_of([*sections, "default"]) if applies(each.marker, environment)]
        return versions_of(self._without_itself(entries))

    def export(self, tools: Tools, environments: Mapping[str, Environment]) -> dict[str, list[Locked]]:
        if (done := self._run(["verify"], tools)).code != 0:
            raise self.out_of_date(last_lines(done))
        done = self._run(["requirements", f"--categories={' '.join([*self._selected, 'packages'])}"], tools)
        if done.code != 0:
            raise self.out_of_date(f"Pipenv cannot export it.\n{last_lines(done)}")
        with locked.reading(self.lock_file, self.lock_command):
            return {
                arch: self._without_itself(locked.selected(done.stdout, self.entries, self.project.folder, environment))
                for arch, environment in environments.items()
            }

    def _run(self, arguments: Sequence[str], tools: Tools) -> processes.Finished:
        """There is no `upgrade_command`, since `pipenv upgrade` would also add each package to the Pipfile."""
        program = ["pipenv"] if which("pipenv") else tools.fetched("pipenv", "pipenv>=2024")
        variables = {
            "PIPENV_PIPFILE": str(self.project.folder / "Pipfile"),
            "PIPENV_DONT_LOAD_ENV": "1",
            "PIPENV_VERBOSITY": "-1",
        }
        return tools.run([*program, *arguments], self.project.folder, variables)
