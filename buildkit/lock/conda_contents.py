"""What conda packages hold, which their channel's index does not say. Only the needed parts of each are downloaded."""

import asyncio
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name
from rattler import Client
from rattler.package_streaming import PackageArchive, download_to_path, extract

from buildkit.errors import NotReady
from buildkit.lock.conda_list import CondaPackage
from buildkit.util import files, network, tasks, versions
from buildkit.util.conda_programs import cache_folder

_METADATA = re.compile(r"(lib/python[^/]+/)?site-packages/[^/]+\.(dist-info/METADATA|egg-info(/PKG-INFO)?)")
_ACTIVATION = re.compile(r"etc/conda/(activate\.d/[^/]+\.sh|env_vars\.d/[^/]+)")
_PREFIX = "@CONDA_PREFIX@"
_CACHE = "supplied-by-conda"


@dataclass(frozen=True)
class PythonPackage:
    """A Python package inside a conda package."""

    version: str
    extras: Sequence[str]
    """The lines of its metadata that say what its extras are, and what they require."""


@dataclass(frozen=True)
class PackageContents:
    """What the lock needs to know of one package."""

    paths: Mapping[str, str]
    """The hash of each file. It is empty for a folder, and in very old packages."""
    texts: Mapping[str, str]
    """The files for activation, and the headers of each Python package."""

    def activation(self, prefix: Path) -> dict[str, str]:
        """Its files for activation, as they would be under this prefix."""
        own = {path: text for path, text in self.texts.items() if _ACTIVATION.fullmatch(path)}
        return {path: text.replace(_PREFIX, str(prefix)) for path, text in own.items()}

    def python_packages(self, own_version: str) -> dict[str, PythonPackage]:
        """Some builds lose their version and call themselves 0.0.0. Those get that of the conda package."""
        found = {}
        for headers in (
            HeaderParser().parsestr(text) for path, text in self.texts.items() if _METADATA.fullmatch(path)
        ):
            stated = (versions.parse(each) for each in (str(headers["Version"]), own_version))
            version = next((str(each) for each in stated if each and any(each.release)), "0")
            lines = (f"{key}: {' '.join(str(value).split())}" for key, value in headers.items())
            extras = [line for line in lines if re.match(r"Provides-Extra:|Requires-Dist:.*;.*\bextra\b", line)]
            if headers["Name"]:
                found[str(canonicalize_name(headers["Name"]))] = PythonPackage(version, extras)
        return found


async def _described(read_files: Callable[[list[str]], Awaitable[Mapping[str, bytes | None]]]) -> PackageContents:
    info = await read_files(["info/paths.json", "info/files"])
    if listed := info["info/paths.json"]:
        entries = json.loads(listed)["paths"]
    else:
        entries = [{"_path": line} for line in (info["info/files"] or b"").decode().splitlines()]
    plain = (each for each in entries if each.get("path_type", "hardlink") == "hardlink")
    wanted = {
        each["_path"]: each.get("prefix_placeholder", _PREFIX)
        for each in plain
        if _METADATA.fullmatch(each["_path"]) or _ACTIVATION.fullmatch(each["_path"])
    }
    texts = {}
    for path, data in (await read_files(list(wanted)) if wanted else {}).items():
        text = (data or b"").decode(errors="replace").replace(wanted[path], _PREFIX)
        texts[path] = re.split(r"\r?\n\r?\n", text, maxsplit=1)[0] if _METADATA.fullmatch(path) else text
    hashes = {each["_path"]: each.get("sha256", "") for each in entries if each.get("path_type") != "directory"}
    return PackageContents(hashes, texts)


async def _download(url: str, sha256: str) -> PackageContents:
    """rattler cannot read some valid archives in parts, though it can unpack them whole."""
    with suppress(OSError):
        return await _described((await PackageArchive.from_url(Client(), url)).read_files)
    with tempfile.TemporaryDirectory() as scratch:
        archive, folder = Path(scratch, url.rpartition("/")[2]), Path(scratch, "unpacked")
        await download_to_path(Client(), url, archive)
        if files.hash_file(archive) != sha256:
            raise OSError("it has another hash than the one that was locked")
        extract(archive, folder)

        async def read_files(paths: list[str]) -> dict[str, bytes | None]:
            return {path: (folder / path).read_bytes() if (folder / path).is_file() else None for path in paths}

        return await _described(read_files)


def _contents(channel: str, package: CondaPackage) -> PackageContents:
    def once() -> PackageContents:
        try:
            return tasks.abandonable(lambda: asyncio.run(_download(channel + package.path, package.sha256)))
        except Exception as error:  # rattler exports no class for these
            kind = network.NetworkFault if network.is_fault(str(error)) else NotReady
            remedy = "Check the network, and that the channel or its mirror under indexes.conda has this file."
            raise kind(f"cannot read the conda package {package.path}: {error}", remedy) from None

    kept = cache_folder() / _CACHE / f"{files.hash_value([package.path, package.sha256])}.json"
    if kept.is_file():
        return PackageContents(**json.loads(kept.read_bytes()))
    found = network.retrying(once)
    files.write_atomic(kept, json.dumps(asdict(found)))
    return found


def read(channel: str, packages: Iterable[CondaPackage]) -> dict[str, PackageContents]:
    """Return the contents of each package by its path. `channel` is a URL that ends with a slash."""
    distinct = {package.path: package for package in packages}
    return dict(zip(distinct, tasks.each(lambda each: _contents(channel, each), distinct.values(), 8), strict=True))


def stand_in(name: str, package: PythonPackage) -> Path:
    """Return a wheel with no files, which shows a resolver that conda supplies this version.

    It requires only what its extras do, since conda has installed the rest.
    """
    stem = f"{name.replace('-', '_')}-{package.version}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {package.version}", *package.extras]
    path = cache_folder() / _CACHE / files.hash_value(headers)[:16] / f"{stem}-py3-none-any.whl"
    if not path.is_file():
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(headers) + "\n")
        files.write_atomic(path, buffer.getvalue())
    return path
