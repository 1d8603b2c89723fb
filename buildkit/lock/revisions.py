"""The revision in a lock, which gives an image's tags their -rN.

An app keeps its lock from version to version, so a lock also says which version its revision belongs to.
"""

from dataclasses import replace
from pathlib import Path

from buildkit.lock import files
from buildkit.lock.files import AnyLock
from buildkit.matrix import MatrixFile
from buildkit.matrix.plan import Plan, assemble
from buildkit.matrix.plan.images import Image

_KEYS = ("revision", "revision_of")


def _stored(folder: Path, version: str) -> int:
    """Return the revision that the lock in a folder gives this version."""
    number = files.revision(folder)
    lock = files.read(folder)[0] if number else None
    return number if lock and lock.resolved.get("revision_of", version) == version else 0


def applied(file: MatrixFile, plan: Plan) -> Plan:
    """Return the plan with each image at the revision that its lock gives it."""
    folder = file.path.parent / "dockerfiles"
    return assemble(file, [image.at_revision(_stored(folder / image.id, image.version)) for image in plan.images])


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
        resolved["revision_of"] = image.version
    return replace(lock, resolved=resolved)
