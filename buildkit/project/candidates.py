"""Find what a folder offers to an image, before .dockerignore, `ignore` and our own files come off.

Paths are plain strings here, because a project can have very many files and `Path` is slow.
"""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from buildkit.project import git
from buildkit.util import tasks

# These differ between two clones of one commit. They are taken only where the matrix names them.
NEVER = frozenset({".git", ".ray-buildkit"})


class Candidate(NamedTuple):
    """A file, link or folder."""

    name: str
    """Its path in the build context."""
    source: str
    """Its path on this machine. No folder on the way to it is a link."""
    status: os.stat_result | None
    """None if git tracks it, and a sparse checkout or an empty submodule leaves it out."""
    tracked: bool = False
    """Whether the repository that lists it tracks it."""
    stray: bool = False
    """Whether it lies in a work tree that does not track it, either itself or through a submodule."""

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return self.status is not None and stat.S_ISLNK(self.status.st_mode)


def _status(path: str) -> os.stat_result | None:
    """Sockets, pipes and devices count as absent, as they do for git."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR) else None


def join(folder: str, name: str) -> str:
    """Join two parts of an entry's name. The context's own folder has the empty name."""
    return f"{folder}/{name}" if folder else name


def walk(folder: Candidate, worth_entering: Callable[[list[Candidate]], list[Candidate]]) -> Iterator[Candidate]:
    """Yield all that is in a folder. `worth_entering` chooses among the folders of each level."""
    level = [folder]
    while level:
        below = []
        for parent in level:
            tasks.checkpoint()
            for name in set(os.listdir(parent.source)) - NEVER:
                source = os.path.join(parent.source, name)
                if status := _status(source):
                    below.append(Candidate(join(parent.name, name), source, status))
        yield from (entry for entry in below if not entry.is_folder)
        level = worth_entering([entry for entry in below if entry.is_folder])
        yield from level


def listed_by_git(folder: Candidate, top: Path, only: str = ".") -> Iterator[Candidate]:
    """Yield the files and links that git lists in a folder, also in submodules and nested repositories."""
    listed = git.listed(Path(folder.source), top, only)
    tracked, sparse = set(listed.tracked), set(listed.sparse)
    usable: dict[str, bool] = {}
    for name in {*tracked, *listed.untracked}:
        tasks.checkpoint()
        parent = name.rpartition("/")[0]
        if parent not in usable:
            # The index can still hold the files of a folder that has since been replaced by a link.
            path = os.path.normpath(os.path.join(folder.source, parent))
            usable[parent] = NEVER.isdisjoint(parent.split("/")) and os.path.realpath(path) == path
        if not usable[parent]:
            continue
        source = f"{folder.source}/{name}"
        stray = folder.stray or (listed.in_work_tree and name not in tracked)
        entry = Candidate(join(folder.name, name), source, _status(source), name in tracked, stray)
        if entry.is_folder:
            yield from _in_repository(entry)
        elif entry.status or name in sparse:
            yield entry


def _in_repository(folder: Candidate) -> Iterator[Candidate]:
    """Git names a folder if it is another repository, or if it has replaced a tracked file."""
    path = Path(folder.source)
    if folder.tracked and not git.is_submodule(path):
        return
    if os.path.exists(path / ".git") or os.listdir(path):
        yield from listed_by_git(folder, path)
    else:
        yield folder._replace(status=None)
