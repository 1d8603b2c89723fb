"""Hash a context's files where they lie. Copy them only for a build, and prove that the copy is what was hashed."""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput, Failure, first_few
from buildkit.project.candidates import Entry
from buildkit.project.context import Context
from buildkit.project.outputs import Outputs
from buildkit.project.selection import LEAVE_OUT, Selection, Surroundings
from buildkit.util import tasks

Tree = dict[str, Any]
"""By name: a Tree for a folder, [hash, is_executable] for a file, or ["link", target], as in `files.hash_tree`."""

_LARGE_BYTES = 16 << 20
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\s")
_LFS_POINTER_BYTES = 1024


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)


def put(path: Path, content: Iterator[bytes], *, executable: bool = False) -> None:
    """Write a file whose mode depends on nobody's umask.

    It keeps the time of now, because BuildKit takes a file with a size and time that it has seen for unchanged.
    """
    _make_folder(path.parent)
    with path.open("wb") as out:
        out.writelines(content)
    path.chmod(0o755 if executable else 0o644)


def _read(source: str, checksum: "hashlib._Hash") -> Iterator[bytes]:
    """Yield a file's content, and add it to the checksum."""
    try:
        with open(source, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                tasks.checkpoint()
                checksum.update(chunk)
                yield chunk
    except FileNotFoundError:
        raise _changed(source) from None
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}.", LEAVE_OUT) from None


def _changed(source: str) -> Failure:
    return Failure(
        f"{source} changed during this run, so the image would not be what its fingerprint says.",
        "Run the command again. If a program keeps writing to that file, list it under `ignore` or in .dockerignore.",
    )


class Snapshot:
    """The content of a context at one moment. `texts` are generated files, which go before those of the selection."""

    def __init__(self, selection: Selection | None, texts: Mapping[str, str] | None = None) -> None:
        self.tree: Tree = {}
        self._texts = dict(texts or {})
        self._entries = dict(selection.entries) if selection else {}
        self._folders: dict[str, Tree] = {"": self.tree}
        self._pointers: list[str] = []
        for name, text in self._texts.items():
            self._entries.pop(name, None)
            self._set(name, [hashlib.sha256(text.encode()).hexdigest(), False])
        # Threads speed up large files. For small ones they would only wait for each other.
        small: list[Entry] = []
        groups = [small]
        for entry in self._entries.values():
            if entry.is_folder:
                self._folder(entry.name)
            elif entry.status and entry.status.st_size >= _LARGE_BYTES:
                groups.append([entry])
            else:
                small.append(entry)
        for described in tasks.each(self._describe, groups, limit=4):
            for name, description in described.items():
                self._set(name, description)
        if selection and self._pointers:
            self._report_pointers(selection)

    def _folder(self, name: str) -> Tree:
        if name not in self._folders:
            self._folders[name] = {}
            self._set(name, self._folders[name])
        return self._folders[name]

    def _set(self, name: str, description: object) -> None:
        parent, _, last = name.rpartition("/")
        self._folder(parent)[last] = description

    def _describe(self, entries: list[Entry]) -> dict[str, list[object]]:
        described: dict[str, list[object]] = {}
        for entry in entries:
            if entry.is_link:
                described[entry.name] = ["link", os.readlink(entry.source)]
            elif entry.status:
                checksum = hashlib.sha256()
                for chunk in _read(entry.source, checksum):
                    if entry.status.st_size < _LFS_POINTER_BYTES and _LFS_POINTER.match(chunk):
                        self._pointers.append(entry.name)
                described[entry.name] = [checksum.hexdigest(), bool(entry.status.st_mode & 0o100)]
        return described

    def _report_pointers(self, selection: Selection) -> None:
        cause = f"In {selection.root}, a Git LFS pointer stands in place of {first_few(sorted(self._pointers))}."
        if not selection.is_fetched:
            remedy = "Run `git lfs install` and `git lfs pull`. On GitHub, give actions/checkout `lfs: true`."
            raise BadInput(cause, f"{remedy} {LEAVE_OUT}")
        selection.warn(f"{cause} If the image needs that file, clone the repository yourself and name the folder.")

    def copy_to(self, destination: Path) -> None:
        """Write the files. One that is no longer what was hashed is an error."""
        for name in self._folders:
            _make_folder(destination / name)
        for name, text in self._texts.items():
            put(destination / name, iter([text.encode()]))
        for name, entry in self._entries.items():
            if entry.is_folder:
                continue
            parent, _, last = name.rpartition("/")
            described = self._folders[parent][last]
            if entry.is_link:
                (destination / name).symlink_to(described[1])
                continue
            checksum = hashlib.sha256()
            put(destination / name, _read(entry.source, checksum), executable=described[1])
            if checksum.hexdigest() != described[0]:
                raise _changed(entry.source)


class Copies(Mapping[str, Path]):
    """The copies of snapshots by name. Each is made when it is first asked for, and serves all architectures."""

    def __init__(self, snapshots: Mapping[str, Snapshot], new_folder: Callable[[], Path]) -> None:
        self._snapshots = snapshots
        self._new_folder = new_folder
        self._made: dict[str, Path] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Path:
        snapshot = self._snapshots[name]
        with self._lock:
            if name not in self._made or not self._made[name].is_dir():  # the next run clears the scratch folders
                destination = self._new_folder() / name
                snapshot.copy_to(destination)
                self._made[name] = destination
            return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._snapshots

    def __iter__(self) -> Iterator[str]:
        return iter(self._snapshots)

    def __len__(self) -> int:
        return len(self._snapshots)


def take(context: Context, destination: Path, outputs: Outputs) -> None:
    """Copy one context's files to `destination`, with no regard to a project's matrix and deploy files."""
    Snapshot(Selection(context, Surroundings(outputs))).copy_to(destination)
