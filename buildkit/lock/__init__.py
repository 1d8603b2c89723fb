"""Pin Python, wheels and Go for all of an image's architectures together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from buildkit.errors import BadInput
from buildkit.lock import files
from buildkit.lock.files import Lock
from buildkit.lock.inputs import operator_inputs, ray_inputs
from buildkit.lock.workspace import Workspace
from buildkit.plan.images import Image, OperatorImage, RayImage


@dataclass(frozen=True)
class State:
    inputs: dict[str, Any]
    lock: Lock | None
    drift: str | None
    """Why the lock is not current; None if it is."""


@dataclass
class Update:
    moved: dict[str, dict[str, tuple[str | None, str | None]]] = field(default_factory=dict)
    """For each image that was locked: name -> (old version, new version). Empty for a first lock."""
    newer_ray: list[str] = field(default_factory=list)


def inspect(project: Workspace, image: Image) -> State:
    """Compare a lock with the matrix, offline."""
    if isinstance(image, RayImage):
        inputs = ray_inputs(project.root, image)
    else:
        assert isinstance(image, OperatorImage)
        inputs = operator_inputs(image, None if project.sources.is_git(image) else project.sources.get(image, None))
    lock, edited = files.read(project.folder(image))
    if lock is None:
        return State(inputs, None, "has no lock")
    if edited:
        kept = {name: text for name, text in lock.lists.items() if name not in edited}
        return State(inputs, Lock(lock.inputs, lock.resolved, kept), f"has a missing or edited {edited[0]}")
    changed = [key for key, value in inputs.items() if lock.inputs.get(key) != value]
    return State(inputs, lock, f"was locked with another '{changed[0]}'" if changed else None)


def current(project: Workspace, image: Image) -> Lock:
    state = inspect(project, image)
    if state.lock is None or state.drift:
        raise BadInput(f"{image.id} {state.drift}.", "Run `ray-buildkit lock`.")
    return state.lock


def update(project: Workspace, images: Sequence[Image], *, upgrade: bool = False) -> Update:
    """Lock what is not current, or with `upgrade` everything, from scratch."""
    work = [(image, state) for image in images if (state := inspect(project, image)).drift or upgrade]
    outcome = Update()
    if not work:
        return outcome
    from buildkit.lock.resolve import Locker  # the solvers take half a second to import

    locker = Locker(project)
    refusals = []
    for image, _ in work:
        if isinstance(image, RayImage) and not image.wheels:
            try:
                locker.index.require(image)
            except BadInput as refusal:
                refusals.append(str(refusal))
    if refusals:
        raise BadInput("\n".join(refusals))
    for image, state in work:
        with project.progress.step(f"lock {image.id}"):
            old = None if upgrade else state.lock
            if isinstance(image, RayImage):
                lock = locker.ray(image, state.inputs, old)
            else:
                assert isinstance(image, OperatorImage)
                lock = locker.operator(image, state.inputs, old)
            files.write(project.folder(image), lock)
        before, after = (state.lock or lock).versions(), lock.versions()
        names = sorted(name for name in before | after if before.get(name) != after.get(name))
        outcome.moved[image.id] = {name: (before.get(name), after.get(name)) for name in names}
    if upgrade and (rays := [image for image in images if isinstance(image, RayImage)]):
        outcome.newer_ray = locker.index.newer(rays)
    return outcome
