"""Recognise a lock that a merge has damaged, and say how to get it back with its patches and its revision."""

import re
import shlex
from pathlib import Path

from buildkit.errors import BadInput

_CONFLICT = re.compile(rb"^<{7} .*^>{7} ", re.M | re.S)


def remedy(folder: Path) -> str:
    """The files of a lock belong together, so they must all come from one commit."""
    return (
        f"Take the whole folder from the branch that has the latest patch, with `git checkout BRANCH -- "
        f"{shlex.quote(str(folder))}`. Then run `ray-buildkit lock`, which keeps those versions and that revision. "
        "Do not delete the lock: a new one loses both."
    )


def refuse_conflicts(folder: Path) -> None:
    """Refuse a lock that has git's conflict markers in lock.json or in one of its lists."""
    for path in (folder / "lock.json", *sorted(folder.glob("*.txt"))):
        if path.is_file() and _CONFLICT.search(path.read_bytes()):
            raise BadInput(f"{path} has a merge conflict.", remedy(folder))
