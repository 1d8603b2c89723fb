"""A project with a [project] table. uv reads it, and its uv.lock if it has one."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from buildkit.errors import BadInput
from buildkit.project.readers import pylock
from buildkit.project.readers.locked import Environment, Locked, reading, requirements_in
from buildkit.project.readers.protocol import Groups, Reader
from buildkit.project.readers.tools import Tools, last_lines
from buildkit.util import processes
from buildkit.util.tomlfile import dig, texts

_ERROR = 2
"""uv's exit status when it could not do its work. It is 1 for a lock that is out of date."""


class UvReader(Reader):
    """See `Reader`."""

    kind = "a project with a pyproject.toml"
    lock_name = "uv.lock"
    lock_command = "uv lock"

    def recognises(self) -> bool:
        return "project" in self.project.document

    @property
    def groups(self) -> Groups:
        found = super().groups
        if older := self.project.setting("dev-dependencies", default=[]):
            found["dev"] = [*found.get("dev", ()), *requirements_in(older)]
        return found

    @property
    def lock_file(self) -> Path | None:
        return self.project.uv_lock if self.recognises() and self.project.uv_lock.is_file() else None

    def read_entries(self) -> Iterator[Locked]:
        for package in self.project.locked:
            # Markers on uv's own names for conflicting extras cannot be evaluated without uv.
            markers = texts(package.get("resolution-markers"))
            marker = "" if "extra" in "".join(markers) else " or ".join(f"({each})" for each in markers)
            registry = dig(package, "source", "registry", default="")
            indexes = [registry if "://" in registry else str(self.project.uv_lock.parent / registry)]
            yield Locked(package["name"], package.get("version", ""), marker, indexes if registry else ())

    @cached_property
    def _exported(self) -> dict[str, Any]:
        """Our own uv reads any lock, and needs no network for it."""
        from buildkit.project import uv

        command = ["export", "--frozen", "--offline", "--no-config", "--format=pylock.toml", "--no-default-groups"]
        command += ["--no-emit-project", f"--package={self.name}"]
        command += [f"--extra={name}" for name in self.project.extras]
        command += [f"--group={name}" for name in self.project.groups]
        done = uv.run(command, self.project.uv_lock.parent, {})
        if done.code != 0:
            remedy = "Correct 'project_extras' and 'project_groups' if uv names them. Otherwise run `uv lock`."
            raise BadInput(f"uv cannot export {self.project.uv_lock}.\n{last_lines(done)}", remedy)
        return tomllib.loads(done.stdout)

    def _select(self, environment: Environment) -> list[Locked]:
        with reading(self.lock_file, self.lock_command):
            return pylock.select(self._exported, self.project.uv_lock, environment)

    def expected(self, environment: Environment) -> dict[str, set[str]]:
        return pylock.versions_of(self._select(environment)) if self.lock_file else {}

    def export(self, tools: Tools, environments: Mapping[str, Environment]) -> dict[str, list[Locked]]:
        self.require_current(tools)
        return {arch: self._select(environment) for arch, environment in environments.items()}

    def require_current(self, tools: Tools) -> None:
        """Ask `uv lock --locked`. A lock names its default index, so it is tried with our mirror and with none."""
        command = [*self._program(tools), "lock", "--locked", f"--python={tools.interpreter}"]
        mirror = {"UV_DEFAULT_INDEX": tools.environment.get("UV_DEFAULT_INDEX", "")}
        settings = [{}, mirror, {"UV_DEFAULT_INDEX": "", "UV_INDEX_URL": ""}]
        # uv looks at these again. For the rest, going online would only resolve what is out of date anyway.
        needs_network = (
            any("url" in dig(each, "source", default={}) or "version" not in each for each in self.project.locked)
            or any(each.has_dynamic_dependencies for each in self.project.family)
            or any(index.flat for index in self.indexes)
        )
        failures = []
        for options in (["--offline"], []) if needs_network else (["--offline"],):
            for variables in settings:
                failures.append(tools.run([*command, *options], self.project.folder, variables))
                if failures[-1].code == 0:
                    return
        done = failures[-len(settings)]
        if done.code == _ERROR:
            cause = f"uv cannot check {self.lock_file}.\n{last_lines(done)}"
            raise BadInput(cause, f"Correct what it names, and run `uv lock` in {self.project.uv_lock.parent}.")
        raise self.out_of_date(last_lines(done))

    def _program(self, tools: Tools) -> list[str]:
        """Our own uv, unless the project's `required-version` asks for another."""
        from importlib.metadata import version

        from uv import find_uv_bin

        required = dig(self.project.uv_settings, "required-version", default="").strip()
        required = f"=={required}" if required[:1].isdigit() else required
        try:
            is_ours = version("uv") in SpecifierSet(required)
        except InvalidSpecifier:
            is_ours = True  # uv will name the fault
        return [find_uv_bin()] if is_ours else tools.fetched("uv", f"uv{required}")

    def upgrade_command(self, names: Sequence[str]) -> list[str]:
        options = [word for name in names for word in ("--upgrade-package", name)] or ["--upgrade"]
        return ["uv", "lock", *options] if self.lock_file else []

    def run_tool(self, arguments: Sequence[str], tools: Tools) -> processes.Finished:
        return tools.run([*self._program(tools), *arguments, f"--python={tools.interpreter}"], self.project.folder, {})
