"""Ray's vendored packages: which versions its wheel holds, and the newer wheels that a lock puts in their place.

Ray's wheel has its own aiohttp, psutil and others, in folders that it puts first on sys.path. Only `patch`, `outdated`
and `lock --upgrade-package vendored:NAME` look for newer ones. They read the wheel's list of files, and not the wheel.
"""

import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

import requests
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import Version

from buildkit.errors import BadInput, NotReady, suggest
from buildkit.kuberay import known_problems
from buildkit.lock import entries, files
from buildkit.lock.entries import Entry
from buildkit.lock.inputs import RayLock
from buildkit.lock.moves import Moves
from buildkit.lock.python import indexes, sources
from buildkit.lock.python.resolver import Resolver, Unsolvable
from buildkit.lock.python.solution import Solution, by_package, ranked_tags
from buildkit.lock.python.wheel_download import WheelSources
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import RayImage
from buildkit.util import http, tasks, versions
from buildkit.util.arch import MACHINE
from buildkit.util.conda_programs import cache_folder
from buildkit.util.files import hash_value, write_atomic

_COPY = re.compile(r"(ray/(?:[^/]+/)*?thirdparty_files)/([^/-]+)-([^/-]+)\.dist-info/METADATA")
_IMPORTED_BY_RAY = ("aiohttp", "colorama", "psutil")
"""Ray's own code calls these, so they keep their major version. The others are their dependencies."""
_PINNED_BY_RAY = ("setproctitle",)
"""Ray asks for one exact version of these, so they stay."""
_TAIL_BYTES = 1 << 16

Copies = dict[str, dict[str, str]]
"""Folder -> package -> version."""


class _RemoteFile(io.RawIOBase):
    """A file of which only the end is fetched, from the first byte that is read. A zip's list of files is there."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        self._start, self._tail = self._fetch(f"-{_TAIL_BYTES}")

    def _fetch(self, span: str) -> tuple[int, bytes]:
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        with http.Session() as session:
            response = tasks.abandonable(lambda: session.get(self._url, headers=headers, timeout=60))
        if response.status_code in (400, 416, 501):  # it cannot count from the end, as some mirrors cannot
            with http.Session() as session:
                response = tasks.abandonable(lambda: session.get(self._url, timeout=60))
        response.raise_for_status()
        part = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        return int(part[1]) if part else 0, response.content

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._start + len(self._tail))[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        if self._position < self._start:
            self._start, self._tail = self._fetch(f"{self._position}-")
        data = self._tail[self._position - self._start :][: None if size in (None, -1) else size]
        self._position += len(data)
        return data


def _copies_in(wheel: Any) -> Copies:
    found: Copies = {}
    with zipfile.ZipFile(wheel) as archive:
        for copy in filter(None, map(_COPY.fullmatch, archive.namelist())):
            if copy[2] not in _PINNED_BY_RAY:
                found.setdefault(copy[1], {})[canonicalize_name(copy[2])] = copy[3]
    return found


def _shipped(project: Workspace, image: RayImage, lock: RayLock, arch: str) -> Copies:
    """What Ray's wheel for one architecture holds. The answer is kept under the wheel's hashes."""
    ray = next(entry for entry in lock.entries([files.RAY]) if entry.applies_to(MACHINE[arch]))
    if local := lock.inputs["wheels"][arch]["path"] if image.wheels else ray.origin.get("file"):
        return _copies_in(project.root / local)
    python = lock.resolved["python"]
    kept = cache_folder() / "vendored" / f"{hash_value([ray.hashes, versions.python_minor(python), arch])}.json"
    with suppress(OSError, ValueError):
        return dict(json.loads(kept.read_text("utf-8")))
    mirror = project.mirrors.python
    places = WheelSources(indexes.secret(sources.all_wanted(project.root, image, image.project, mirror), mirror))
    link = places.find(ray, ranked_tags(python, arch, lock.resolved["glibc"]))
    try:
        found = _copies_in(_RemoteFile(indexes.with_login(link.url)))
    except (requests.RequestException, zipfile.BadZipFile) as error:  # its own text would hold the URL
        cause = f"cannot read which packages the wheel of Ray {ray.version} holds ({type(error).__name__})."
        raise NotReady(cause, "Check the network and indexes.python.") from None
    with suppress(OSError):
        write_atomic(kept, json.dumps(found))
    return found


def _ceilings(image: RayImage, name: str) -> list[Specifier]:
    """The limits that the matrix's own `pip` sets. They are how a user holds back a version that fails."""
    found = []
    for text in image.contents.pip:
        with suppress(InvalidRequirement):  # it is a URL or a path
            if canonicalize_name((asked := Requirement(text)).name) == name:
                found += [each for each in asked.specifier if each.operator in ("<", "<=", "==", "~=")]
    return found


def _requirement(image: RayImage, name: str, shipped: str, locked: str) -> str:
    """A package never goes below what Ray ships, whatever those limits say."""
    ceilings = _ceilings(image, name)
    if any(Version(each.version.removesuffix(".*")) <= Version(shipped) and shipped not in each for each in ceilings):
        return f"{name}=={shipped}"
    least = max(shipped, locked, key=Version)
    same_major = [f"<{Version(shipped).major + 1}"] if name in _IMPORTED_BY_RAY else []
    return name + ",".join([f">={least}", *same_major, *map(str, ceilings)])


def _entries(folder: str, shipped: Mapping[str, Mapping[str, str]], solution: Solution) -> list[Entry]:
    """`shipped` is by architecture. A package stays as Ray ships it unless its version differs."""
    found = []
    for name, choices in by_package(solution).items():
        own = [
            Entry(name, choice.version, MACHINE[arch], choice.hashes, {"into": folder, "replaces": before})
            for arch, choice in choices.items()
            if not (before := shipped[arch].get(name, "")) or Version(before) != Version(choice.version)
        ]
        is_alike = [(each.version, each.origin) for each in own] == [(e.version, e.origin) for e in own[:1]] * len(
            solution
        )
        hashes = sorted({digest for each in own for digest in each.hashes})
        found += [replace(own[0], machine="", hashes=hashes)] if own and is_alike else own
    return found


def _target_of(lock: RayLock) -> list[object]:
    """What decides which wheels fit."""
    python = versions.python_minor(lock.resolved["python"])
    return [lock.entries([files.RAY]), python, lock.resolved["glibc"], lock.inputs["architectures"]]


def lists_of(
    project: Workspace,
    image: RayImage,
    lock: RayLock,
    old: RayLock | None,
    moves: Moves,
    resolver: Resolver,
) -> dict[str, str]:
    """Return the list of replacements for a lock that has its other packages. Another Ray starts with none."""
    kept: Sequence[Entry] = old.entries([files.VENDORED]) if old and old.resolved["ray"] == lock.resolved["ray"] else ()
    fits = old is not None and bool(kept) and _target_of(old) == _target_of(lock)
    if not (moves.everything or moves.vendored) and (fits or not kept):
        return {files.VENDORED: entries.listing(kept)} if kept else {}

    architectures = image.architectures
    shipped = tasks.each(lambda arch: _shipped(project, image, lock, arch), architectures)
    known = {name for copies in shipped for own in copies.values() for name in own} | {each.name for each in kept}
    for name in sorted(set(moves.vendored) - known):
        raise BadInput(
            f"the Ray of {image.id} has no vendored package '{name}' that can move.", suggest(name, sorted(known))
        )
    limits = [each.allowed for each in known_problems.constraints(image.ray_version, image.extras)]
    resolver = replace(resolver, constraints=limits, upgraded=moves.vendored, undated=())
    as_of: date | None = image.resolve_as_of if moves.everything else None

    def replacements(folder: str) -> list[Entry]:
        before = [each for each in kept if each.origin["into"] == folder]
        own = {arch: copies.get(folder, {}) for arch, copies in zip(architectures, shipped, strict=True)}
        wanted, prefer = {}, {}
        for arch, copies in own.items():
            now = copies | {each.name: each.version for each in before if each.applies_to(MACHINE[arch])}
            floor = copies if any(_ceilings(image, name) for name in copies) else now  # a limit may move others back
            wanted[arch] = [_requirement(image, name, version, floor[name]) for name, version in copies.items()]
            prefer[arch] = {} if moves.everything else now
        try:
            return _entries(folder, own, resolver.solve(wanted, prefer, as_of))
        except Unsolvable as error:
            if moves.vendored or (before and not fits):
                remedy = "To go back to the packages that Ray ships, run `ray-buildkit lock --upgrade`."
                raise BadInput(
                    f"{image.id}: the packages in {folder} cannot move.\n{error.explanation}", remedy
                ) from None
            project.progress.warn(f"{image.id}: the index has nothing newer for {folder}.\n{error.explanation}")
            return before

    folders = sorted({folder for copies in shipped for folder in copies})
    listed = [entry for own in tasks.each(replacements, folders) for entry in own]
    return {files.VENDORED: entries.listing(listed)} if listed else {}
