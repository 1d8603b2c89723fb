"""The revision in a lock, which gives an image's tags their -rN.

The folder of a Ray image is named after its version, so a new version gets a new lock. An app keeps its lock from
version to version, so other locks also say which version their revision belongs to.
"""

from dataclasses import replace
from pathlib import Path

from buildkit.lock import files
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image

_KEYS = ("revision", "revision_of")


def stored(folder: Path, version: str) -> int:
    """Return the revision that the lock in a folder gives this version."""
    number = files.revision(folder)
    lock = files.read(folder)[0] if number else None
    return number if lock and lock.resolved.get("revision_of", version) == version else 0


def of(lock: AnyLock | None, image: Image) -> int:
    """Return the revision that a lock gives the image's version."""
    if lock is None or lock.resolved.get("revision_of", image.version) != image.version:
        return 0
    return int(lock.resolved.get("revision", 0))


def with_number(lock: AnyLock, image: Image, number: int) -> AnyLock:
    """Return the lock at another revision."""
    resolved = {key: value for key, value in lock.resolved.items() if key not in _KEYS}
    if number:
        resolved["revision"] = number
    if number and image.ray is not image:  # without this key, earlier releases can still read a Ray image's lock
        resolved["revision_of"] = image.version
    return replace(lock, resolved=resolved)
