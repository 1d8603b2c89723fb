"""What each architecture gets of each package, as read from uv's answer."""

import hashlib
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from buildkit.errors import NotReady
from buildkit.lock import download
from buildkit.lock.python import indexes
from buildkit.lock.python.router import Router
from buildkit.project import locations
from buildkit.util import files, http, network, settings, tasks
from buildkit.util.arch import MACHINE

_sizes: dict[str, int] = {}
"""The size of each file that a server was asked about, since one lock resolves several times."""


@dataclass(frozen=True)
class Choice:
    """What one architecture gets of a package."""

    version: str
    hashes: Sequence[str] = ()
    origin: Mapping[str, str] = field(default_factory=dict)
    """As `Entry.origin`, but with absolute paths."""
    is_wheel: bool = True
    is_portable: bool = False
    """Whether its wheel is for every platform."""
    size: int = field(default=0, compare=False)
    """The bytes of its largest wheel; 0 if that is not known."""


Solution = dict[str, dict[str, Choice]]
"""Architecture -> package -> what it gets."""


def by_package(solution: Solution) -> dict[str, dict[str, Choice]]:
    """Package -> architecture -> what it gets."""
    names = sorted({name for packages in solution.values() for name in packages})
    return {name: {arch: own[name] for arch, own in solution.items() if name in own} for name in names}


def ranked_tags(python: str, arch: str, glibc: str) -> list[tags.Tag]:
    """Return the tags of the wheels that run in an image, in the order in which uv prefers them."""
    version = tuple(int(part) for part in python.split(".")[:2])
    old_names = {17: ["manylinux2014"], 12: ["manylinux2010"], 5: ["manylinux1"]}
    minors = range(int(glibc.split(".")[1]), 4, -1)
    kinds = [kind for minor in minors for kind in (f"manylinux_2_{minor}", *old_names.get(minor, ()))]
    platforms = [f"{kind}_{MACHINE[arch]}" for kind in (*kinds, "linux")]
    name = f"cp{version[0]}{version[1]}"
    return [*tags.cpython_tags(version, [name], platforms), *tags.compatible_tags(version, name, platforms)]


def wheel_tags(python: str, arch: str, glibc: str) -> frozenset[tags.Tag]:
    """Return those tags as a set."""
    return frozenset(ranked_tags(python, arch, glibc))


def fits(file_name: str, usable: frozenset[tags.Tag]) -> bool:
    """Whether a file is a wheel with one of these tags."""
    try:
        return not usable.isdisjoint(parse_wheel_filename(file_name)[3])
    except InvalidWheelFilename:
        return False


def _local(item: Mapping[str, Any], folder: Path) -> Path | None:
    if item.get("url", "").startswith("file:"):
        return Path(url2pathname(urlsplit(item["url"]).path))
    return Path(os.path.normpath(folder / item["path"])) if "path" in item else None


def _with_login(url: str, router: Router | None) -> str:
    """A file has the login of the index on the same host."""
    listed = router.indexes.values() if router else ()
    index = next((each for each in listed if urlsplit(each.plain_url)[:2] == urlsplit(url)[:2]), None)
    if index:
        url = urlsplit(url)._replace(netloc=urlsplit(index.url).netloc).geturl()
    return indexes.with_login(url)


def _content(url: str, router: Router | None) -> Iterator[bytes]:
    bundle = settings.ca_bundle()
    try:
        yield from download.chunks(_with_login(url, router), "", str(bundle) if bundle else None, tasks.pause)
    except download.DownloadError as error:
        raise NotReady(f"cannot download {url} to hash it: {error}.", "Check the network and the login.") from None


def _size(item: Mapping[str, Any], folder: Path, router: Router | None) -> int:
    """Some indexes, such as PyTorch's, state no sizes. Their server is asked then."""
    if "size" in item:
        return int(item["size"])
    if path := _local(item, folder):
        return path.stat().st_size
    if item["url"] not in _sizes:
        try:
            with http.Session() as session:
                response = session.head(_with_login(item["url"], router), timeout=60, allow_redirects=True)
                response.raise_for_status()
                _sizes[item["url"]] = int(response.headers.get("Content-Length", 0))
        except requests.RequestException as error:
            # The size decides a wheel's layer, so the lock must not depend on the network's luck.
            if error.response is None or error.response.status_code in network.TEMPORARY_STATUSES:
                cause = f"the network failed while the size of {item['url']} was asked for ({type(error).__name__})."
                raise network.NetworkFault(cause) from None
            return 0
    return _sizes[item["url"]]


def _hash(item: Mapping[str, Any], folder: Path, router: Router | None) -> str:
    """The index's word, or else that of the file itself."""
    if stated := item.get("hashes", {}).get("sha256"):
        return str(stated)
    checksum, path = hashlib.sha256(), _local(item, folder)
    for chunk in files.chunks(path) if path else _content(item["url"], router):
        tasks.checkpoint()
        checksum.update(chunk)
    return checksum.hexdigest()


def _choice(package: Mapping[str, Any], folder: Path, router: Router | None) -> Choice:
    version = package.get("version", "")
    if vcs := package.get("vcs"):
        origin = {"git": locations.key(vcs["url"]), "commit": vcs["commit-id"], "subdirectory": vcs.get("subdirectory")}
        return Choice(version, (), {key: value for key, value in origin.items() if value}, is_wheel=False)
    if directory := package.get("directory"):
        return Choice("", (), {"folder": str(_local(directory, folder))}, is_wheel=False)
    items = package.get("wheels") or [package.get("archive") or package["sdist"]]
    origin = {}
    if local := next((item for item in items if _local(item, folder)), None):
        items, origin = [local], {"file": str(_local(local, folder))}
    elif "archive" in package:
        origin = {"url": locations.key(items[0]["url"])}
    elif router and (index := router.route(package["name"])) and index.name:
        origin = {"index": index.name}
    names = [urlsplit(item.get("url") or item["path"]).path for item in items]
    hashes = sorted(_hash(item, folder, router) for item in items)
    is_wheel, is_portable = names[0].endswith(".whl"), all(name.endswith("-any.whl") for name in names)
    size = max(_size(item, folder, router) for item in items) if is_wheel else 0
    return Choice(version, hashes, origin, is_wheel, is_portable, size)


def read_pylock(path: Path, router: Router | None) -> dict[str, Choice]:
    """That format lists just one platform's wheels, where pip's lists the hash of every file."""
    packages = tomllib.loads(path.read_text("utf-8")).get("packages", [])
    choices = tasks.each(lambda package: _choice(package, path.parent, router), packages, limit=8)
    return {package["name"]: choice for package, choice in zip(packages, choices, strict=True)}
