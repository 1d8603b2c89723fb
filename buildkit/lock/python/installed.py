"""What a project's own lock installs on each architecture: its versions, its files and its indexes, as they are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import requests
from packaging import tags
from pypi_simple import NoSuchProjectError

from buildkit.errors import BadInput
from buildkit.lock.python import indexes, remedies, sources
from buildkit.lock.python.indexes import PackageSource
from buildkit.lock.python.resolver import Resolver, Unsolvable
from buildkit.lock.python.solution import Choice, fits, wheel_tags
from buildkit.lock.python.uv_settings import UvSettings
from buildkit.project import locations
from buildkit.project.locations import Location
from buildkit.project.readers.locked import Locked
from buildkit.project.readers.protocol import Reader
from buildkit.project.wanted import Wanted
from buildkit.util import http, network, tasks


def line_of(package: Locked) -> str:
    """Return the requirement that only this package meets. With `==`, a version such as 2.8.0+cpu would do too."""
    if not (place := package.location):
        return f"{package.name}==={package.version}"
    return place.line(place.url if place.is_git or not place.url else indexes.with_login(place.url))


def _without_files(package: Locked, place: Location) -> Choice | None:
    """A commit or a folder is what the lock says. There is nothing to look up."""
    if place.is_git:
        repository, commit, subdirectory = locations.split_git(place.url)
        origin = {"git": locations.key(repository), "commit": commit, "subdirectory": subdirectory}
        return Choice(package.version, (), {key: value for key, value in origin.items() if value}, is_wheel=False)
    if place.path and place.path.is_dir():
        return Choice("", (), {"folder": str(place.path)}, is_wheel=False)
    return None


@dataclass(frozen=True)
class Installer:
    """Turns the packages of one project's lock into choices, after it has asked their indexes for those files."""

    reader: Reader
    resolver: Resolver
    wanted: Wanted
    mirror: str | None
    settings: UvSettings
    _answers: dict[tuple[PackageSource, str, str], bool] = field(default_factory=dict)
    _asked: set[tuple[PackageSource | None, str]] = field(default_factory=set)
    """The packages whose files an index has given for an earlier architecture."""

    def _has_files(self, source: PackageSource, package: Locked) -> bool:
        if (key := (source, package.name, package.version)) not in self._answers:
            self._answers[key] = _has_files(source, package)
        return self._answers[key]

    def placed(self, arch: str, packages: Sequence[Locked]) -> list[Locked]:
        """Give a place to each package of which the lock has only the URLs of its files."""
        known = [*(index.url for index in self.wanted.indexes.values()), ""]
        candidates = {url: sources.source_of(self.wanted, url, self.mirror) for url in known}
        usable = wheel_tags(self.resolver.python, arch, self.resolver.glibc)

        def place(package: Locked) -> Locked:
            """An index will do only if it has the very same files. Otherwise the URL itself is locked."""
            if not package.urls or (self.resolver.router and self.resolver.router.tied(package.name)):
                return package
            for url, source in candidates.items() if all(package.files.values()) else ():
                if self._has_files(source, package):
                    return replace(package, indexes=[url])
            if self._needs_sdist(package, arch, usable):
                names = [name for name in package.urls if not name.endswith(".whl")]
            else:  # a wheel for this CPU comes before one for every platform
                names = sorted((name for name in package.urls if fits(name, usable)), key=lambda n: "-any." in n)
            return replace(package, location=Location(package.name, url=locations.usable(package.urls[names[0]])))

        return tasks.each(place, packages, limit=8)

    def source_of(self, package: Locked) -> PackageSource | None:
        """The index that a package is taken from. One that the matrix ties it to wins, if it has the same files."""
        if package.location:
            return None
        if self.resolver.router and (tied := self.resolver.router.tied(package.name)):
            return PackageSource(tied.name, tied.url)
        candidates = [sources.source_of(self.wanted, url, self.mirror) for url in package.indexes or [""]]
        return next((each for each in candidates[:-1] if self._has_files(each, package)), candidates[-1])

    def choices(self, arch: str, packages: Sequence[Locked]) -> dict[str, Choice]:
        found: dict[str, Choice] = {}
        by_source: dict[PackageSource | None, list[Locked]] = {}
        for package in packages:
            if package.location and (choice := _without_files(package, package.location)):
                found[package.name] = choice
            else:
                by_source.setdefault(self.source_of(package), []).append(package)
        usable = wheel_tags(self.resolver.python, arch, self.resolver.glibc)
        for source, listed in by_source.items():
            from_sdist = [each.name for each in listed if source and self._needs_sdist(each, arch, usable)]
            resolver = replace(self.resolver, only_binary=(), no_binary=from_sdist)
            lines = [line_of(each) for each in listed]
            asked = {(source, line) for line in lines}
            try:
                offered = resolver.files(arch, lines, source, are_fresh=asked <= self._asked)
            except Unsolvable as error:
                raise self._gone(arch, listed, source, error) from None
            self._asked.update(asked)
            found |= {each.name: self._narrowed(each, offered[each.name]) for each in listed}
        return found

    def _needs_sdist(self, package: Locked, arch: str, usable: frozenset[tags.Tag]) -> bool:
        """Refuses a package of which the lock has no file that the image can use."""
        has_wheel = not package.files or any(fits(name, usable) for name in package.files)
        if has_wheel and package.name not in self.settings.names("no-binary-package"):
            return False
        may_build = not (self.settings.is_set("no-build") or package.name in self.settings.names("no-build-package"))
        if may_build and not all(name.endswith(".whl") for name in package.files):
            return True
        raise BadInput(
            f"{self.resolver.image}-{arch}: {self.reader.lock_file} has no wheel of {package.name} {package.version} "
            f"for Python {self.resolver.python} on {arch}, and no sdist that may be built.",
            f"Leave {arch} out of 'architectures', give the app another 'python', or {self._move([package.name])}.",
        )

    def _move(self, names: Sequence[str]) -> str:
        command = " ".join(self.reader.upgrade_command(names))
        return f"run `{command}`" if command else f"lock another version of {', '.join(names)}"

    def _gone(self, arch: str, listed: Collection[Locked], source: PackageSource | None, error: Unsolvable) -> BadInput:
        words = set(error.explanation.replace("=", " ").split())
        named = ([each for each in listed if each.name in words] or list(listed))[:5]
        versions = ", ".join(f"{each.name} {each.version}" for each in named)
        remedy = f"To lock another version, {self._move([each.name for each in named])}."
        for each in named:
            if source and (left := _versions_in(source, each.name)) is not None:
                then = self.reader.lock_command or "ray-buildkit lock"
                remedy = remedies.for_only_older(each.name, each.version, left, then) or remedy
        return BadInput(
            f"{self.resolver.image}-{arch}: {self.reader.lock_file} has {versions}, which its index no longer has, "
            f"or not for this platform.\n{error.explanation}",
            f"Check that it is the right index. {remedy}",
        )

    def _narrowed(self, package: Locked, choice: Choice) -> Choice:
        """Keep only the files that the lock knows, if it has their hashes."""
        known = set(filter(None, (*package.files.values(), *package.hashes)))
        if not known:
            return choice
        if known.isdisjoint(choice.hashes):
            raise BadInput(
                f"the index has other files of {package.name} {choice.version} than {self.reader.lock_file} names.",
                f"Check where it comes from. If the index is right, {self._move([package.name])}.",
            )
        return replace(choice, hashes=sorted(known.intersection(choice.hashes)))


def _versions_in(source: PackageSource, name: str) -> list[str] | None:
    """Return the releases that an index offers, or None if it cannot be asked."""
    if source.flat or "://" not in source.url:
        return None
    try:
        return [file.version or "" for file in indexes.files_of(source.url, name) if not file.is_yanked]
    except NoSuchProjectError:
        return []
    except requests.RequestException:
        return None


def _has_files(source: PackageSource, package: Locked) -> bool:
    """For a lock that does not say which of the project's indexes a package is from."""
    if "://" not in source.url:
        return any(Path(source.url, name).exists() for name in package.files)
    source.require_login(package.name)
    try:
        if source.flat:
            page = http.Session().get(source.url, timeout=60)
            if page.status_code in network.TEMPORARY_STATUSES:
                page.raise_for_status()
            return any(name in page.text for name in package.files)
        offered: Mapping[str, str | None] = {
            file.filename: file.digests.get("sha256") for file in indexes.files_of(source.url, package.name)
        }
    except NoSuchProjectError:
        return False
    except requests.RequestException as error:
        status = error.response.status_code if error.response is not None else 0
        if status == 403:  # an index in object storage answers so for what it lacks
            return False
        raise indexes.refusal({source.name: status}) from None
    if package.hashes:
        own = (digest for name, digest in offered.items() if f"-{package.version}" in name)
        return any(digest in (None, *package.hashes) for digest in own)
    return any(name in offered and offered[name] in (None, digest) for name, digest in package.files.items())
