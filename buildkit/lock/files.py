"""A lock on disk: lock.json, and lists of names, versions and hashes beside it.

The lists are separate files so that a build step depends on its own list alone.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput
from buildkit.util import files

FORMAT = 1
LOCK = "lock.json"
CONDA = "conda.txt"
DEPENDENCIES = "requirements-dependencies.txt"
RAY = "requirements-ray.txt"
EXTRA = "requirements-extra.txt"
_RELOCK = "Restore it from version control, or delete it and run `ray-buildkit lock`."


@dataclass(frozen=True)
class Lock:
    inputs: Mapping[str, Any]
    """What was asked for. The lock is current while the matrix asks for the same."""
    resolved: Mapping[str, Any]
    lists: Mapping[str, str] = field(default_factory=dict)

    def pins(self, names: Iterable[str] = (DEPENDENCIES, RAY, EXTRA)) -> dict[str, str]:
        text = "\n".join(self.lists.get(name, "") for name in names)
        return dict(re.findall(r"^([\w.-]+)==([^\s;]+)", text, re.M))

    def versions(self) -> dict[str, str]:
        """Everything that an upgrade can move."""
        tools = {key: self.resolved.get(key) for key in ("python", "go", "commit", "base_digest")}
        return {key: value for key, value in tools.items() if value} | self.pins()


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(folder: Path, lock: Lock) -> None:
    for name, text in lock.lists.items():
        files.write_atomic(folder / name, text)
    hashes = {name: _hash(text) for name, text in lock.lists.items()}
    document = {"format": FORMAT, "inputs": lock.inputs, "resolved": lock.resolved, "lists": hashes}
    files.write_json(folder / LOCK, document)
    for name in {CONDA, DEPENDENCIES, RAY, EXTRA} - lock.lists.keys():
        (folder / name).unlink(missing_ok=True)


def read(folder: Path) -> tuple[Lock | None, list[str]]:
    """The lock, and those of its lists that are missing or were edited."""
    if not (folder / LOCK).exists():
        return None, []
    document = files.read_versioned(folder / LOCK, FORMAT, _RELOCK)
    if not all(isinstance(document.get(key), dict) for key in ("inputs", "resolved", "lists")):
        raise BadInput(f"{folder / LOCK} is not a whole lock.", _RELOCK)
    present = (name for name in document["lists"] if (folder / name).is_file())
    lists = {name: (folder / name).read_text("utf-8", "replace") for name in present}
    edited = [name for name, digest in document["lists"].items() if _hash(lists.get(name, "")) != digest]
    return Lock(document["inputs"], document["resolved"], lists), edited
