"""Unpack a zip or tar archive, and refuse one with a path or a link that leaves its folder.

`lock` judges the archive, and the build step judges it again and extracts it. That step gets a copy of this file, so it
uses only the standard library of Python 3.9. tarfile's own filter is applied too, but Debian 12's Python lacks it.
"""

from __future__ import annotations

import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

MOST_MEMBERS = 1_000_000
_LONGEST_LINK = 4096
_ROOT = PurePosixPath()
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)
_KINDS = {stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFREG: "file", 0: "file"}


class ArchiveError(Exception):
    """Its text continues the words "the archive"."""


@dataclass(frozen=True)
class Member:
    """One entry of an archive."""

    path: PurePosixPath
    kind: str
    """file, folder, link, hard link or special."""
    size: int
    target: PurePosixPath
    """Where a link leads: from its own folder, or for a hard link from the top."""
    info: Any


def _of_tar(archive: tarfile.TarFile) -> Iterator[Member]:
    for info in archive:
        kinds = {"file": info.isfile(), "folder": info.isdir(), "link": info.issym(), "hard link": info.islnk()}
        kind = next((name for name, is_it in kinds.items() if is_it), "special")
        yield Member(PurePosixPath(info.name), kind, info.size, PurePosixPath(info.linkname), info)
    # tarfile takes a damaged header for the end. Reading on also makes gzip compare its checksum.
    assert archive.fileobj
    archive.fileobj.seek(archive.offset)
    while rest := archive.fileobj.read(1 << 20):
        if any(rest):
            raise ArchiveError("is damaged (it goes on after its last readable entry)")


def _of_zip(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        name = info.filename.replace("\\", "/")  # as Windows PowerShell writes them
        kind = "folder" if name.endswith("/") else _KINDS.get(stat.S_IFMT(info.external_attr >> 16), "special")
        if info.flag_bits & 1:
            raise ArchiveError("is encrypted")
        with archive.open(info) as stream:
            target = stream.read(_LONGEST_LINK).decode() if kind == "link" else ""
        yield Member(PurePosixPath(name), kind, info.file_size, PurePosixPath(target), info)


def _leaves(link: Member) -> bool:
    """Nothing lies under a link, so the leading '..' are counted truly. A later one may follow another link."""
    parts = link.target.parts
    ups = len(list(takewhile("..".__eq__, parts)))
    return link.target.is_absolute() or ups >= len(link.path.parts) or ".." in parts[ups:]


def _judge(members: Sequence[Member]) -> None:
    kinds = {_ROOT: "folder"}
    for member in members:
        path = member.path
        if member.kind == "special":
            raise ArchiveError(f"holds {str(path)!r}, which is a device or a pipe")
        if any(part.startswith(".wh.") for part in path.parts):
            raise ArchiveError(f"holds {str(path)!r}, and in an image such a name deletes another file")
        if member.kind == "link" and _leaves(member):
            raise ArchiveError(f"holds the link {str(path)!r}, which may leave its folder for {str(member.target)!r}")
        if member.kind == "hard link" and kinds.get(member.target) != "file":
            raise ArchiveError(f"holds the link {str(path)!r} to {str(member.target)!r}, which is none of its files")
        for folder in (*path.parents, *([path] if member.kind == "folder" else [])):
            if kinds.setdefault(folder, "folder") != "folder":
                raise ArchiveError(f"uses {str(folder)!r} as a folder, although that is a {kinds[folder]}")
        if member.kind != "folder" and path in kinds:
            raise ArchiveError(f"holds {str(path)!r} twice")
        kinds[path] = member.kind
    if "file" not in kinds.values():
        raise ArchiveError("holds no file")


def _placed(listed: Iterator[Member], name: str) -> list[Member]:
    """If all lies in one folder of that name, its content is what is unpacked."""
    members: list[Member] = []
    for member in listed:
        if member.path.is_absolute() or ".." in member.path.parts:
            raise ArchiveError(f"holds the path {str(member.path)!r}, which leaves its folder")
        if len(members) == MOST_MEMBERS:
            raise ArchiveError(f"holds more than {MOST_MEMBERS:,} entries")
        # macOS adds each file's attributes as __MACOSX/._NAME to a zip, and as ._NAME to a tar.
        if not (member.path.parts[:1] == ("__MACOSX",) or member.path.name.startswith("._")):
            members.append(member)
    folders = (each.path if each.kind == "folder" else each.path.parent for each in members if each.path != _ROOT)
    is_wrapped = all(folder.is_relative_to(name) for folder in folders)

    def inside(path: PurePosixPath) -> PurePosixPath:
        return path.relative_to(name) if is_wrapped and path.is_relative_to(name) else path

    return [
        replace(each, path=inside(each.path), target=inside(each.target) if each.kind == "hard link" else each.target)
        for each in members
    ]


@contextmanager
def _opened(file: Path, name: str) -> Iterator[tuple[tarfile.TarFile | zipfile.ZipFile, list[Member]]]:
    try:
        is_tar = tarfile.is_tarfile(file)  # first, because a tar that ends with a zip also reads as that zip
        if not (is_tar or zipfile.is_zipfile(file)):
            raise ArchiveError("is neither a whole zip file nor a tar file that is plain or has gzip, bzip2 or xz")
        with tarfile.open(file) if is_tar else zipfile.ZipFile(file) as archive:
            members = _placed(_of_tar(archive) if isinstance(archive, tarfile.TarFile) else _of_zip(archive), name)
            _judge(members)
            yield archive, members
    except (*_DAMAGE, UnicodeError) as error:
        raise ArchiveError(f"is damaged ({error})") from None
    except NotImplementedError as error:
        raise ArchiveError(f"cannot be read by Python ({error})") from None


def unpacked_size(file: Path, name: str) -> int:
    """Return the bytes of its files, for a folder that is called `name`. Raises ArchiveError."""
    with _opened(file, name) as (archive, members):
        if isinstance(archive, zipfile.ZipFile) and (damaged := archive.testzip()):
            raise ArchiveError(f"is damaged ({damaged!r} has a wrong checksum)")
        sizes = {member.path: member.size for member in members}
        return sum(sizes[each.target if each.kind == "hard link" else each.path] for each in members)


def extract(file: Path, folder: Path) -> None:
    """Unpack into a new folder. Raises ArchiveError."""
    with _opened(file, folder.name) as (archive, members):
        for member in members:
            path = folder / member.path
            (path if member.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
            if member.kind == "link":
                path.symlink_to(member.target)
            elif member.kind == "hard link":
                shutil.copy(folder / member.target, path)
            elif member.kind == "file" and isinstance(archive, tarfile.TarFile):
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                member.info.name = str(member.path)
                archive.extract(member.info, folder)
            elif member.kind == "file":
                member.info.filename = str(member.path)
                archive.extract(member.info, folder)
                path.chmod(0o755 if member.info.external_attr >> 16 & 0o100 else 0o644)
