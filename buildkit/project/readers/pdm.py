"""A PDM project. PDM's own export says what its pdm.lock installs."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from shutil import which
from typing import Any
from urllib.parse import quote

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project import locations
from buildkit.project.locations import Location
from buildkit.project.readers import locked
from buildkit.project.readers.locked import Environment, Groups, Locked, groups_in
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.tools import Tools, last_lines
from buildkit.util import processes, redact, settings, tomlfile
from buildkit.util.tomlfile import dig, tables, texts
from buildkit.util.uv_config import NamedIndex


def _stored_sources(folder: Path) -> list[dict[str, Any]]:
    """Read the sources of `pdm config`. A build needs their URLs too, and PDM need not be installed for that."""
    of_user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    of_system = Path("/etc/xdg")
    if sys.platform == "darwin":
        of_user, of_system = (top / "Library/Application Support" for top in (Path.home(), Path("/")))
    paths = [of_system / "pdm/config.toml", Path(os.environ.get("PDM_CONFIG_FILE") or of_user / "pdm/config.toml")]
    found: dict[str, dict[str, Any]] = {"pypi": {}}
    for path in (*paths, folder / "pdm.toml"):
        for key, value in dig(tomlfile.read(path), "pypi", default={}).items():
            if isinstance(value, dict):
                found.setdefault(key, {}).update(value)
            else:
                found["pypi"][key] = value
    for key in ("url", "username", "password"):
        if value := os.environ.get(f"PDM_PYPI_{key.upper()}"):
            found["pypi"][key] = value
    return [{**table, "name": name} for name, table in found.items()]


class PdmReader(Reader):
    """PDM takes sources from pyproject.toml, and from what `pdm config` has stored."""

    kind = "a PDM project"
    lock_name = "pdm.lock"
    lock_command = "pdm lock --update-reuse"

    def _setting(self, *keys: str, default: Any) -> Any:
        return dig(self.project.document, "tool", "pdm", *keys, default=default)

    @cached_property
    def _document(self) -> dict[str, Any]:
        return tomlfile.read(self.project.folder / self.lock_name, tomlfile.LARGEST_LOCK)

    @cached_property
    def _stored(self) -> dict[str, dict[str, Any]]:
        return {each["name"]: each for each in _stored_sources(self.project.folder)}

    @cached_property
    def _sources(self) -> list[dict[str, Any]]:
        """Those of pyproject.toml. A stored source of the same name gives what one lacks, such as its login."""
        listed = tables(self._setting("source", default=[]))
        merged = (self._stored.get(str(each.get("name")), {}) | each for each in listed)
        return [each for each in merged if "url" in each]

    @cached_property
    def _further_sources(self) -> list[dict[str, Any]]:
        """Those that only `pdm config` has."""
        named = [each.get("name") for each in self._sources]
        further = (each for name, each in self._stored.items() if name not in named and "url" in each)
        return [each for each in further if not settings.is_public_index(str(each["url"]))]

    def recognises(self) -> bool:
        """Other settings under [tool.pdm] are those of its build backend, which any tool can use."""
        has_tables = {"source", "resolution", "dev-dependencies"} & self._setting(default={}).keys()
        has_files = any((self.project.folder / name).is_file() for name in ("pdm.toml", ".pdm-python"))
        return bool(has_tables or (has_files and self._further_sources))

    @property
    def groups(self) -> Groups:
        return super().groups | groups_in(self._setting("dev-dependencies", default={}))

    @property
    def indexes(self) -> list[NamedIndex]:
        if not self.lock_file:
            return super().indexes
        return [
            NamedIndex(
                self._url(each),
                str(each.get("name", "")),
                flat=each.get("type") == "find_links",
                is_of_machine=each in self._further_sources,
            )
            for each in (*self._sources, *self._further_sources)
        ]

    def _url(self, table: Mapping[str, Any]) -> str:
        url = str(table["url"]).replace("file:///${PROJECT_ROOT}", str(self.project.folder))
        if table.get("username") and url == redact.without_login(url):
            login = (os.path.expandvars(str(table.get(key, ""))) for key in ("username", "password"))
            url = url.replace("://", f"://{':'.join(quote(part, safe='${}') for part in login)}@", 1)
        return locations.usable(url)

    def require_resolvable(self) -> None:
        if self._sources or self._further_sources or self._setting("resolution", default={}):
            raise self.needs_lock("only PDM can follow its sources and its [tool.pdm.resolution]")
        super().require_resolvable()

    def _candidates(self, name: str) -> list[str]:
        """A pdm.lock does not say which source a package is from. The first that has its files counts.

        The stored sources come last, so that our lock depends on them only for what no other has.
        """

        def matches(source: Mapping[str, Any], key: str) -> bool:
            return any(fnmatchcase(name, canonicalize_name(pattern)) for pattern in texts(source.get(key)))

        if tied := [self._url(each) for each in self._sources if matches(each, "include_packages")]:
            return tied
        urls = [self._url(each) for each in self._sources if not matches(each, "exclude_packages")]
        replaces_default = any(each.get("name") == "pypi" for each in self._sources)
        further = [self._url(each) for each in self._further_sources]
        return [*urls, *([] if replaces_default else [""]), *further]

    def read_entries(self) -> Iterator[Locked]:
        """A package has a further entry for each set of its extras, which lists only what those need."""
        packages, for_extras = self._document.get("package", ()), dict[tuple[str, str], list[Requirement]]()
        for package in (each for each in packages if each.get("extras")):
            condition = " or ".join(f'extra == "{extra}"' for extra in package["extras"])
            needs = locked.requirements_in(package.get("dependencies", ()))
            for each in needs:
                each.marker = Marker(f"({each.marker}) and ({condition})" if each.marker else condition)
            for_extras.setdefault((package["name"], package.get("version", "")), []).extend(needs)
        for package in (each for each in packages if not each.get("extras")):
            name, version = canonicalize_name(package["name"]), package.get("version", "")
            location = self._location(name, package)
            needs = locked.requirements_in(package.get("dependencies", ()))
            yield Locked(
                name,
                version,
                package.get("marker", ""),
                () if location else self._candidates(name),
                locked.files_in(package.get("files", ())),
                location,
                [*needs, *for_extras.get((package["name"], version), ())],
            )

    def _location(self, name: str, package: Mapping[str, Any]) -> Location | None:
        if "git" in package:
            url = locations.usable(package["git"])
            return locked.git_location(name, url, package["revision"], package.get("subdirectory"))
        place = package.get("path") or (self._url(package) if "url" in package else "")
        if "://" in place:
            return Location(name, url=place)
        return Location(name, path=Path(os.path.normpath(self.project.folder / place))) if place else None

    def _require_target(self, environment: Environment) -> None:
        """PDM can lock for single platforms, and exports such a lock as if it were for all."""
        machine, python = environment["platform_machine"], environment["python_full_version"]
        targets = tables(dig(self._document, "metadata", "targets", default=[]))
        for target in targets:
            platform = target.get("platform", f"manylinux_{machine}")
            fits = platform.startswith("manylinux") and platform.endswith(machine)
            if fits and python in SpecifierSet(target.get("requires_python", "")):
                return
        if targets:
            command = (
                f"pdm lock --append --platform manylinux_2_36_{machine} --python '=={python.rpartition('.')[0]}.*'"
            )
            cause = f"{self.lock_file} was not made for Linux on {machine} with Python {python}."
            raise BadInput(cause, f"Run `{command}`, or give the app another 'python' or other 'architectures'.")

    def export(self, tools: Tools, environments: Mapping[str, Environment]) -> dict[str, list[Locked]]:
        chosen = [*self.project.extras, *self.project.groups]
        if (done := self.run_tool(["lock", "--check"], tools)).code != 0:
            raise self.out_of_date(last_lines(done))
        # Without --prod, PDM adds every development group, unless one of them is named.
        command = ["export", "--expandvars", *([] if self.project.groups else ["--prod"])]
        done = self.run_tool([*command, *(f"--group={name}" for name in chosen)], tools)
        if done.code != 0:
            remedy = f"Run `{self.lock_command} -G:all` in {self.project.folder}."
            raise BadInput(f"PDM cannot export {self.lock_file}.\n{last_lines(done)}", remedy)
        found = {}
        with locked.reading(self.lock_file, self.lock_command):
            for arch, environment in environments.items():
                self._require_target(environment)
                found[arch] = locked.selected(done.stdout, self.entries, self.project.folder, environment)
        return found

    def upgrade_command(self, names: Sequence[str]) -> list[str]:
        return ["pdm", "update", "--no-sync", *names] if self.lock_file else []

    def run_tool(self, arguments: Sequence[str], tools: Tools) -> processes.Finished:
        """The extra `locked` holds the dependencies that this release of PDM was tested with."""
        program = ["pdm"] if which("pdm") else tools.fetched("pdm", "pdm[locked]>=2.20,<3")
        variables = {"PDM_PYTHON": tools.interpreter, "PDM_CHECK_UPDATE": "false", "PDM_NON_INTERACTIVE": "1"}
        mirror = tools.environment.get("UV_DEFAULT_INDEX")
        has_urls = "static_urls" in texts(dig(self._document, "metadata", "strategy", default=[]))
        if mirror and not has_urls and "url" not in self._stored["pypi"]:
            variables["PDM_PYPI_URL"] = mirror
        return tools.run([*program, *arguments], self.project.folder, variables)
