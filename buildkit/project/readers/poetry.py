"""A project of Poetry 1 or 2. Poetry's own export says what its poetry.lock installs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from shutil import which
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project.locations import Location
from buildkit.project.readers import locked
from buildkit.project.readers.locked import Environment, Groups, Locked
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.tools import Tools, last_lines
from buildkit.util import processes, tomlfile
from buildkit.util.tomlfile import dig, tables, texts
from buildkit.util.uv_config import NamedIndex

_VARIABLES = {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_NO_INTERACTION": "1"}
_REMOVED_PRIORITIES = ("default", "secondary")
_KEYS = ("version", "python", "platform", "markers", "extras")
"""The keys of a dependency that say nothing of where it is."""


def requirement_of(name: str, table: Mapping[str, Any]) -> Requirement:
    """Translate one of Poetry's dependencies. Raises ValueError."""
    from poetry.core.factory import Factory  # slow to import

    stated = {"version": "*"} | {key: table[key] for key in _KEYS if key in table}
    if "|" in stated["version"]:  # a requirement cannot hold alternatives
        stated["version"] = "*"
    return Requirement(Factory.create_dependency(name, stated).to_pep_508())


def _requirements(table: Mapping[str, Any], *, optional: bool = False) -> list[Requirement]:
    """Read a table of dependencies, of pyproject.toml or of the lock. Poetry will name one that cannot be read."""
    found = []
    for name, value in table.items():
        for each in tables(value) or [{"version": value}]:
            if name != "python" and bool(each.get("optional")) == optional:
                with suppress(ValueError, TypeError, AttributeError):
                    found.append(requirement_of(name, each))
    return found


class PoetryReader(Reader):
    """Poetry takes sources from pyproject.toml alone. Its own configuration holds only their logins."""

    kind = "a Poetry project"
    lock_name = "poetry.lock"
    lock_command = "poetry lock"

    def _setting(self, *keys: str, default: Any) -> Any:
        return dig(self.project.document, "tool", "poetry", *keys, default=default)

    @cached_property
    def _document(self) -> dict[str, Any]:
        return tomlfile.read(self.project.folder / self.lock_name, tomlfile.LARGEST_LOCK)

    def recognises(self) -> bool:
        is_for_uv = "project" in self.project.document and self.project.uv_settings
        return bool(self._setting(default={})) and not is_for_uv

    @property
    def name(self) -> str:
        return super().name or str(self._setting("name", default=""))

    @property
    def version(self) -> str:
        """With the plugin that asks git, the version in the file is a placeholder."""
        if dig(self.project.document, "tool", "poetry-dynamic-versioning", "enable", default=False):
            return ""
        return super().version or str(self._setting("version", default=""))

    @property
    def requires_python(self) -> str:
        return str(self._setting("dependencies", "python", default="")) or super().requires_python

    def meets_requires_python(self, python: str) -> bool:
        from poetry.core.constraints.version import Version, parse_constraint  # slow to import

        allowed = parse_constraint(self.requires_python or "*")
        return any(allowed.allows(Version.parse(each)) for each in (python, f"{python}.99"))

    @property
    def is_package(self) -> bool:
        return super().is_package and self._setting("package-mode", default=True)

    @property
    def dependencies(self) -> list[Requirement]:
        if self.project.has_dynamic_dependencies or "dependencies" not in self.project.document["project"]:
            return _requirements(self._setting("dependencies", default={}))
        return super().dependencies

    @property
    def extras(self) -> Groups:
        optional = _requirements(self._setting("dependencies", default={}), optional=True)
        found = super().extras
        for extra, names in self._setting("extras", default={}).items():
            members = {canonicalize_name(name) for name in texts(names)}
            found[canonicalize_name(extra)] = [each for each in optional if canonicalize_name(each.name) in members]
        return found

    @property
    def groups(self) -> Groups:
        found = super().groups
        named = self._setting("group", default={})
        listed = [(name, dig(named, name, "dependencies", default={})) for name in named]
        for name, table in [*listed, ("dev", self._setting("dev-dependencies", default={}))]:
            if table:
                found.setdefault(canonicalize_name(name), []).extend(_requirements(table))
        return found

    @property
    def indexes(self) -> list[NamedIndex]:
        """The lock says where its packages are from. What the matrix adds may be private too."""
        if not self.lock_file:
            return super().indexes
        sources = (each for each in tables(self._setting("source", default=[])) if "url" in each)
        return [
            NamedIndex(str(each["url"]), str(each.get("name", "")), explicit=each.get("priority") == "explicit")
            for each in sources
        ]

    def require_resolvable(self) -> None:
        pinned = tables(list(self._setting("dependencies", default={}).values()))
        if self._setting("source", default=[]) or any("path" in each for each in pinned):
            raise self.needs_lock("only Poetry can follow its sources")
        if not self.is_package and self.project.has_dynamic_dependencies:
            raise self.needs_lock("only Poetry can read the dependencies of a project that is not a package")
        super().require_resolvable()

    def read_entries(self) -> Iterator[Locked]:
        older_files = dig(self._document, "metadata", "files", default={})  # before Poetry 1.3
        for package in self._document.get("package", ()):
            name, source, needs = package["name"], package.get("source", {}), package.get("dependencies", {})
            for_extras = (each for each in _requirements(needs, optional=True) if "extra" in str(each.marker))
            yield Locked(
                name,
                package["version"],
                dig(package, "markers", default=""),
                [source["url"]] if source.get("type") == "legacy" else (),
                locked.files_in(package.get("files") or older_files.get(name, ())),
                self._location(canonicalize_name(name), source),
                [*_requirements(needs), *for_extras],
            )

    def _location(self, name: str, source: Mapping[str, Any]) -> Location | None:
        if source.get("type") == "git":
            return locked.git_location(name, source["url"], source["resolved_reference"], source.get("subdirectory"))
        if source.get("type") in ("directory", "file"):
            return Location(name, path=Path(os.path.normpath(self.project.folder / source["url"])))
        return Location(name, url=source["url"]) if source.get("type") == "url" else None

    def export(self, tools: Tools, environments: Mapping[str, Environment]) -> dict[str, list[Locked]]:
        command = ["export", "--format=requirements.txt", f"--only={','.join(['main', *self.project.groups])}"]
        done = self.run_tool([*command, *(f"--extras={name}" for name in self.project.extras)], tools)
        if done.code != 0:
            cause = f"{self.lock_file} is out of date, or Poetry cannot export it.\n{last_lines(done)}"
            raise BadInput(cause, f"Run `poetry lock` in {self.project.folder}.")
        with locked.reading(self.lock_file, self.lock_command):
            found = {}
            for arch, environment in environments.items():
                exported = locked.selected(done.stdout, self.entries, self.project.folder, environment)
                found[arch] = [*exported, *self._lost_by_export(exported, environment)]
            return found

    def _lost_by_export(self, exported: Sequence[Locked], environment: Environment) -> list[Locked]:
        """Return what `poetry install` installs from a lock of Poetry 1, and `poetry export` omits.

        The export loses what a dependency's extra needs if the lock spells its bound in two ways, as it does for the
        uvloop of uvicorn[standard]. A lock of Poetry 2 states the groups of each package, and is exported whole.
        """
        if all("groups" in package for package in self._document.get("package", ())):
            return []
        chosen = {each.name: [each] for each in exported}
        entries = self.entries_for(environment) | chosen
        lost = [name for name in self.needed(entries, environment) if name not in chosen]
        if unclear := [name for name in lost if len(entries[name]) > 1]:
            raise BadInput(
                f"{self.lock_file} has several versions of {', '.join(unclear)}, and Poetry exports none of them.",
                f"Run `poetry lock` with Poetry 2 in {self.project.folder}. It keeps the locked versions.",
            )
        return [entries[name][0] for name in lost]

    def upgrade_command(self, names: Sequence[str]) -> list[str]:
        return ["poetry", "update", "--lock", *names] if self.lock_file else []

    @property
    def _needs_poetry_1(self) -> bool:
        """Poetry 2 refuses a project that calls a source `default` or `secondary`."""
        sources = tables(self._setting("source", default=[]))
        return any(word in each or each.get("priority") == word for each in sources for word in _REMOVED_PRIORITIES)

    def _is_installed_for(self, command: str, tools: Tools) -> bool:
        """Whether the Poetry on the PATH will do. Poetry 2 exports only with a plugin, which it may lack."""
        if not which("poetry") or tools.run(["poetry", "help", command], Path.home(), _VARIABLES).code != 0:
            return False
        if not self._needs_poetry_1:
            return True
        return "version 1." in tools.run(["poetry", "--version"], Path.home(), _VARIABLES).stdout

    def run_tool(self, arguments: Sequence[str], tools: Tools) -> processes.Finished:
        program = ["poetry"]
        if not self._is_installed_for(arguments[0], tools):
            required = self._setting("requires-poetry", default="") or ("^1.8" if self._needs_poetry_1 else "^2")
            poetry = requirement_of("poetry", {"version": required})
            program = tools.fetched("poetry", str(poetry), "poetry-plugin-export")
        path = {"PATH": f"{Path(tools.interpreter).parent}{os.pathsep}{os.environ.get('PATH', '')}"}
        return tools.run([*program, *arguments], self.project.folder, _VARIABLES | path)
