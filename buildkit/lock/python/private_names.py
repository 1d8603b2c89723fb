"""The packages that the default index must not serve, although no index is tied to them.

pip and uv add the files of a `find-links` folder or page to those of the index, and take the highest version. Anyone
could then publish a higher one under a private name. So a name that such a place lists comes from there alone, unless
the default index has one of the very same files, as it has for a folder of downloads.

The same goes for a package that the old lock has from a place that only a machine's settings name. A machine that
lacks those settings must not lock the public package in its place.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage, NoSuchProjectError, RepositoryPage, UnparsableFilenameError, parse_filename

from buildkit.errors import BadInput, NotReady
from buildkit.lock.entries import Entry
from buildkit.lock.python import indexes, remedies
from buildkit.lock.python.router import DEFAULT
from buildkit.lock.python.solution import Choice, Solution, by_package
from buildkit.project import locations
from buildkit.project.wanted import Wanted
from buildkit.util import files, http, settings, tasks, versions

_MARK = {"set_by": "machine"}
"""In the origin of a package whose index or folder is named by no file of the project."""


@dataclass(frozen=True)
class _File:
    package: str
    name: str
    place: str | Path
    sha256: str = ""
    """What its page states."""

    @property
    def path(self) -> Path | None:
        return self.place / self.name if isinstance(self.place, Path) and self.place.is_dir() else None

    def has_hash(self, digest: str | None) -> bool:
        return digest == (files.hash_file(self.path) if self.path else self.sha256)


def _page(place: str | Path) -> bytes:
    if isinstance(place, Path):
        return place.read_bytes()
    try:
        response = http.Session().get(indexes.with_login(place), timeout=60)
        response.raise_for_status()
    except requests.RequestException as error:
        answer = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
        remedy = "Check its URL and the network. Its login goes into ~/.netrc."
        raise NotReady(f"cannot read the find-links page {place} ({answer}).", remedy) from None
    return response.content


def _files_at(place: str | Path) -> Iterator[_File]:
    if isinstance(place, Path) and place.is_dir():
        hashes = {path.name: "" for path in place.iterdir()}
    else:
        links = RepositoryPage.from_html(_page(place)).links
        hashes = {locations.file_name(link.url): link.url.partition("#sha256=")[2] for link in links}
    for name, digest in hashes.items():
        try:
            yield _File(canonicalize_name(parse_filename(name)[0]), name, place, digest)
        except UnparsableFilenameError:
            continue


class PrivateNames:
    """Those of one image. `old` are the entries of its lock, of which no pin is kept if the new one `is_afresh`."""

    def __init__(self, wanted: Wanted, default_url: str, old: Collection[Entry], *, is_afresh: bool = False) -> None:
        self._is_afresh = is_afresh
        self._wanted, self._default_url = wanted, default_url
        self._old = [entry for entry in old if not entry.origin]
        self._earlier = {entry.name for entry in old if _MARK.items() <= entry.origin.items() and not is_afresh}
        self._listed: dict[str, list[_File]] = {}
        for file in (file for place in dict.fromkeys(wanted.searched) for file in _files_at(place)):
            self._listed.setdefault(file.package, []).append(file)
        self._private: dict[str, list[_File]] = {}
        self.names: set[str] = set()
        """`decide` fills it."""

    @property
    def may_have_any(self) -> bool:
        return bool(self._earlier or self._listed)

    def decide(self, settled: Collection[str]) -> None:
        """`settled` are Ray's own dependencies, which are public, and what a project's own lock has placed."""
        names = [name for name in self._listed if name not in settled]
        are_public = tasks.each(self._is_public, names, limit=8)
        self._private = {name: self._listed[name] for name, known in zip(names, are_public, strict=True) if not known}
        self.names = {*self._private, *(name for name in self._earlier if name not in settled)}

    def _offered(self, name: str, index: str = DEFAULT) -> list[DistributionPackage]:
        url = indexes.with_login(self._wanted.indexes[index].url, index) if index else self._default_url
        try:
            return indexes.files_of(url, name)
        except NoSuchProjectError:
            return []
        except requests.RequestException as error:
            status = 0 if error.response is None else error.response.status_code
            if status == 403 and index:  # an index in object storage answers so for what it lacks
                return []
            raise indexes.refusal({index: status}) from None

    def _is_public(self, name: str) -> bool:
        offered = {file.filename: file.digests for file in self._offered(name)}
        same_name = (file for file in self._listed[name] if file.name in offered)
        return any(file.has_hash(offered[file.name].get("sha256")) for file in same_name)

    def places_of_machine(self, scratch: Path) -> list[str]:
        """Return the machine's find-links for uv. Of its folders only the private files count, which are linked into
        `scratch`. A lock would otherwise name this machine's copy of a public file.
        """
        own = [place for place in self._wanted.searched if self._is_of_machine(place)]
        for file in (file for listed in self._private.values() for file in listed):
            if file.path and file.place in own and not (scratch / file.name).is_symlink():
                (scratch / file.name).symlink_to(file.path.absolute())
        pages = [indexes.link_for_uv(place) for place in own if not (isinstance(place, Path) and place.is_dir())]
        return [*pages, str(scratch)] if own else []

    def _is_of_machine(self, place: str | Path) -> bool:
        return locations.key(str(place)) in self._wanted.of_machine

    def placed(self, solution: Solution) -> Solution:
        """Say in each origin which page a package is from, and whether only the machine names its place."""

        def with_origin(name: str, choice: Choice) -> Choice:
            origin, place = dict(choice.origin), self._private[name][0].place if name in self._private else None
            if "file" in origin:
                origin["file"] = str(Path(origin["file"]).resolve())
            if index := self._wanted.indexes.get(origin.get("index", DEFAULT)):
                place = index.url
            elif isinstance(place, str) and not origin:
                origin["links"] = locations.key(place)
            return replace(choice, origin=origin | (_MARK if origin and place and self._is_of_machine(place) else {}))

        return {arch: {name: with_origin(name, each) for name, each in own.items()} for arch, own in solution.items()}

    def require_same_default(
        self, image: str, solution: Solution, settled: Collection[str], asked: Collection[Requirement]
    ) -> None:
        """Refuse to replace a package whose locked files the default index lacks.

        A company's mirror may hold private packages too, and the default index of this machine may be another.
        A lock that is made from scratch may replace it, but steps down only to a version that is `asked` for.
        """
        packages = by_package(solution)

        def is_lacking(entry: Entry) -> bool:
            choices = [each for each in packages.get(entry.name, {}).values() if not each.origin]
            if not choices or entry.name in settled or any(set(each.hashes) & set(entry.hashes) for each in choices):
                return False
            version = versions.parse(entry.version)
            same = (file for file in self._offered(entry.name) if versions.parse(file.version or "") == version)
            return not any(file.digests.get("sha256") in (None, *entry.hashes) for file in same)

        upgrade = f"ray-buildkit lock --upgrade {image}"
        for entry in compress(self._old, tasks.each(is_lacking, self._old, limit=8)):
            own = (each.specifier for each in asked if canonicalize_name(each.name) == entry.name)
            remedy = None
            if all(bounds.contains(entry.version, prereleases=True) for bounds in own):
                left = (file.version or "" for file in self._offered(entry.name) if not file.is_yanked)
                remedy = remedies.for_only_older(entry.name, entry.version, left, upgrade)
            if remedy or not self._is_afresh:
                raise BadInput(
                    f"{image}: the default index has none of the locked files of {entry.name} {entry.version}, "
                    f"so its {entry.name} may be somebody else's package.",
                    "If the lock was made with another index, set indexes.python to that one. "
                    + (remedy or f"If this index is the right one, run `{upgrade}`."),
                )

    def require_one_owner(self, image: str, solution: Solution, settled: Collection[str]) -> None:
        """Refuse a package from an extra index that mirrors the public one, if another has other files of its name.

        pip gives its indexes no order, so either could be the private one. The public index itself cannot be.
        """
        untied = [name for name, index in self._wanted.indexes.items() if not index.packages]
        asked = [name for name in untied if name not in self._wanted.explicit]
        rivals = asked if settings.is_public_index(self._default_url) else [*asked, DEFAULT]
        taken = {(name, each.origin.get("index")) for own in solution.values() for name, each in own.items()}
        for index in asked if len(rivals) > 1 else ():
            names = sorted(name for name, place in taken if place == index and name not in settled)
            if not (names and self._offered("pip", index) and self._offered("ray", index)):
                continue
            disputed = tasks.each(partial(self._is_disputed, index, rivals), names, limit=8)
            for name in compress(names, disputed):
                raise BadInput(
                    f"{image}: {self._wanted.indexes[index].url} mirrors the public index, and another of your indexes "
                    f"has other files of {name}. One of the two may be somebody else's package.",
                    f"Tie it to the right one:  extra_indexes: {{NAME: {{url: URL, packages: [{name}]}}}}",
                )

    def _is_disputed(self, index: str, rivals: Collection[str], name: str) -> bool:
        held = {each: {file.filename for file in self._offered(name, each)} for each in rivals}
        return any(names and names.isdisjoint(held[index]) for names in held.values())

    def refusal(self, image: str, explanation: str) -> BadInput | None:
        """Return the error for a failed resolution in which uv names one of these packages."""
        for name in sorted(self.names & set(re.findall(r"[\w-]+", explanation))):
            if name in self._private:
                return BadInput(
                    f"{image}: {name} is taken from {self._private[name][0].place} alone, because the default index "
                    f"has none of the files that are there.\n{explanation}",
                    f"Add the file that is missing. If {name} may come from an index, tie it to that one:\n"
                    f"  extra_indexes: {{NAME: {{url: URL, packages: [{name}]}}}}",
                )
            return BadInput(
                f"{image}: {name} was locked from an index or a folder that one machine's pip or uv was set to use, "
                f"and so is not taken from the default index.\n{explanation}",
                "Give this machine the same setting, or name that index under 'extra_indexes'. "
                f"If the default index has the right {name}, run `ray-buildkit lock --upgrade {image}`.",
            )
        return None


def set_by_machine(solution: Solution) -> list[str]:
    """Return the packages that `PrivateNames.placed` has marked."""
    return sorted({name for own in solution.values() for name, each in own.items() if _MARK.keys() & each.origin})
