"""Give /out the owners and times that make it the same layer on every day and machine, and fit it to what lies below.

A layer restates every folder above its files. Such a folder would replace a lower link, and a lower folder's owner and
mode. What lies below is mounted at /lower; without that, the stage's own root stands for it, as it comes from the base.
"""

import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

OUT = Path("/out")
PREFIX = Path("/opt/ray")
EPOCH = 946684800  # 2000-01-01. Zip files, which Ray makes of working folders, cannot be older than 1980.
RAY = (1000, 100)
LOWER = Path("/lower")
MOST_LINKS = 1000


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


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def shared_paths(lower: Path, folder: Path = Path("/")) -> Iterator[tuple[Path, Path]]:
    """Each path of the layer that exists below too, with that lower one. Python's folder is ours in every layer."""
    for name in sorted(os.listdir(staged(folder))):
        path = folder / name
        below = lower / path.relative_to("/")
        if path != PREFIX and os.path.lexists(below):
            yield path, below
            if is_folder(staged(path)) and is_folder(below):
                yield from shared_paths(lower, path)


def move(source: Path, destination: Path) -> None:
    """The builder's overlay file system cannot rename a folder, so each is made anew."""
    if is_folder(source) and not os.path.lexists(destination):
        found = source.stat()
        destination.mkdir(parents=True)
        os.chown(destination, found.st_uid, found.st_gid)
    if is_folder(source) and is_folder(destination):
        for child in sorted(source.iterdir()):
            move(child, destination / child.name)
        source.rmdir()
    elif os.path.lexists(destination):
        sys.exit(f"Two paths of the matrix lead to /{destination.relative_to(OUT)} through a link. Remove one of them.")
    else:
        source.rename(destination)


def follow_links(lower: Path) -> None:
    """Move what lies under a lower link to where that leads."""
    for _ in range(MOST_LINKS):
        links = ((path, below) for path, below in shared_paths(lower) if below.is_symlink() and is_folder(staged(path)))
        if not (found := next(links, None)):
            return
        path, link = found
        target = Path(os.path.normpath(path.parent / link.readlink()))
        if target.is_relative_to(path):
            break
        move(staged(path), staged(target))
    sys.exit("A path of the matrix leads into a loop of links in the base. Choose another path.")


def keep_folders(lower: Path) -> None:
    """A lower folder keeps its owner and mode. Only a working folder that is empty and closed becomes the user's."""
    for path, below in shared_paths(lower):
        if is_folder(staged(path)) and not is_folder(below):
            sys.exit(f"{path} is a file in the base, so nothing can lie under it. Choose another path.")
        if is_folder(below):
            if not is_folder(staged(path)):
                sys.exit(f"{path} is a folder in the base, and a file would replace it. Write {path}/ to copy into it.")
            found = below.stat()
            if str(path) != os.environ.get("WORKING_FOLDER") or any(below.iterdir()) or found.st_mode & stat.S_IWOTH:
                os.chown(staged(path), found.st_uid, found.st_gid)
                staged(path).chmod(stat.S_IMODE(found.st_mode))


def seal(*owned: Path) -> None:
    """The user ray owns what is new in `owned`; the modes there depend on nobody's umask."""
    for root in map(staged, owned):
        for path in names_under(root):
            os.lchown(path, *RAY)
            mode = os.lstat(path).st_mode
            wanted = 0o755 if stat.S_ISDIR(mode) or mode & 0o100 else 0o644
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) != wanted:
                os.chmod(path, wanted)
    if owned:
        lower = LOWER if LOWER.is_dir() else Path("/")
        follow_links(lower)
        keep_folders(lower)
    elif (OUT / "tmp").is_dir():  # the operator's image has no base
        (OUT / "tmp").chmod(0o1777)
    if (OUT / "home/ray").is_dir():
        os.chown(OUT / "home/ray", *RAY)
        (OUT / "home/ray").chmod(0o1777)
    if PREFIX not in owned and staged(PREFIX).is_dir():
        for path in names_under(staged(PREFIX)):
            os.lchown(path, *RAY)
    set_times()


if __name__ == "__main__":
    seal(*map(Path, sys.argv[1:]))
