"""Give /out the owners and times that make it the same layer on every day and machine."""

import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

OUT = Path("/out")
PREFIX = Path("/opt/ray")
EPOCH = 946684800  # 2000-01-01. Zip files, which Ray makes of working folders, cannot be older than 1980.
RAY = (1000, 100)


def names_under(root: Path) -> Iterator[str]:
    """As text: for ten thousand files, Path objects cost more than the system calls."""
    yield str(root)
    if not root.is_symlink():
        for folder, folders, names in os.walk(root):
            yield from (f"{folder}/{name}" for name in folders + names)


def under(root: Path) -> Iterator[Path]:
    return map(Path, names_under(root))


def staged(path: Path) -> Path:
    return OUT / path.relative_to("/")


def set_times() -> None:
    for path in names_under(OUT):
        os.utime(path, (EPOCH, EPOCH), follow_symlinks=False)


def seal(*owned: Path) -> None:
    """The user ray owns `owned`; the modes there depend on nobody's umask."""
    for root in map(staged, owned):
        for path in names_under(root):
            os.lchown(path, *RAY)
            mode = os.lstat(path).st_mode
            wanted = 0o755 if stat.S_ISDIR(mode) or mode & 0o100 else 0o644
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) != wanted:
                os.chmod(path, wanted)
    # A layer restates every folder above its files, so these must be right in each layer.
    for name, owner in (("home/ray", RAY), ("tmp", (0, 0)), ("var/tmp", (0, 0))):
        if (OUT / name).is_dir():
            os.chown(OUT / name, *owner)
            (OUT / name).chmod(0o1777)
    if PREFIX not in owned and staged(PREFIX).is_dir():
        for path in names_under(staged(PREFIX)):
            os.lchown(path, *RAY)
    set_times()


if __name__ == "__main__":
    seal(*map(Path, sys.argv[1:]))
