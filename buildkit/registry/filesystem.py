"""An image's file system as a container would see it, without the files' contents.

What a layer of the store holds is kept in a note beside it, so after an edit to an app only one layer is unpacked.
The notes also travel in the published records of layers, so a layer that is reused from a registry stays there.
"""

import base64
import csv
import io
import json
import posixpath
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, Union, cast, runtime_checkable

from zlib_ng import zlib_ng

from buildkit.registry import elf, layers
from buildkit.registry.manifests import Content, Descriptor
from buildkit.util import collisions, files

PROJECT_MARK = "ray-buildkit-project.pth"
"""The build puts this file into the layer of every app. It adds the working folder to Python's path."""
# Small files that tell versions; libc, which tells what programs may ask of it; the usual command; what a wheel says of
# itself and its files; and our own mark.
_KEPT = re.compile(
    r"/(ray/_version\.py|patchlevel\.h|libc\.so\.6|libc-2\.\d+\.so|var/lib/dpkg/status|etc/passwd|bin/bash|"
    rf"[^/]+\.dist-info/(WHEEL|RECORD|METADATA)|{re.escape(PROJECT_MARK)})$"
)
_LARGEST_KEPT = 8 << 20
_LARGEST_READ = 128 << 20
# The armour with a body, also inside JSON; code that only mentions the armour has none.
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\[nr])*(?:Proc-Type:|[A-Za-z0-9+/]{40})")
_KEY_FILES = (".pem", ".key", ".crt", ".json", ".yaml", ".yml")
_LARGEST_KEY_FILE = 64 << 10
_MOST_LINKS = 40
_SMALLEST_NOTED = 1 << 20  # a smaller layer is unpacked as quickly
_NOTE_VERSION = 2
"""Raise this when a change here or in elf.py alters what is kept of a layer. Notes of other versions are not used."""
_SHARED_LIBRARY = re.compile(r"\.so(\.[\w.]+)?$")


@dataclass(frozen=True, slots=True)
class Access:
    """Who may do what with a file or folder."""

    mode: int
    uid: int
    gid: int

    def allows(self, bits: int, uid: int, gid: int) -> bool:
        """`bits` are those of one class of user: 4 to read, 1 to run or enter."""
        if uid == 0:
            return not bits & 1 or bool(self.mode & 0o111)
        shift = 6 if uid == self.uid else 3 if gid == self.gid else 0
        return (self.mode >> shift) & bits == bits


class Stamp(NamedTuple):
    """What tells a file from the one that it replaces."""

    size: int = 0
    time: int = 0
    checksum: int = 0
    is_stub: bool = False
    """Whether it is an __init__.py with no code of its own."""


_NO_STAMP = Stamp()


@dataclass(frozen=True, slots=True)
class File:
    """What is kept of a regular file."""

    layer: Descriptor
    name: str
    """Its name in that layer."""
    program: elf.Program | None = None
    data: bytes = b""
    """All of a kept file, but only the paths of RECORD and the headers of METADATA; the first line of a script."""
    access: Access | None = None
    has_private_key: bool = False
    stamp: Stamp = _NO_STAMP


@dataclass(frozen=True, slots=True)
class Link:
    """A symbolic or hard link."""

    target: str
    hard: bool = False


Folder = dict[str, Union["Folder", File, Link]]


@dataclass(frozen=True)
class Alteration:
    """What a layer has done to a link or a folder of a lower one."""

    layer: int
    path: str
    what: str
    new_owner: int | None = None
    """Only for a folder that stays one."""
    was_empty: bool = False


class Changes(list[tuple[str, File | Link | None]]):
    """What a layer holds, in order; None is a folder."""

    def __init__(self) -> None:
        super().__init__()
        self.diff_id = ""
        self.folders: dict[str, Access] = {}

    def add(self, layer: Descriptor, member: tarfile.TarInfo, stream: IO[bytes] | None) -> None:
        """Take in the layer's next member. A regular file's `stream` is read to its end."""
        path = layers.absolute(member.name)
        if member.isdir():
            self.append((path, None))
            self.folders[path] = Access(member.mode, member.uid, member.gid)
        elif member.issym() or member.islnk():
            self.append((path, Link(member.linkname, member.islnk())))
        else:
            self.append((path, _file(layer, path, member, _Summed(stream or io.BytesIO()))))


def holds_private_key(name: str, start: bytes) -> bool:
    """Whether the start of a file holds a private key. In a file that is not meant for keys, only its head counts."""
    start = start if name.endswith(_KEY_FILES) else start[: elf.HEAD_BYTES]
    return b"PRIVATE KEY" in start and bool(_PRIVATE_KEY.search(start))


class _Summed:
    """A stream that keeps a checksum of what was read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.checksum = stream, 0

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self.checksum = zlib_ng.crc32(data, self.checksum)
        return data


def _recorded_paths(record: bytes) -> bytes:
    try:
        return "\n".join(row[0] for row in csv.reader(record.decode(errors="replace").splitlines()) if row).encode()
    except csv.Error:
        return b""


def _file(layer: Descriptor, path: str, member: tarfile.TarInfo, stream: _Summed) -> File:
    head = stream.read(elf.HEAD_BYTES)
    data = head.partition(b"\n")[0] if head.startswith(b"#!") else b""
    if member.size <= _LARGEST_KEPT and _KEPT.search(path):
        data = head + stream.read()
    if path.endswith(".dist-info/RECORD"):
        data = _recorded_paths(data)
    elif path.endswith(".dist-info/METADATA"):
        data = re.split(rb"\r?\n\r?\n", data, maxsplit=1)[0]
    program = elf.program(head) if head.startswith(elf.MAGIC) else None
    if program and not data and _SHARED_LIBRARY.search(path):
        program = replace(program, libraries=elf.needed_libraries(head, cast("IO[bytes]", stream), member.size))
    if path.endswith(_KEY_FILES):  # a key may follow a chain of certificates
        head += stream.read(_LARGEST_KEY_FILE)
    while stream.read(1 << 20):
        pass
    stamp = Stamp(member.size, int(member.mtime), stream.checksum, collisions.is_stub(path, head))
    access = Access(member.mode, member.uid, member.gid)
    return File(layer, path, program, data, access, holds_private_key(path, head), stamp)


def _unpack(content: Content, layer: Descriptor) -> Changes:
    """Stream a layer once."""
    changes = Changes()
    changes.diff_id = layers.walk(content, layer, partial(changes.add, layer))
    return changes


def _access(access: Access) -> list[int]:
    return [access.mode, access.uid, access.gid]


def _row(path: str, node: File | Link | None, changes: Changes) -> list[Any]:
    if node is None:
        return [path, _access(changes.folders[path])]
    if isinstance(node, Link):
        return [path, node.target, node.hard]
    program = node.program and node.program.to_row()
    data = base64.b64encode(node.data).decode()
    return [path, program, data, node.access and _access(node.access), node.has_private_key, node.stamp]


def _changes(note: dict[str, Any], layer: Descriptor) -> Changes:
    changes = Changes()
    changes.diff_id = note["diff_id"]
    for path, *row in note["rows"]:
        if len(row) == 1:
            changes.append((path, None))
            changes.folders[path] = Access(*row[0])
        elif len(row) == 2:
            changes.append((path, Link(*row)))
        else:
            program, data, access, has_key, stamp = row
            found = elf.Program.from_row(program) if program else None
            file = File(layer, path, found, base64.b64decode(data), Access(*access), has_key, Stamp(*stamp))
            changes.append((path, file))
    return changes


def _recall(path: Path, layer: Descriptor) -> Changes | None:
    try:
        note = json.loads(path.read_bytes())
        return _changes(note, layer) if note["reader"] == _NOTE_VERSION else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


@runtime_checkable
class KeepsNotes(Protocol):
    """The local store, as opposed to a registry."""

    def note(self, topic: str, digest: str) -> Path: ...

    def is_referenced(self, blob: Descriptor) -> bool: ...

    def require_intact(self, blob: Descriptor) -> None: ...


def scan(content: Content, layer: Descriptor) -> Changes:
    """Return what a layer holds. One that has a note is still checked against its digest, if it is on this disk."""
    if not isinstance(content, KeepsNotes) or layer.size < _SMALLEST_NOTED:
        return _unpack(content, layer)
    if (changes := _recall(content.note("scanned", layer.digest), layer)) is not None:
        if not content.is_referenced(layer):
            content.require_intact(layer)
        return changes
    changes = _unpack(content, layer)
    keep_note(content, layer, changes)
    return changes


def keep_note(store: KeepsNotes, layer: Descriptor, changes: Changes) -> None:
    """Note what a layer holds, so that `scan` need not unpack it."""
    if layer.size >= _SMALLEST_NOTED:
        rows = [_row(name, node, changes) for name, node in changes]
        note = {"reader": _NOTE_VERSION, "diff_id": changes.diff_id, "rows": rows}
        files.write_atomic(store.note("scanned", layer.digest), json.dumps(note))


def read(content: Content, file: File) -> bytes:
    """A whole file, by streaming its layer again unless it is a kept program. Empty if it is too large to hold."""
    if file.program and file.data:
        return file.data
    found = [b""]

    def visit(member: tarfile.TarInfo, stream: IO[bytes] | None) -> None:
        if stream and member.size <= _LARGEST_READ and layers.absolute(member.name) == file.name:
            found[0] = stream.read()

    layers.walk(content, file.layer, visit)
    return found[0]


class FileSystem:
    """Layers, applied in order."""

    def __init__(self, stack: Sequence[Changes]) -> None:
        self._root: Folder = {}
        self.diff_ids = [changes.diff_id for changes in stack]
        self.folders: dict[str, Access] = {}
        self.replaced: dict[str, list[File]] = {}
        """For a path, the files that were there before a higher layer wrote another."""
        self.alterations: list[Alteration] = []
        self.faults: list[str] = []
        """What would stop a runtime that unpacks these layers."""
        for index, changes in enumerate(stack):
            self._apply(index, changes)
            self.folders |= changes.folders

    def _apply(self, index: int, changes: Changes) -> None:
        # Whiteouts hide what lower layers hold, wherever they stand in their own.
        for path, _ in changes:
            parent, name = posixpath.split(path)
            if name.startswith(".wh.") and isinstance(folder := self.get(parent), dict):
                if name == ".wh..wh..opq":
                    folder.clear()
                folder.pop(name.removeprefix(".wh."), None)
        for path, node in changes:
            parent, name = posixpath.split(path)
            if not name or name.startswith(".wh."):
                continue
            if isinstance(self.get(parent), File):
                self.faults.append(f"{path} lies under a file")
            folder = self._make_folder(parent)
            if isinstance(node, Link) and node.hard:
                linked = self.get(layers.absolute(node.target))
                if not isinstance(linked, File) and not self._is_link(layers.absolute(node.target)):
                    self.faults.append(f"{path} is a hard link to {node.target}, which is no file there")
                node = linked if isinstance(linked, File) else Link(layers.absolute(node.target))
            if (old := folder.get(name)) is not None:
                self._note_replacement(index, path, old, changes.folders[path] if node is None else node)
            if node is not None:
                folder[name] = node
            elif not isinstance(old, dict):
                folder[name] = {}

    def _note_replacement(self, index: int, path: str, old: Folder | File | Link, new: Access | File | Link) -> None:
        """An `Access` stands for a folder."""
        if not isinstance(new, Access):
            if isinstance(old, File):
                self.replaced.setdefault(path, []).append(old)
            elif isinstance(self.get(path), dict) and new != old:
                self.alterations.append(Alteration(index, path, "is no longer the folder that it was"))
        elif not isinstance(old, dict):
            kind = "link" if isinstance(old, Link) else "file"
            self.alterations.append(Alteration(index, path, f"was a {kind}, and is a folder"))
        elif (before := self.folders.get(path, new)) != new:
            states = (f"{each.uid}:{each.gid} with mode {each.mode:o}" for each in (before, new))
            self.alterations.append(Alteration(index, path, f"was {', and is '.join(states)}", new.uid, not old))

    def _is_link(self, path: str) -> bool:
        folder = self.get(posixpath.dirname(path))
        return isinstance(folder, dict) and isinstance(folder.get(posixpath.basename(path)), Link)

    def _make_folder(self, path: str) -> Folder:
        if isinstance(found := self.get(path), dict):
            return found
        folder = self._root
        parts = path.strip("/").split("/")
        for depth, part in enumerate(parts, 1):
            inner = self.get("/".join(parts[:depth]))
            if not isinstance(inner, dict):
                inner = folder[part] = {}
            folder = inner
        return folder

    def get(self, path: str) -> Folder | File | None:
        """What `path` opens, following links inside the image."""
        trail = [self._root]
        parts = path.split("/")[::-1]
        links = 0
        while parts:
            part = parts.pop()
            if part == "..":
                trail = trail[:-1] or trail
            elif part not in ("", "."):
                node = trail[-1].get(part)
                if isinstance(node, dict):
                    trail.append(node)
                elif isinstance(node, Link) and (links := links + 1) <= _MOST_LINKS:
                    trail = trail[:1] if node.target.startswith("/") else trail
                    parts += node.target.split("/")[::-1]
                else:
                    return node if isinstance(node, File) and not parts else None
        return trail[-1]

    def names(self, path: str) -> list[str]:
        folder = self.get(path)
        return list(folder) if isinstance(folder, dict) else []

    def text(self, path: str) -> str:
        file = self.get(path)
        return file.data.decode(errors="replace") if isinstance(file, File) else ""

    def files(self, path: str = "") -> Iterator[tuple[str, File]]:
        pending = [(path, self.get(path))]
        while pending:
            where, node = pending.pop()
            if isinstance(node, File):
                yield where, node
            elif node:
                pending += [(f"{where}/{name}", n) for name, n in node.items() if not isinstance(n, Link)]
