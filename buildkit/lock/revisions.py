"""The revision in a lock, which gives an image's tags their -rN.

An app keeps its lock from version to version, so a lock also says which version its revision belongs to.
"""

from dataclasses import replace

from buildkit.lock import files
from buildkit.lock.files import AnyLock
from buildkit.matrix import MatrixFile
from buildkit.matrix.plan import Plan, assemble
from buildkit.matrix.plan.images import Image

_KEYS = ("revision", "revision_of")


def applied(file: MatrixFile, plan: Plan) -> Plan:
    """Return the plan with each image at the revision that its lock gives it, and with what that replaces in Ray."""
    folder = file.path.parent / "dockerfiles"
    images = [image.at_revision(files.revision(folder / image.id, image.version)) for image in plan.images]
    for index, image in enumerate(images):
        if image.ray and (folder / image.id / files.VENDORED).exists():
            images[index] = replace(image.ray, replaces_vendored=True)
    return assemble(file, images)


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
