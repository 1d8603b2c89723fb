"""Copy what a step of `run` has written into /out.

The step started from /lower, with /inputs on top, and has left /after.
"""

import filecmp
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from bytecode import compile_all
from seal import LOWER, OUT, PREFIX, RAY, set_times, staged, under

AFTER, INPUTS = Path("/after"), Path("/inputs")
# The runtime's own folders, temporary files, and a cache that records inode numbers.
LEFT_OUT = {"/dev", "/proc", "/sys", "/tmp", "/var/tmp", "/var/cache/ldconfig"}
# The builder may leave these behind where it has mounted something.
MOUNT_POINTS = {"ray-buildkit-tools", "ray-buildkit-step.sh", "zz-ray-buildkit-tools.pth"}


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_same(one: str, other: str) -> bool:
    """Every lower file has the same time of modification, so only the time of change can vouch for its content."""
    old, new = status_of(one), os.lstat(other)
    if old is None or (old.st_mode, old.st_uid, old.st_gid) != (new.st_mode, new.st_uid, new.st_gid):
        return False
    if stat.S_ISLNK(new.st_mode):
        return os.readlink(one) == os.readlink(other)
    if not stat.S_ISREG(new.st_mode) or (old.st_size, old.st_ctime_ns) == (new.st_size, new.st_ctime_ns):
        return True
    return filecmp.cmp(one, other, shallow=False)


def names_in(folder: str) -> set[str]:
    found = status_of(folder)
    return set(os.listdir(folder)) if found and stat.S_ISDIR(found.st_mode) else set()


def is_bytecode(path: str) -> bool:
    return path.endswith("/__pycache__") or (path.endswith(".pyc") and "/__pycache__/" in path)


def written(lower: Path, inputs: Path, after: Path, left_out: set[str], folder: str = "") -> Iterator[str]:
    """Yield each path that is new or has changed. Exit if one of a lower layer is gone."""
    now, given = names_in(f"{after}{folder}"), names_in(f"{inputs}{folder}")
    for name in sorted((now | names_in(f"{lower}{folder}")) - MOUNT_POINTS):
        path = f"{folder}/{name}"
        if path in left_out or (is_bytecode(path) and name not in now):
            continue
        if name not in now:
            sys.exit(
                f"The step has removed {path}, but a step can only add and change files. A lower layer would keep "
                "it anyway, so leave it in place, or keep it out of that layer."
            )
        if not is_bytecode(path) and not is_same(f"{inputs if name in given else lower}{path}", f"{after}{path}"):
            yield path
        if stat.S_ISDIR(os.lstat(f"{after}{path}").st_mode) or stat.S_ISDIR((status_of(f"{lower}{path}") or [0])[0]):
            yield from written(lower, inputs, after, left_out, path)


def copy(path: Path) -> None:
    source = AFTER / path.relative_to("/")
    staged(path).parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or source.is_file():
        shutil.copyfile(source, staged(path), follow_symlinks=False)
    elif source.is_dir():
        staged(path).mkdir()
    else:
        sys.exit(f"The step has left {path}, which is no file, folder or link. Remove it at the end of the step.")


def set_access(path: Path, workdir: Path) -> None:
    """Keep what the step has set. But the user ray owns what is new in its folders, and any uid may read that."""
    source, name = AFTER / path.relative_to(OUT), Path("/", path.relative_to(OUT))
    if not os.path.lexists(source):  # bytecode, or the mark
        os.lchown(path, path.parent.stat().st_uid, path.parent.stat().st_gid)
        return
    found, is_new = source.lstat(), not os.path.lexists(LOWER / path.relative_to(OUT))
    is_users = is_new and (name.is_relative_to(workdir) or name.is_relative_to(PREFIX))
    owner = RAY if is_users else (found.st_uid, found.st_gid)
    os.lchown(path, *owner)
    if not path.is_symlink():
        shutil.copystat(source, path)  # this also brings a program's capabilities
        if owner == RAY and (is_new or path.is_file()):
            path.chmod(found.st_mode | (0o555 if found.st_mode & 0o100 else 0o444))


def main(mark: Path, workdir: Path) -> None:
    staged(mark).parent.mkdir(parents=True)
    staged(mark).touch()
    for path in written(LOWER, INPUTS, AFTER, {each for each in LEFT_OUT if not workdir.is_relative_to(each)}):
        if not staged(Path(path)).is_dir():
            copy(Path(path))
    compile_all(staged(workdir))
    for each in list(under(OUT))[1:]:
        set_access(each, workdir)
    set_times()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
