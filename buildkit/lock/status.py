"""Whether an image's lock is what the matrix asks for now.

Only a build backend, which is asked for dynamic dependencies, may need the network.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from buildkit.errors import BadInput
from buildkit.lock import files
from buildkit.lock.files import AnyLock
from buildkit.lock.inputs import OperatorInputs, OperatorResolved, RayInputs, RayResolved
from buildkit.lock.python.inputs import ray_inputs
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import Image, OperatorImage
from buildkit.util.redact import without_login


@dataclass(frozen=True)
class State:
    """A lock beside what the matrix asks for now."""

    inputs: Mapping[str, Any]
    lock: AnyLock | None
    drift: str | None
    """Why the lock is not current; None if it is."""


def _operator_inputs(project: Workspace, image: OperatorImage) -> OperatorInputs:
    """A git source is pinned by its commit, so only a folder is read."""
    if project.sources.is_git(image):
        return {"source": without_login(image.source), "go": None, "main": image.main, "base": image.base}
    source = project.sources.get(image, None)
    return {"source": "folder", "go": source.go, "main": image.main or source.find_main(), "base": image.base}


def inputs_of(project: Workspace, image: Image) -> Mapping[str, Any]:
    """Return all that the image's lock depends on. The lock is current while this stays the same."""
    if isinstance(image, OperatorImage):
        return _operator_inputs(project, image)
    assert image.ray
    return ray_inputs(project.root, image.ray, project.mirrors)


def stored(project: Workspace, image: Image) -> tuple[AnyLock | None, list[str]]:
    """An image's lock, current or not, and those of its lists that are missing or were edited."""
    lock, edited = files.read(project.folder(image))
    types = (RayInputs, RayResolved) if image.ray else (OperatorInputs, OperatorResolved)
    return lock and files.typed(project.folder(image), lock, *types), edited


def inspect(project: Workspace, image: Image) -> State:
    """Compare a lock with the matrix."""
    inputs = inputs_of(project, image)
    lock, edited = stored(project, image)
    if lock is None:
        return State(inputs, None, "has no lock")
    if edited:
        kept = {name: text for name, text in lock.lists.items() if name not in edited}
        return State(inputs, replace(lock, lists=kept), f"has a missing or edited {edited[0]}")
    if lock.generation < files.GENERATION:
        return State(inputs, lock, "was locked by an earlier release of ray-buildkit")
    changed = [key for key in {**inputs, **lock.inputs} if lock.inputs.get(key) != inputs.get(key)]
    if lock.resolved.get("apt", sorted(image.contents.apt)) != sorted(image.contents.apt):
        changed.append("apt")
    return State(inputs, lock, f"was locked with another '{changed[0]}'" if changed else None)


def drift(project: Workspace, images: Sequence[Image]) -> list[str]:
    """A line for each image whose lock is not current."""
    return [f"{image.id} {state.drift}" for image in images if (state := inspect(project, image)).drift]


def current(project: Workspace, image: Image) -> AnyLock:
    """The image's lock, which must be of today's matrix."""
    state = inspect(project, image)
    if state.lock is None or state.drift:
        raise BadInput(f"{image.id} {state.drift}.", "Run `ray-buildkit lock`.")
    return state.lock
