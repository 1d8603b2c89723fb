"""Hash a context's files where they lie. Copy them only for a build, and prove that the copy is what was hashed."""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput, Failure, first_few
from buildkit.project import credentials
from buildkit.project.candidates import Candidate
from buildkit.project.selection import LEAVE_OUT, Selection
from buildkit.registry.filesystem import holds_private_key
from buildkit.util import redact, tasks

Tree = dict[str, Any]
"""By name: a Tree for a folder, [hash, is_executable] for a file, or ["link", target]."""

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
        self._private_keys: set[str] = set()
        self._searched_for: set[str] = set()
        self._own = [entry for entry in selection.own_files() if entry.name not in self._texts] if selection else []
        self.python_project = selection.python_project if selection else None
        self.named = selection.named if selection else set()
        """The sources of the files that the matrix names one by one."""
        for name, text in self._texts.items():
            self._entries.pop(name, None)
            self._set(name, [hashlib.sha256(text.encode()).hexdigest(), False])
        # Threads speed up large files. For small ones they would only wait for each other.
        small: list[Candidate] = []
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
            raise self._pointer_error(selection)

    def _folder(self, name: str) -> Tree:
        if name not in self._folders:
            self._folders[name] = {}
            self._set(name, self._folders[name])
        return self._folders[name]

    def _set(self, name: str, description: object) -> None:
        parent, _, last = name.rpartition("/")
        self._folder(parent)[last] = description

    def _describe(self, entries: list[Candidate]) -> dict[str, list[object]]:
        described: dict[str, list[object]] = {}
        for entry in entries:
            if entry.is_link:
                described[entry.name] = ["link", os.readlink(entry.source)]
            elif entry.status:
                checksum = hashlib.sha256()
                for number, chunk in enumerate(_read(entry.source, checksum)):
                    if entry.status.st_size < _LFS_POINTER_BYTES and _LFS_POINTER.match(chunk):
                        self._pointers.append(entry.name)
                    if number == 0 and holds_private_key(entry.name, chunk):
                        self._private_keys.add(entry.name)
                described[entry.name] = [checksum.hexdigest(), bool(entry.status.st_mode & 0o100)]
        return described

    def _pointer_error(self, selection: Selection) -> BadInput:
        cause = f"In {selection.root}, a Git LFS pointer stands in place of {first_few(sorted(self._pointers))}."
        if selection.is_fetched:
            remedy = "That is a git source. Clone it yourself with Git LFS, and name the folder in place of its URL."
        else:
            remedy = "Run `git lfs install` and `git lfs pull`. On GitHub, give actions/checkout `lfs: true`."
            remedy += f" {LEAVE_OUT}"
        return BadInput(cause, remedy)

    def _content(self, entry: Candidate) -> Iterator[bytes]:
        """Yield a file's content again. If it is no longer what was hashed, that is an error at the end."""
        checksum = hashlib.sha256()
        yield from _read(entry.source, checksum)
        if checksum.hexdigest() != self._description(entry)[0]:
            raise _changed(entry.source)

    def _description(self, entry: Candidate) -> Any:
        parent, _, last = entry.name.rpartition("/")
        return self._folders[parent][last]

    @property
    def has_own_files(self) -> bool:
        return bool(self._own)

    def stray_files(self) -> set[str]:
        """Return the sources of the user's files that lie in a git work tree and are not tracked."""
        return {entry.source for entry in self._own if entry.stray}

    @cached_property
    def credential_files(self) -> set[str]:
        """The sources of the user's files that hold credentials."""
        return {
            entry.source
            for entry in self._own
            if entry.name in self._private_keys
            or (not entry.is_link and credentials.kind_of(entry.name, partial(self._content, entry)))
        }

    def files_with_a_password(self) -> list[str]:
        """Return the sources of the user's files that hold a password that this run has read."""
        passwords = redact.passwords() - self._searched_for
        files = [entry for entry in self._own if not entry.is_link] if passwords else []
        search = credentials.PasswordSearch(passwords)
        found = [entry.source for entry in files if search.finds_one_in(self._content(entry))]
        if not found:
            self._searched_for |= passwords
        return found

    def copy_to(self, destination: Path) -> None:
        """Write the files. One that is no longer what was hashed is an error."""
        for name in self._folders:
            _make_folder(destination / name)
        for name, text in self._texts.items():
            put(destination / name, iter([text.encode()]))
        for name, entry in self._entries.items():
            if entry.is_link:
                (destination / name).symlink_to(self._description(entry)[1])
            elif not entry.is_folder:
                put(destination / name, self._content(entry), executable=self._description(entry)[1])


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
