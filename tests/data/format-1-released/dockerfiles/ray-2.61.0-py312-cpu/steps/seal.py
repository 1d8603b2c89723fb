"""Give /out the owners and times that make it the same layer on every day and machine."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

OUT = Path("/out")
PREFIX = Path("/opt/ray")
EPOCH = 946684800  # 2000-01-01. Zip files, which Ray makes of working folders, cannot be older than 1980.
RAY = (1000, 100)


def under(root: Path) -> Iterator[Path]:
    yield root
    if not root.is_symlink():
        for folder, folders, names in os.walk(root):
            yield from (Path(folder, name) for name in folders + names)


def staged(path: Path) -> Path:
    return OUT / path.relative_to("/")


def set_times() -> None:
    for path in under(OUT):
        os.utime(path, (EPOCH, EPOCH), follow_symlinks=False)


def seal(*owned: Path) -> None:
    """The user ray owns `owned`; the modes there depend on nobody's umask."""
    for root in map(staged, owned):
        for path in under(root):
            os.lchown(path, *RAY)
            if not path.is_symlink():
                path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
    # A layer restates every folder above its files, so these must be right in each layer.
    for name, owner in (("home/ray", RAY), ("tmp", (0, 0)), ("var/tmp", (0, 0))):
        if (OUT / name).is_dir():
            os.chown(OUT / name, *owner)
            (OUT / name).chmod(0o1777)
    if staged(PREFIX).is_dir():
        for path in under(staged(PREFIX)):
            os.lchown(path, *RAY)
    set_times()


if __name__ == "__main__":
    seal(*map(Path, sys.argv[1:]))
