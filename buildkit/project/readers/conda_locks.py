"""A project with a pixi.lock or a conda-lock.yml. rattler, which pixi is built on, reads both.

Neither tool can say offline whether its lock is current. So the lock must hold all that the environment asks for,
and nothing that the environment does not need.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, first_few
from buildkit.project import locations
from buildkit.project.conda_environment import CondaEnvironment, CondaRecord, ray_extras
from buildkit.project.locations import Location
from buildkit.project.readers import locked
from buildkit.project.readers.environments import environment_yml
from buildkit.project.readers.environments.described import Described, name_of
from buildkit.project.readers.locked import Environment, Locked, applies
from buildkit.project.readers.pylock import versions_of
from buildkit.project.readers.setuptools import LockBesideProject
from buildkit.project.readers.tools import Tools
from buildkit.project.wanted import Wanted
from buildkit.util import conda_programs, files, processes, redact, versions
from buildkit.util.arch import CONDA_SUBDIR, MACHINE, marker_environment

if TYPE_CHECKING:
    from rattler import PackageRecord, PypiLockedPackage


@dataclass(frozen=True)
class _Platform:
    """What a lock has for one architecture."""

    conda: Mapping[str, "PackageRecord"]
    """By URL."""
    pypi: Sequence[Locked]
    places: Mapping[str, str]
    """Where each of those is from, as the lock writes it."""

    def version_of(self, *names: str) -> str:
        return next((str(each.version) for each in self.conda.values() if each.name.normalized in names), "")

    @property
    def ray(self) -> str:
        """The version of Ray's conda packages, if it has any."""
        return next((str(each.version) for each in self.conda.values() if _is_ray(each)), "")

    @property
    def offered(self) -> dict[str, str]:
        """The version of each Python package, by its name on the index. Only pixi records that for conda's."""
        found: dict[str, str] = {}
        for record in self.conda.values():
            name = canonicalize_name(record.name.normalized)
            guessed = (name, re.sub(r"^(python-|py-?)|-(python|py|base|core)$", "", name))
            stated = re.findall(r"pkg:pypi/([\w.-]+)", str(json.loads(record.to_json()).get("purls")))
            found |= {each: str(record.version) for each in map(canonicalize_name, stated or guessed)}
        return {**found, **{each.name: each.version for each in self.pypi}}


def _is_ray(record: "PackageRecord") -> bool:
    return ray_extras(record.name.normalized) is not None


def _entry(package: "PypiLockedPackage", folder: Path) -> Locked:
    name, place = canonicalize_name(package.name), package.location.removeprefix("direct+")
    version = package.version if versions.parse(package.version) else ""
    entry = Locked(name, version, requires=locked.requirements_in(package.requires_dist))
    if place.startswith("git+"):
        parts, (repository, ref, subdirectory) = urlsplit(place), locations.split_git(place)
        commit = parts.fragment if parts.fragment and "=" not in parts.fragment else ref
        subdirectory = parse_qs(parts.query).get("subdirectory", [subdirectory])[0]
        return replace(entry, location=locked.git_location(name, locations.usable(repository), commit, subdirectory))
    if not place.startswith(("http://", "https://")):
        return replace(
            entry, location=Location(name, path=Path(os.path.normpath(folder / place.removeprefix("file://"))))
        )
    try:
        sha256 = ((package.hashes and package.hashes.sha256) or b"").hex()
    except AttributeError:  # this is how rattler says that there is no hash
        sha256 = ""
    file = locations.file_name(place)
    return replace(entry, files={file: sha256}, urls={file: place.partition("#")[0]})


def _record(url: str, record: "PackageRecord") -> CondaRecord:
    channel, subdir, file_name = url.rsplit("/", 2)
    return CondaRecord(
        channel, subdir, file_name, (record.sha256 or b"").hex(), record.depends, (record.md5 or b"").hex()
    )


def _meets(version: str | None, asked: Requirement) -> bool:
    """Conda's versions need not be pip's, and a folder may have none."""
    return version is not None and (not versions.parse(version) or asked.specifier.contains(version, prereleases=True))


def _unneeded(needs: Mapping[str, Iterable[str]], roots: Iterable[str]) -> list[str]:
    """Return the packages that no root leads to."""
    rest, pending = dict(needs), list(roots)
    for name in pending:
        pending += rest.pop(name, ())
    return sorted(rest)


class CondaLockReader(LockBesideProject):
    """See `Reader`."""

    kind = "a conda project"

    @property
    def _described(self) -> Described:
        assert self.environment
        return self.environment

    @property
    def lock_file(self) -> Path | None:
        return self.environment.conda.lock_file if self.environment else None

    @property
    def _path(self) -> Path:
        assert self.lock_file
        return self.lock_file

    @property
    def lock_command(self) -> str:  # type: ignore[override]
        return self._described.conda.lock_command

    @cached_property
    def _platforms(self) -> dict[str, _Platform]:
        from rattler import LockFile, PypiLockedPackage  # slow to import
        from rattler.exceptions import ParseCondaLockError
        from rattler.lock import CondaLockedBinaryPackage

        found: dict[str, _Platform] = {}
        with locked.reading(self._path, self.lock_command):
            try:
                own = LockFile.from_path(self._path).environment(self._described.name_in_lock)
            except ParseCondaLockError as error:
                raise ValueError(str(error)) from None
            optional = environment_yml.optional_in(self._path) if environment_yml.is_lock(self._path) else set()
            by_platform = own.packages_by_platform() if own else {}
            for arch, subdir in CONDA_SUBDIR.items():
                listed = [packages for platform, packages in by_platform.items() if str(platform.subdir) == subdir]
                if len(listed) > 1:
                    cause = f"{self._path} has {len(listed)} platforms for {subdir}, and an image can take only one."
                    raise BadInput(cause, "Make an environment with one of them, and name it under 'environment'.")
                conda, pypi, places = {}, [], {}
                for package in (each for packages in listed for each in packages if each.location not in optional):
                    if isinstance(package, PypiLockedPackage):
                        pypi.append(_entry(package, self._path.parent))
                        places[pypi[-1].name] = unquote(package.location)
                    elif isinstance(package, CondaLockedBinaryPackage) and re.match("https?://", package.location):
                        conda[package.location] = package.repo_data_record()
                    else:
                        place = redact.without_login(package.location)
                        cause = (
                            f"{self._path} takes the conda package {package.name} from {place}, which is no channel."
                        )
                        raise BadInput(cause, "Take it from a channel, or move it to [pypi-dependencies].")
                found |= {arch: _Platform(conda, pypi, places)} if conda else {}
        return found

    def allows_python(self, python: str) -> bool:
        locked_pythons = {each.version_of("python") for each in self._platforms.values()} - {""}
        if not locked_pythons:
            return super().allows_python(python)
        return any(f"{each}.".startswith(f"{python}.") for each in locked_pythons)

    @property
    def python_demands(self) -> str:
        stated = sorted({each.version_of("python") for each in self._platforms.values()} - {""})
        return f"{' and '.join(stated)} in {self._path.name}" if stated else super().python_demands

    @property
    def requirements(self) -> list[Requirement]:
        """A lock whose sources are gone still says which of Ray's extras it has."""
        names = (record.name.normalized for each in self._platforms.values() for record in each.conda.values())
        extras = sorted({extra for name in names for extra in ray_extras(name) or ()})
        has_ray = any(each.ray for each in self._platforms.values()) or any(e.name == "ray" for e in self.entries)
        is_alone = self._described.conda.path == self._path
        return [*super().requirements, *([Requirement(f"ray[{','.join(extras)}]")] if has_ray and is_alone else [])]

    @property
    def stated(self) -> object:
        return [files.hash_file(self._path), self._described.name_in_lock, list(map(str, self.requirements))]

    def add_to(self, wanted: Wanted) -> None:
        self._described.add_indexes_to(wanted)
        self._add_project_to(wanted)

    def read_entries(self) -> Iterator[Locked]:
        """Ray is installed from its wheel, also where the lock has its conda packages."""
        for arch, platform in self._platforms.items():
            own = [each for each in platform.pypi if not (each.location and each.location.path == self.project.folder)]
            own += [Locked("ray", platform.ray)] if platform.ray and "ray" not in (each.name for each in own) else []
            yield from (replace(each, marker=f"platform_machine == '{MACHINE[arch]}'") for each in own)

    def _select(self, environment: Environment) -> list[Locked]:
        return [replace(own[0], marker="") for own in self.entries_for(environment).values()]

    def expected(self, environment: Environment) -> dict[str, set[str]]:
        return versions_of(self._select(environment))

    @property
    def _is_of_pixi(self) -> bool:
        """conda-lock keeps neither all that a wheel needs, nor the tag or branch that a commit was found by."""
        return not environment_yml.is_lock(self._path)

    def _asked(self, platform: _Platform, environment: Environment) -> tuple[list[Requirement], list[Location]]:
        """What the lock must have of pip's packages, by name and by place."""
        described = self._described
        named = [each for each in described.requirements if not (each.name == "ray" and platform.ray)]
        named += self.dependencies if described.holds_project else []
        named = [each for each in named if applies(each.marker, environment)]
        for each in list(named) if self._is_of_pixi else ():
            needs = (
                need for entry in platform.pypi if entry.name == canonicalize_name(each.name) for need in entry.requires
            )
            named += [
                need
                for need in needs
                if applies(need.marker, environment, each.extras) and not applies(need.marker, environment)
            ]
        return named, [each for each in described.wanted.located if each.name and applies(each.marker, environment)]

    def _has_place(self, platform: _Platform, asked: Location) -> bool:
        entry = next((each for each in platform.pypi if each.name == asked.name), None)
        if not (entry and asked.url):
            return bool(entry and entry.location and entry.location.path == asked.path)
        place = entry.location.download if entry.location else next(iter(entry.urls.values()))
        ref = locations.split_git(asked.url)[1] if asked.is_git else ""
        can_tell = self._is_of_pixi or re.fullmatch("[0-9a-f]{40}", ref)
        return locations.key(place) == locations.key(asked.download) and not (
            can_tell and ref not in platform.places[entry.name]
        )

    def _differences(self, arch: str, platform: _Platform) -> Iterator[str]:
        specs, records, offered = self._described.specs[arch], platform.conda.values(), platform.offered
        python = platform.version_of("python")
        named, located = self._asked(platform, marker_environment(arch, python or "3.12"))
        unmet = [str(spec) for spec in specs if not (name_of(spec).startswith("__") or any(map(spec.matches, records)))]
        unmet += [
            f"{each.name}{each.specifier}"
            for each in named
            if not _meets(offered.get(canonicalize_name(each.name)), each)
        ]
        if self._described.holds_project and python and python not in SpecifierSet(self.requires_python):
            unmet.append(f"python{self.requires_python}")
        yield from (f"it has nothing that meets '{each}'" for each in unmet)
        yield from (
            f"it does not have {each.name} from where that is asked for"
            for each in located
            if not self._has_place(platform, each)
        )
        if not (self._is_of_pixi or environment_yml.has_all_sources(self._path)):
            return
        needs = {each.name.normalized: [re.split(r"[^\w.-]", need)[0] for need in each.depends] for each in records}
        unneeded = _unneeded(needs, ["python", "pip", *map(name_of, specs)])
        if self._is_of_pixi:
            needs = {each.name: [canonicalize_name(need.name) for need in each.requires] for each in platform.pypi}
            unneeded += _unneeded(
                needs, [*(canonicalize_name(each.name) for each in named), *(each.name for each in located)]
            )
        if unneeded:
            yield f"nothing asks for its {first_few(unneeded)}"

    def _require_current(self) -> None:
        for arch in self._described.architectures:
            if arch not in self._platforms:
                raise self.out_of_date(f"It has no packages for {CONDA_SUBDIR[arch]}.")
            if differences := list(self._differences(arch, self._platforms[arch])):
                raise self.out_of_date(f"For {CONDA_SUBDIR[arch]}, {', and '.join(differences[:3])}.")

    @property
    def conda(self) -> CondaEnvironment | None:
        self._require_current()
        own = {arch: each for arch, each in self._platforms.items() if arch in self._described.architectures}
        records = {arch: [_record(*each) for each in platform.conda.items()] for arch, platform in own.items()}
        return replace(super().conda or self._described.conda, locked=records)

    def export(self, tools: Tools, environments: Mapping[str, Environment]) -> dict[str, list[Locked]]:
        self._require_current()
        return {arch: self._select(environment) for arch, environment in environments.items()}

    def upgrade_command(self, names: Sequence[str]) -> list[str]:
        """conda-lock needs a conda to move its lock, so that is left to the user. So is a lock in another folder."""
        if self._path != self.project.folder / "pixi.lock":
            return []
        name = self._described.name_in_lock
        chosen = [] if name == "default" else ["--environment", name]
        return ["pixi", "update", "--no-install", *chosen, *(each.removeprefix("conda:") for each in names)]

    def run_tool(self, arguments: Sequence[str], tools: Tools) -> processes.Finished:
        channel = tools.environment.get("CONDA_CHANNEL")
        program = which("pixi") or str(conda_programs.install("pixi", ["pixi"], channel) / "pixi")
        return tools.run([program, *arguments], self.project.folder, {"PIXI_FROZEN": "", "PIXI_LOCKED": ""})
