"""The files that our own commands read and write for the user. A snapshot leaves them out, wherever they lie."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.util import files

FORMAT = 1


class Outputs:
    """This run's, and those that earlier runs noted in `record`."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self.paths: set[Path] = set()
        with suppress(OSError, BadInput, KeyError, TypeError):  # at worst, an old report causes one more build
            self.paths = set(map(Path, files.read_versioned(record, FORMAT, "")["paths"]))
        self._saved = set(self.paths)
        self._folders: set[Path] = set()
        self._streams = []
        for descriptor in (1, 2):
            with suppress(OSError):
                self._streams.append(os.fstat(descriptor))

    def add(self, paths: Iterable[Path | None]) -> None:
        self.paths |= {path.resolve() for path in paths if path}

    def beside(self, folders: Iterable[Path]) -> "Outputs":
        """Also leave out these folders, which need no note."""
        self._folders = {folder.resolve() for folder in folders}
        return self

    def lie_in(self, folder: Path) -> bool:
        """Whether one of them is below a resolved folder, which may then exist for its sake alone."""
        return any(folder in path.parents for path in (*self.paths, *self._folders))

    def holds(self, path: Path) -> bool:
        """Whether a resolved path is one of them, or is where the shell sends this run's output."""
        if path not in self.paths and any(os.path.samestat(path.lstat(), stream) for stream in self._streams):
            self.paths.add(path)
        return path in self.paths or path in self._folders

    def save(self) -> None:
        """Let later runs know of those that exist."""
        existing = {path for path in self.paths if path.exists()}
        if existing != self._saved and self._record.parent.is_dir():
            files.write_json(self._record, {"format": FORMAT, "paths": sorted(map(str, existing))})
            self._saved = existing
