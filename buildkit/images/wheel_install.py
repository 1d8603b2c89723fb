"""Work out the files that uv would install from a wheel, without unpacking it.

pypa's `installer` writes other scripts and another RECORD than uv does, and hides the zip's deflate streams. The plain
Dockerfile installs with uv and must give the same files, so this follows uv, and a test compares the two.
"""

import base64
import configparser
import csv
import hashlib
import io
import lzma
import posixpath
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from email.parser import BytesHeaderParser
from functools import partial
from pathlib import Path
from typing import IO

from packaging.utils import canonicalize_name, canonicalize_version
from zlib_ng import zlib_ng

from buildkit.errors import Failure
from buildkit.lock.entries import Entry
from buildkit.recipes.ray.places import PREFIX
from buildkit.registry.deflate import Deflated, DeflateError
from buildkit.registry.layers import CHUNK

_SMALLEST_REUSED = 256 << 10
"""A smaller file is compressed again, together with its neighbours. This decides digests."""
_UNIX = 3
_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, DeflateError, EOFError, NotImplementedError, UnicodeError)
_SHEBANG = f"#!{PREFIX}/bin/python\n"
_LAUNCHER = """\
# -*- coding: utf-8 -*-
import sys
from {module} import {name}
if __name__ == "__main__":
    if sys.argv[0].endswith("-script.pyw"):
        sys.argv[0] = sys.argv[0][:-11]
    elif sys.argv[0].endswith(".exe"):
        sys.argv[0] = sys.argv[0][:-4]
    sys.exit({function}())
"""
_ENTRY_POINT = re.compile(r"(?P<module>[\w.-]+)\s*:\s*(?P<function>(?P<name>[\w-]+)[\w.-]*)\s*(\[.*\])?")
_INTERPRETER = re.compile(r"bin/(python(w|3|3\.\d+t?)?|pypy[23]?|graalpy)(\.py|\.exe)?", re.I)


@dataclass(frozen=True)
class InstalledFile:
    """One file of an installed wheel."""

    size: int
    content: Callable[[], Iterator[bytes]]
    is_executable: bool = False
    deflated: Deflated | None = None
    """The wheel's own stream of a large file. `content` reads through it."""

    @classmethod
    def of(cls, data: bytes, *, is_executable: bool = False) -> "InstalledFile":
        return cls(len(data), lambda: iter([data]), is_executable)


def _is_plain(path: str) -> bool:
    """Whether a path stays in its folder, and has only this spelling."""
    return not ({"", ".", ".."} & set(path.split("/")) or re.search(r"[\x00-\x1f]", path))


def _record_columns(data: bytes) -> list[str]:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return [f"sha256={digest}", str(len(data))]


class InstalledWheel:
    """The files and folders of a wheel by their paths under Python's prefix. Making one refuses a faulty wheel."""

    def __init__(self, file: IO[bytes], entry: Entry, python: str) -> None:
        self.files: dict[str, InstalledFile] = {}
        self.folders: set[str] = set()
        """Those that the wheel names. They may be empty."""
        self._file, self._entry = file, entry
        self._archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
        self._python = "python" + ".".join(python.split(".")[:2])
        self._site = f"lib/{self._python}/site-packages"
        self._members, folders = self._listed()
        self._info = self._dist_info()
        self._data = self._info.removesuffix(".dist-info") + ".data/"
        self._record = self._own_record()
        self._install(folders)

    def _listed(self) -> tuple[dict[str, zipfile.ZipInfo], list[str]]:
        members, folders = {}, []
        for member in self._archive.infolist():
            name = member.orig_filename.removeprefix("./")
            if name and not _is_plain(name.removesuffix("/")):
                raise _refusal(self._entry, f"has the path {name!r}, which does not lie plainly inside its folder")
            if name in members:
                raise _refusal(self._entry, f"has {name} twice")
            if member.flag_bits & 1:
                raise _refusal(self._entry, f"has encrypted {name}")
            if name.endswith("/"):
                folders.append(name)
            elif name:
                members[name] = member
        return members, folders

    def _read(self, name: str) -> bytes:
        if name not in self._members:
            raise _refusal(self._entry, f"has no {name}")
        return self._archive.read(self._members[name])

    def _dist_info(self) -> str:
        found = {top for name in self._members if (top := name.partition("/")[0]).endswith(".dist-info")}
        if len(found) != 1:
            raise _refusal(self._entry, f"has {len(found)} .dist-info folders, where it needs one")
        info = found.pop()
        form, said = (BytesHeaderParser().parsebytes(self._read(f"{info}/{name}")) for name in ("WHEEL", "METADATA"))
        if not re.match(r"1\.|0\.1", str(form["Wheel-Version"])):
            raise _refusal(self._entry, f"has the unknown Wheel-Version {form['Wheel-Version']}")
        name, version = str(said["Name"]).strip(), str(said["Version"]).strip()
        locked = map(canonicalize_version, (self._entry.version, self._entry.version.partition("+")[0]))
        if canonicalize_name(name) != self._entry.name or canonicalize_version(version) not in locked:
            raise _refusal(self._entry, f"says that it is {name} {version}")
        return info

    def _own_record(self) -> dict[str, list[str]]:
        """Return the hash and size of each member, as RECORD states them. uv mends a RECORD that is not true."""
        stated: dict[str, list[str]] = {}
        for row in filter(None, csv.reader(io.StringIO(self._read(f"{self._info}/RECORD").decode(), newline=""))):
            stated.setdefault(posixpath.normpath(row[0].lstrip("/")), [*row[1:], "", ""][:2])
        unlisted = {f"{self._info}/RECORD.{kind}" for kind in ("jws", "p7s")} - stated.keys()
        members = ((name, member) for name, member in self._members.items() if name not in unlisted)
        return {name: stated.get(name, ["", str(member.file_size)]) for name, member in members}

    def _launchers(self) -> dict[str, bytes]:
        parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False, allow_no_value=True)
        parser.optionxform = str  # type: ignore[method-assign, assignment]
        if (listing := f"{self._info}/entry_points.txt") in self._members:
            parser.read_string("\n".join(map(str.strip, self._read(listing).decode().splitlines())))
        launchers = {}
        for section in filter(parser.has_section, ("console_scripts", "gui_scripts")):
            for name, target in parser.items(section):
                if not (_is_plain(name) and (parts := _ENTRY_POINT.fullmatch(target or ""))):
                    raise _refusal(self._entry, f"has the invalid entry point {name!r}")
                launchers[name] = (_SHEBANG + _LAUNCHER.format_map(parts.groupdict())).encode()
        return launchers

    def _destination(self, name: str) -> str:
        if not name.startswith(self._data):
            return f"{self._site}/{name}"
        kind, _, path = name.removeprefix(self._data).partition("/")
        headers = f"include/site/{self._python}/{self._entry.name}"
        places = {"purelib": self._site, "platlib": self._site, "scripts": "bin", "headers": headers, "data": ""}
        if kind not in places or (kind == "scripts" and "/" in path):
            raise _refusal(self._entry, f"has {name}, for which there is no place")
        return posixpath.join(places[kind], path)

    def _install(self, folders: list[str]) -> None:
        rows, launchers = [], self._launchers()
        for name, text in launchers.items():
            self.files[f"bin/{name}"] = InstalledFile.of(text, is_executable=True)
            rows.append([f"../../../bin/{name}", *_record_columns(text)])
        moved: set[str] = set()
        # What comes from .data replaces another file at its path. Between two from there, chance would decide.
        for name, member in sorted(self._members.items(), key=lambda each: each[0].startswith(self._data)):
            path, file, columns = self._destination(name), self._file_of(member), self._record.get(name)
            if name.startswith(f"{self._data}scripts/"):
                if re.sub(r"(\.exe|-script\.py|\.pya)$", "", path.removeprefix("bin/")) in launchers:
                    rows.append([name, *(columns or ())])
                    continue
                file, columns = self._script(member, file, columns)
            if path in moved:
                raise _refusal(self._entry, f"would write {PREFIX}/{path} twice")
            if name.startswith(self._data):
                moved.add(path)
            self.files[path] = file
            if columns:
                rows.append([posixpath.relpath(f"/{path}", f"/{self._site}"), *columns])
        record = io.StringIO()
        csv.writer(record, lineterminator="\n").writerows(sorted(rows))
        self.files[f"{self._site}/{self._info}/RECORD"] = InstalledFile.of(record.getvalue().encode())
        named = (self._destination(name) for name in folders if name not in (self._data, f"{self._data}scripts/"))
        self.folders = {path.removesuffix("/") for path in named} - {""}
        self._refuse_conflicts()

    def _script(
        self, member: zipfile.ZipInfo, file: InstalledFile, columns: list[str] | None
    ) -> tuple[InstalledFile, list[str] | None]:
        with self._archive.open(member) as stream:
            if stream.read(len(b"#!python")) != b"#!python":
                return replace(file, is_executable=True), columns
            text = _SHEBANG.encode() + re.sub(rb"\A[^\r\n]*\r?\n?", b"", stream.read())
        return InstalledFile.of(text, is_executable=True), _record_columns(text)

    def _refuse_conflicts(self) -> None:
        for folder in self.folders | set(map(posixpath.dirname, self.files)):
            while folder:
                if folder in self.files:
                    raise _refusal(self._entry, f"has {PREFIX}/{folder} both as a file and as a folder")
                folder = posixpath.dirname(folder)
        for path in filter(_INTERPRETER.fullmatch, self.files):
            raise _refusal(self._entry, f"would replace the interpreter with its {path}")

    def _file_of(self, member: zipfile.ZipInfo) -> InstalledFile:
        is_executable = member.create_system == _UNIX and bool(member.external_attr >> 16 & 0o111)
        is_reused = member.compress_type == zipfile.ZIP_DEFLATED and member.file_size >= _SMALLEST_REUSED
        deflated = Deflated(partial(self._compressed, member)) if is_reused else None
        return InstalledFile(member.file_size, partial(self._content, member, deflated), is_executable, deflated)

    def _compressed(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        self._file.seek(member.header_offset)
        header = self._file.read(_LOCAL_HEADER.size)
        start = member.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
        for done in range(0, member.compress_size, CHUNK):
            self._file.seek(start + done)
            yield self._file.read(min(CHUNK, member.compress_size - done))

    def _content(self, member: zipfile.ZipInfo, deflated: Deflated | None) -> Iterator[bytes]:
        size = checksum = 0
        with self._archive.open(member) as stream:  # this compares the member's own header with the zip's directory
            for chunk in deflated.plain() if deflated else iter(partial(stream.read, CHUNK), b""):
                size, checksum = size + len(chunk), zlib_ng.crc32(chunk, checksum)
                if size > member.file_size:
                    break
                yield chunk
        if (size, checksum) != (member.file_size, member.CRC):
            raise zipfile.BadZipFile(f"{member.filename} has another size or checksum than is stated")


def _refusal(entry: Entry, problem: str) -> Failure:
    remedy = f"Report that to its publisher, and lock another version of {entry.name}."
    return Failure(f"the wheel of {entry.name} {entry.version} {problem}.", remedy)


@contextmanager
def installed(path: Path, entry: Entry, python: str) -> Iterator[InstalledWheel]:
    """Open a wheel. Damage that shows only when the block reads its files is reported in the same way."""
    with path.open("rb") as file:
        try:
            yield InstalledWheel(file, entry, python)
        except (*_DAMAGE, csv.Error, configparser.Error) as error:
            raise _refusal(entry, f"is damaged ({str(error) or 'a file cannot be inflated'})") from None
