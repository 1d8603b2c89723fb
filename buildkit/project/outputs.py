"""The reports and logs that our own commands leave in the user's folders.

Such a file is left out of an image only while git does not track it and it holds just what we wrote.
"""

import os
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.project import git
from buildkit.util import files

FORMAT = 2


def _hash(path: Path) -> str | None:
    try:
        return files.hash_file(path) if path.is_file() else None
    except OSError:
        return None


def _read(record: Path) -> dict[Path, str]:
    """Return the hash that each file had when we last wrote to it."""
    document = files.read_versioned(record, FORMAT, "")
    if document["format"] != 1:
        return {Path(path): checksum for path, checksum in document["files"].items()}
    # Format 1 has no hashes. A file that is no newer than the record is still as that run left it.
    written = record.stat().st_mtime
    unchanged = [path for path in map(Path, document["paths"]) if path.is_file() and path.stat().st_mtime <= written]
    return {path: files.hash_file(path) for path in unchanged}


def _redirections() -> list[os.stat_result]:
    """Return the files that the shell sends this run's output to."""
    found = []
    for descriptor in (1, 2):
        with suppress(OSError):
            found.append(os.fstat(descriptor))
    return [status for status in found if stat.S_ISREG(status.st_mode)]


class Outputs:
    """The outputs of this run, and those that earlier runs noted in `record`."""

    def __init__(self, record: Path) -> None:
        self.folders: set[Path] = set()
        self.warn: Callable[[str], None] = lambda text: None
        self._record = record
        self._saved: dict[Path, str] = {}
        # At worst, an old report causes one more build.
        with suppress(OSError, BadInput, KeyError, TypeError, AttributeError):
            self._saved = _read(record)
        self._streams = _redirections()
        self._current: set[Path] = set()
        """The files of this run that hold nothing but our output."""
        self._replaced: dict[Path, str | None] = {}
        """The files that this run is going to overwrite, with the hash of what they hold until then."""
        for path in self._saved:
            if (stream := self._stream_to(path)) and (not stream.st_size or self._is_unchanged(path)):
                self._current.add(path)

    @property
    def paths(self) -> set[Path]:
        """Every file that may be an output."""
        return {*self._saved, *self._current, *self._replaced}

    def add(self, paths: Iterable[Path | None]) -> None:
        """Note files that this run appends to."""
        for path in (path.resolve() for path in paths if path):
            if not path.exists() or not path.stat().st_size or self._is_unchanged(path):
                self._current.add(path)

    def add_replaced(self, path: Path) -> None:
        """Note a file that this run overwrites, whatever it holds now."""
        self._replaced[path.resolve()] = _hash(path)

    def add_receipts(self, folder: Path) -> None:
        """Note the receipts that other runs have handed to this one. The caller has found each JSON file to be one."""
        self._current.update(folder.resolve().rglob("*.json"))

    def beside(self, folders: Iterable[Path]) -> "Outputs":
        """Also leave out these folders, which are ours whatever they hold."""
        self.folders = {folder.resolve() for folder in folders}
        return self

    def inodes(self) -> set[int]:
        """Return the inodes of all files for which `holds` can be true. That spares a large project many questions."""
        found = {stream.st_ino for stream in self._streams}
        for path in self.paths:
            with suppress(OSError):
                found.add(path.lstat().st_ino)
        return found

    def _is_unchanged(self, path: Path) -> bool:
        return path in self._saved and self._saved[path] == _hash(path)

    def _stream_to(self, path: Path) -> os.stat_result | None:
        with suppress(OSError):
            status = path.lstat()
            return next((stream for stream in self._streams if os.path.samestat(status, stream)), None)
        return None

    def holds(self, path: Path) -> bool:
        """Whether a resolved path is left out of images."""
        if path in self.folders:
            return True
        stream = self._stream_to(path)
        is_ours = stream or path in self._current or path in self._replaced or self._is_unchanged(path)
        if not is_ours or git.is_tracked(path):
            return False
        if stream and not stream.st_size:
            self._current.add(path)
        elif stream and path not in self._current:
            self.warn(
                f"{path} is left out of the image, because this run's output goes there. It holds other text too, so "
                "later runs will take it. To prevent that, list it in .gitignore, in .dockerignore or under `ignore`."
            )
        return True

    def save(self) -> None:
        """Tell later runs what the outputs hold. Call this after the last line has been printed."""
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        overwritten = {path for path, before in self._replaced.items() if _hash(path) != before}
        known = {path: checksum for path, checksum in self._saved.items() if path.exists()}
        known |= {path: checksum for path in self._current | overwritten if (checksum := _hash(path))}
        if known != self._saved and self._record.parent.is_dir():
            hashes = {str(path): checksum for path, checksum in sorted(known.items())}
            files.write_json(self._record, {"format": FORMAT, "files": hashes})
            self._saved = known
