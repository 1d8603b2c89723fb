"""A project with a [project] table. uv reads it, and its uv.lock if it has one."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from buildkit.errors import BadInput, first_few
from buildkit.project import locations
from buildkit.project.readers import pylock
from buildkit.project.readers.locked import Environment, Groups, Locked, reading, requirements_in
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.tools import Tools, last_lines
from buildkit.util import processes
from buildkit.util.network import NetworkFault
from buildkit.util.tomlfile import dig, texts

_ERROR = 2
"""uv's exit status when it could not do its work. It is 1 for a lock that is out of date."""


class UvReader(Reader):
    """uv itself checks, exports and moves the lock."""

    kind = "a project with a pyproject.toml"
    lock_name = "uv.lock"
    lock_command = "uv lock"

    def recognises(self) -> bool:
        return "project" in self.project.document

    @property
    def groups(self) -> Groups:
        """As in uv, a member of a workspace also has those groups of the root that it does not define itself."""
        found = super().groups
        if older := self.project.setting("dev-dependencies", default=[]):
            found["dev"] = [*found.get("dev", ()), *requirements_in(older)]
        root = self.project.workspace
        return found if root == self.project else UvReader(root).groups | found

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
        failures, fault = [], None
        refresh = [f"--refresh-package={name}" for name in tools.dynamic]
        for options in [refresh] if refresh else [["--offline"], []] if needs_network else [["--offline"]]:
            for variables in settings:
                try:
                    failures.append(tools.run([*command, *options], self.project.folder, variables))
                except NetworkFault as error:  # the next setting may name an index that this machine reaches
                    fault = fault or error
                    continue
                if failures[-1].code == 0:
                    return
        if fault:
            remedy = f"{fault.remedy}\nIf {self.lock_file} is out of date, run `uv lock`."
            raise NetworkFault(f"uv cannot check {self.lock_file}: {fault.cause}", remedy)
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
        command = [*self._program(tools), *arguments, f"--python={tools.interpreter}"]
        return tools.run(command, self.project.folder, tools.environment)

    def upgrade(self, names: Sequence[str], tools: Tools, *, is_preview: bool = False) -> None:
        """The mirror says which versions there are, and each package keeps the index that the lock names for it.

        uv writes the URLs of the index that it has asked. So if the lock was made with another index than the mirror,
        that one is then asked for the versions that the mirror gave.
        """
        mirror = tools.environment.get("UV_DEFAULT_INDEX", "")
        own, before = self._default_index_of_lock() or mirror, self.project.uv_lock.read_bytes()
        sources = _registries(self.entries)
        if mirror and locations.key(mirror) != locations.key(own):
            self._upgrade_with(mirror, names, tools)
            if is_preview:
                return
            offered = self._read_again().entries
            self.project.uv_lock.write_bytes(before)
            names = [_at_most_offered(name, offered) for name in names]
            mirror = ""
        self._upgrade_with(mirror or own, names, tools)
        known = {locations.key(index.url) for index in self.indexes}.union(*sources.values())
        after = _registries(self._read_again().entries)
        if moved := [name for name, places in after.items() if not places <= sources.get(name, known)]:
            self.project.uv_lock.write_bytes(before)
            raise BadInput(
                f"uv would take {first_few(moved)} from another index than {self.project.uv_lock} names.",
                "Give uv the indexes that the lock was made with. If the change is right, run `uv lock` yourself.",
            )

    def _read_again(self) -> "UvReader":
        return UvReader(replace(self.project))

    def _default_index_of_lock(self) -> str:
        """The lock's one index that uv's settings do not name, else their default one. Empty if there is neither."""
        named = {locations.key(index.url) for index in self.indexes if not index.default}
        urls = (url for entry in self.entries for url in entry.indexes if url.startswith("http"))
        others = {url for url in urls if locations.key(url) not in named}
        return others.pop() if len(others) == 1 else next((each.url for each in self.indexes if each.default), "")

    def _upgrade_with(self, default: str, names: Sequence[str], tools: Tools) -> None:
        """A default index that the settings name is left to them, since they may say more of it than its URL."""
        stated = next((index.url for index in self.indexes if index.default), "")
        is_stated = not default or locations.key(default) == locations.key(stated)
        url = "" if is_stated else self.project.uv_config.with_login(default)
        environment = {**tools.environment, "UV_DEFAULT_INDEX": url, "UV_INDEX_URL": ""}
        super().upgrade(names, replace(tools, environment=environment))


def _registries(entries: Sequence[Locked]) -> dict[str, set[str]]:
    """Return, for each package, the keys of the remote indexes that a lock has it from."""
    found: dict[str, set[str]] = {}
    for entry in entries:
        found.setdefault(entry.name, set()).update(locations.key(url) for url in entry.indexes if "://" in url)
    return found


def _at_most_offered(name: str, offered: Sequence[Locked]) -> str:
    versions = [Version(entry.version) for entry in offered if entry.name == name and entry.version]
    return f"{name}<={max(versions).public}" if versions else name
