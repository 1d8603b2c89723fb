"""A stand-in for a folder, in which a program can change a few files without touching the originals."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def shadow(folder: Path, copied: Collection[Path]) -> Iterator[Path]:
    """Yield a temporary folder that looks like `folder`, also to a program that follows paths such as ../lib.

    The files `copied`, which lie in the folder or in one above it, are copies. Everything else is a link.
    """
    with tempfile.TemporaryDirectory(prefix="ray-buildkit-") as scratch:

        def stand_in(path: Path) -> Path:
            return Path(scratch).resolve() / path.relative_to(path.anchor)

        stand_in(folder).mkdir(parents=True, exist_ok=True)
        for path in copied:
            shutil.copyfile(path, stand_in(path))
        for level in (folder, *folder.parents):
            with suppress(PermissionError):  # a folder far above may not be ours to list
                for path in level.iterdir():
                    if not stand_in(path).exists():
                        stand_in(path).symlink_to(path)
        yield stand_in(folder)
