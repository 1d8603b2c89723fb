"""Pin Python, wheels and Go for all of an image's architectures together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from buildkit.errors import BadInput
from buildkit.lock import files
from buildkit.lock.files import AnyLock
from buildkit.plan.images import Image

if TYPE_CHECKING:
    from buildkit.lock.workspace import Workspace


@dataclass(frozen=True)
class State:
    """A lock beside what the matrix asks for now."""

    inputs: Mapping[str, Any]
    lock: AnyLock | None
    drift: str | None
    """Why the lock is not current; None if it is."""


@dataclass
class Update:
    """What locking did."""

    moved: dict[str, dict[str, tuple[str | None, str | None]]] = field(default_factory=dict)
    """For each image that was locked: name -> (old version, new version). Empty for a first lock."""
    newer_ray: list[str] = field(default_factory=list)


def stored(project: "Workspace", image: Image) -> tuple[AnyLock | None, list[str]]:
    """An image's lock, current or not, and those of its lists that are missing or were edited."""
    lock, edited = files.read(project.folder(image))
    return lock and files.typed(project.folder(image), lock, *project.kind(image).lock_types), edited


def inspect(project: "Workspace", image: Image) -> State:
    """Compare a lock with the matrix, offline."""
    inputs = project.kind(image).lock_inputs(project, image)
    lock, edited = stored(project, image)
    if lock is None:
        return State(inputs, None, "has no lock")
    if edited:
        kept = {name: text for name, text in lock.lists.items() if name not in edited}
        return State(inputs, replace(lock, lists=kept), f"has a missing or edited {edited[0]}")
    changed = [key for key in {**inputs, **lock.inputs} if lock.inputs.get(key) != inputs.get(key)]
    return State(inputs, lock, f"was locked with another '{changed[0]}'" if changed else None)


def drift(project: "Workspace", images: Sequence[Image]) -> list[str]:
    """A line for each image whose lock is not current."""
    return [f"{image.id} {state.drift}" for image in images if (state := inspect(project, image)).drift]


def current(project: "Workspace", image: Image) -> AnyLock:
    """The image's lock, which must be of today's matrix."""
    state = inspect(project, image)
    if state.lock is None or state.drift:
        raise BadInput(f"{image.id} {state.drift}.", "Run `ray-buildkit lock`.")
    return state.lock


def update(project: "Workspace", images: Sequence[Image], *, upgrade: bool = False) -> Update:
    """Lock what is not current, or with `upgrade` everything, from scratch."""
    work = [(image, state) for image in images if (state := inspect(project, image)).drift or upgrade]
    outcome = Update()
    if not work:
        return outcome
    from buildkit.lock.resolve import Locker  # the solvers take half a second to import

    locker = Locker(project, [image.id for image in images if upgrade])
    locker.require_wheels([image for image, _ in work])
    for image, state in work:
        with project.progress.step(f"lock {image.id}"):
            lock = project.kind(image).resolve(locker, image, state.inputs, None if upgrade else state.lock)
            files.write(project.folder(image), lock)
        before, after = (state.lock or lock).versions(), lock.versions()
        names = sorted(name for name in before | after if before.get(name) != after.get(name))
        outcome.moved[image.id] = {name: (before.get(name), after.get(name)) for name in names}
    if upgrade:
        outcome.newer_ray = locker.newer_ray()
    return outcome
