"""A Python project as uv sees it: pyproject.toml, its workspace and its uv.lock. Nothing here runs uv."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name

from buildkit.util import tomlfile
from buildkit.util.tomlfile import dig, tables, texts
from buildkit.util.uv_config import NamedIndex, UvConfig, indexes_in


def _urls(sources: Iterable[dict[str, Any]]) -> Iterator[str]:
    for source in sources:
        if "git" in source:
            yield f"git+{source['git']}"
        elif "url" in source:
            yield str(source["url"])


@dataclass(frozen=True)
class PythonProject:
    """A project's folder, and what an image takes of it. `readers.of` says which kind of project it is."""

    folder: Path
    extras: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """The optional dependencies that are installed."""
    groups: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """The dependency groups that are installed."""
    given_name: str = dataclasses.field(default="", compare=False)
    """Its name, if it has no [project] table."""
    requirement_files: tuple[Path, ...] = dataclasses.field(default=(), compare=False)
    """The app's `requirements`."""
    environment: str = dataclasses.field(default="", compare=False)
    """Its conda environment, as `environments` names them. It is empty if the app takes none."""

    @cached_property
    def document(self) -> dict[str, Any]:
        return tomlfile.read(self.folder / "pyproject.toml")

    def field(self, key: str) -> str:
        """A text of the [project] table; empty if it has none."""
        return str(dig(self.document, "project", key, default=""))

    def setting(self, *keys: str, default: Any) -> Any:
        """A value under [tool.uv]."""
        return dig(self.document, "tool", "uv", *keys, default=default)

    @property
    def name(self) -> str:
        """Empty if it states none, or none that a package may have."""
        try:
            return canonicalize_name(self.field("name") or self.given_name, validate=True)
        except InvalidName:
            return ""

    @property
    def is_package(self) -> bool:
        """Whether it can be installed. If not, it is a folder of scripts with dependencies."""
        return bool(
            self.setting("package", default="build-system" in self.document or (self.folder / "setup.py").exists())
        )

    @property
    def dependencies(self) -> list[Requirement]:
        found = []
        for text in dig(self.document, "project", "dependencies", default=[]):
            with suppress(InvalidRequirement):
                found.append(Requirement(str(text)))
        return found

    @property
    def has_dynamic_dependencies(self) -> bool:
        """Whether only its build backend can tell them."""
        return "project" not in self.document or "dependencies" in dig(self.document, "project", "dynamic", default=[])

    def _members(self) -> list["PythonProject"]:
        def matching(key: str) -> set[Path]:
            globs = (os.path.normpath(glob) for glob in texts(self.setting("workspace", key, default=[])))
            relative = (os.path.relpath(self.folder / glob, self.folder) for glob in globs)
            return {path.resolve() for glob in relative if glob != "." for path in self.folder.glob(glob)}

        folders = sorted(matching("members") - matching("exclude"))
        return [PythonProject(folder) for folder in folders if (folder / "pyproject.toml").is_file()]

    @cached_property
    def workspace(self) -> "PythonProject":
        """The project that holds its uv.lock: itself, unless it is a member of one above it."""
        above = (PythonProject(folder) for folder in self.folder.parents if (folder / "pyproject.toml").is_file())
        return next((project for project in above if self in project._members()), self)

    def file_of_group(self, name: str) -> Path | None:
        """The pyproject.toml that has this group under [dependency-groups]: its own, or else its workspace's."""
        for project in (self, self.workspace):
            if name in {canonicalize_name(each) for each in dig(project.document, "dependency-groups", default={})}:
                return project.folder / "pyproject.toml"
        return None

    def _sources(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, sources in self.setting("sources", default={}).items():
            yield from ((canonicalize_name(name), source) for source in tables(sources))

    @property
    def marked_sources(self) -> set[str]:
        """The packages whose source depends on a marker."""
        return {name for project in self.family for name, source in project._sources() if "marker" in source}

    @cached_property
    def family(self) -> list["PythonProject"]:
        """Itself, its workspace with the members, and the folders that any of them depends on."""
        found = list(dict.fromkeys([self, self.workspace, *self.workspace._members()]))
        for project in found:
            for _, source in project._sources():
                other = PythonProject((project.folder / str(source.get("path", ""))).resolve())
                if other.folder.is_dir() and other not in found:
                    found.append(other)
        return found

    @cached_property
    def uv_config(self) -> UvConfig:
        return UvConfig(self.workspace.folder)

    @property
    def uv_settings(self) -> dict[str, Any]:
        """Those of its workspace, from uv.toml and [tool.uv]."""
        return self.uv_config.own[1]

    @property
    def uv_indexes(self) -> list[NamedIndex]:
        """Its own, its workspace's and the user's. Those of other members serve only what is assigned to them."""
        own, *others = ([*indexes_in(each.setting(default={}), each.folder)] for each in self.family)
        assigned = [replace(index, explicit=True, default=False) for listed in others for index in listed]
        first = own if self.workspace != self else []
        return [*first, *self.uv_config.indexes, *own, *assigned]

    @property
    def uv_lock(self) -> Path:
        return self.workspace.folder / "uv.lock"

    @cached_property
    def locked(self) -> list[dict[str, Any]]:
        """The packages of its uv.lock; empty if it has none."""
        return tables(tomlfile.read(self.uv_lock, tomlfile.LARGEST_LOCK).get("package"))

    @property
    def urls(self) -> list[str]:
        """The git repositories and files that its pyproject.toml files and its uv.lock name."""
        found = []
        for project in self.family:
            found += [each.url for each in project.dependencies if each.url and "://" in each.url]
            found += _urls(source for _, source in project._sources())
        return [*found, *_urls(dig(package, "source", default={}) for package in self.locked)]
