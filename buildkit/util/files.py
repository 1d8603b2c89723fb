"""Atomic writes, content hashes and versioned JSON files."""

import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from buildkit.errors import BadInput
from buildkit.util import tasks

if TYPE_CHECKING:
    from pydantic import ValidationError


def write_atomic(path: Path, data: bytes | str) -> None:
    """Readers see the old content or the new, also after a kill or on a full disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as out:
            out.write(data.encode() if isinstance(data, str) else data)
            out.flush()
            os.fsync(out.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Atomically, and indented."""
    write_atomic(path, json.dumps(value, indent=2) + "\n")


def read_versioned(path: Path, newest: int, remedy: str) -> dict[str, Any]:
    """A JSON object whose `format` this release understands."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        version = int(document["format"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise BadInput(f"{path} is damaged ({error}).", remedy) from error
    if version > newest:
        raise BadInput(f"{path} has format {version}, and this release reads up to {newest}.", "Upgrade ray-buildkit.")
    return document


def first_problem(error: "ValidationError") -> str:
    """What is wrong with a stored file, in one line."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"


def require_writable(path: Path, option: str) -> None:
    """Refuse, before any work, a path that the work's result could not be written to."""
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    if nearest == path:
        usable = not path.is_dir() and os.access(path, os.W_OK)
    else:
        usable = nearest.is_dir() and _takes_files(nearest)
    if not usable:
        raise BadInput(f"{option} {path} cannot be written.", "Name a file in a folder that you may write to.")


def _takes_files(folder: Path) -> bool:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def hash_file(path: Path) -> str:
    """SHA-256, in hex."""
    checksum = hashlib.sha256()
    for chunk in chunks(path):
        checksum.update(chunk)
    return checksum.hexdigest()


def chunks(path: Path) -> Iterator[bytes]:
    """A file of any size, read so that an interruption is noticed."""
    with path.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            tasks.checkpoint()
            yield chunk


def hash_value(value: object) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_tree(root: Path, ignore: tuple[str, ...] = ()) -> str:
    """Names, contents, links and executable bits of a file or folder, wherever it lies."""

    def describe(path: Path) -> object:
        tasks.checkpoint()
        if path.is_symlink() and path != root:
            return ["link", os.readlink(path)]
        if path.is_dir():
            return {child.name: describe(child) for child in path.iterdir() if child.name not in ignore}
        return [hash_file(path), bool(path.stat().st_mode & 0o100)] if path.is_file() else None

    return hash_value(describe(root))
