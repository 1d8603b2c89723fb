"""Atomic writes, content hashes and versioned JSON files."""

import hashlib
import json
import os
import secrets
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput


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
    write_atomic(path, json.dumps(value, indent=2) + "\n")


def read_versioned(path: Path, newest: int, remedy: str) -> dict[str, Any]:
    """A JSON object whose `format` this release understands."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        version = int(document["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is damaged ({error}).", remedy) from error
    if version > newest:
        raise BadInput(f"{path} has format {version}, and this release reads up to {newest}.", "Upgrade ray-buildkit.")
    return document


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_tree(root: Path, ignore: tuple[str, ...] = ()) -> str:
    """Names, contents, links and executable bits of a file or folder, wherever it lies."""

    def describe(path: Path) -> object:
        if path.is_symlink() and path != root:
            return ["link", os.readlink(path)]
        if path.is_dir():
            return {child.name: describe(child) for child in path.iterdir() if child.name not in ignore}
        return [hash_file(path), bool(path.stat().st_mode & 0o100)] if path.is_file() else None

    return hash_value(describe(root))
