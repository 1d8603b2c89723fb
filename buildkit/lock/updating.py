"""Write locks: bring them up to date, move their pins, and give them revisions."""

import shlex
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from buildkit.errors import BadInput, BuildkitError, NotReady, first_few, suggest
from buildkit.lock import files, moves, revisions, system_list
from buildkit.lock import upgrade as migration
from buildkit.lock.files import AnyLock
from buildkit.lock.moves import Moves
from buildkit.lock.status import State, current, inspect
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import Image
from buildkit.project import git

if TYPE_CHECKING:
    from buildkit.lock.project_locks import ProjectUpdate
    from buildkit.lock.resolve import Locker


@dataclass
class Update:
    """What locking did."""

    moved: dict[str, dict[str, tuple[str | None, str | None]]] = field(default_factory=dict)
    """For each image that was locked: name -> (old version, new version). Empty for a first lock."""
    newer_ray: list[str] = field(default_factory=list)
    revisions: dict[str, int] = field(default_factory=dict)
    """The new revision of each image that got one."""
    project: dict[str, "ProjectUpdate"] = field(default_factory=dict)
    """For each app whose project has a lock of its own, what that lock's tool moves or would move."""


def _moved(before: AnyLock | None, after: AnyLock) -> dict[str, tuple[str | None, str | None]]:
    new = after.versions()
    old = system_list.replaced_versions(after.lists) | after.shipped_versions() | before.versions() if before else new
    if before and before.resolved.get("ray") == after.resolved.get("ray"):
        new = before.shipped_versions() | new
    return {name: (old.get(name), new.get(name)) for name in sorted(old | new) if old.get(name) != new.get(name)}


def _resolved(
    project: Workspace, locker: "Locker", work: Sequence[tuple[Image, State]], *, afresh: bool = False
) -> Iterator[tuple[Image, State, AnyLock]]:
    """Each image's new lock, at the revision that it had."""
    locker.require_wheels([image for image, _ in work])
    for image, state in work:
        with project.progress.step(f"lock {image.id}"):
            lock = locker.resolve(image, state.inputs, None if afresh else state.lock)
        yield image, state, revisions.with_number(lock, image, revisions.of(state.lock, image))


def _locker(project: Workspace, upgrading: Sequence[Image], moving: Moves = moves.NOTHING) -> "Locker":
    from buildkit.lock.resolve import Locker  # the solvers take half a second to import

    return Locker(project, [image.id for image in upgrading], moving)


def _refuse_partly_ignored(project: Workspace, images: Sequence[Image]) -> None:
    """A rule such as `*.json` keeps a part of a lock out of a commit, and a clone would then lose its pins.

    To ignore the whole of a lock is a choice.
    """
    locks = {image.id: lock for image in images if (lock := files.read(project.folder(image))[0])}
    paths = [[f"dockerfiles/{image}/{name}" for name in (files.LOCK, *lock.lists)] for image, lock in locks.items()]
    try:
        ignored = set(git.ignored_among(project.root, [path for own in paths for path in own]))
    except NotReady:  # git refuses this checkout, and locking does not need it
        return
    if lost := [path for own in paths if not ignored.issuperset(own) for path in own if path in ignored]:
        command = shlex.join(["git", "-C", str(project.root), "add", "--force", *lost])
        raise BadInput(
            f"git ignores {first_few(lost, 3)}, so a commit would not hold the whole lock.",
            f"Run `{command}`, and then this command again.",
        )


def _migrated(project: Workspace, image: Image, old: AnyLock, new: AnyLock) -> AnyLock:
    lock = migration.at_next_revision(old, new, image)
    project.progress.note(
        f"{image.id} was locked by an earlier release, which built it in another way, so it is now at revision "
        f"{revisions.of(lock, image)}. An image that was published stays under its -rN tag. Commit the new lock."
    )
    return lock


def update(project: Workspace, images: Sequence[Image], *, upgrade: bool = False) -> Update:
    """Lock what is not current, or with `upgrade` everything, from scratch."""
    work = [(image, state) for image in images if (state := inspect(project, image)).drift or upgrade]
    outcome = _relock(project, work, upgrade=upgrade) if work else Update()
    _refuse_partly_ignored(project, images)
    return outcome


def _relock(project: Workspace, work: Sequence[tuple[Image, State]], *, upgrade: bool) -> Update:
    images, outcome = [image for image, _ in work], Update()
    locker = _locker(project, images if upgrade else (), Moves(base_packages=upgrade))
    for image, state, lock in _resolved(project, locker, work, afresh=upgrade):
        if state.lock and state.lock.generation < files.GENERATION:
            lock = _migrated(project, image, state.lock, lock if upgrade else migration.with_old_pins(state.lock, lock))
            outcome.revisions[image.id] = revisions.of(lock, image)
        files.write(project.folder(image), lock)
        outcome.moved[image.id] = _moved(state.lock, lock)
    if upgrade:
        outcome.newer_ray = locker.newer_ray()
    return outcome


def _require_known(names: Set[str], known: Set[str]) -> None:
    for name in sorted(names - known):
        raise BadInput(f"no selected lock has a package '{name}'.", suggest(name, sorted(known)))


def upgrade_packages(project: Workspace, images: Sequence[Image], names: Sequence[str]) -> Update:
    """Move these pins past the date limit, and only what they force. An image that has none of them is left alone."""
    from buildkit.lock import project_locks  # the readers are slow to import

    held = {image.id: current(project, image).versions() for image in images}
    moving, known = Moves.of(names), {moves.BASE, *(name for each in held.values() for name in each)}
    if "ray" in moving.names:
        raise BadInput("the matrix or the app's project decides the version of Ray.", "Change it there.")
    # A lock lists none of the base's own packages until it updates one, so only the base's apt knows those names.
    maybe_in_base = {name for name in moving.names - known if name.startswith(moves.APT)}
    # Likewise, only Ray's wheel knows which packages it vendors.
    _require_known(moving.names - maybe_in_base - {moves.VENDORED + name for name in moving.vendored}, known)
    theirs = project_locks.pinned_by_projects(project, images, moving.wheels) if moving.wheels else {}

    def is_affected(image: Image) -> bool:
        ours = moving.names - theirs.get(image.id, set())
        return bool(ours & {moves.BASE, *held[image.id]} or ((moving.system_packages or moving.vendored) and image.ray))

    chosen = list(filter(is_affected, images))
    locker, outcome = _locker(project, chosen if moving.has_python else (), moving), Update()
    locks = list(_resolved(project, locker, [(image, inspect(project, image)) for image in chosen]))
    _require_known(maybe_in_base, known | {moves.APT + name for name in project.bases.seen_packages})
    for image, state, lock in locks:
        outcome.moved[image.id] = _moved(state.lock, lock)
        if outcome.moved[image.id]:
            files.write(project.folder(image), lock)
    return outcome


def _patched(project: Workspace, images: Sequence[Image]) -> tuple[Update, dict[str, AnyLock]]:
    """Return what a patch would move, and the locks that it would write."""
    locker, outcome, locks = _locker(project, images, moves.EVERYTHING), Update(), {}
    for image, state, lock in _resolved(project, locker, [(image, inspect(project, image)) for image in images]):
        moved = _moved(state.lock, lock)
        if moved or state.drift:  # it has drifted if the project's own lock has just moved
            outcome.moved[image.id], locks[image.id] = moved, lock
            if image.revision is not None:
                outcome.revisions[image.id] = revisions.of(lock, image) + 1
                locks[image.id] = revisions.with_number(lock, image, outcome.revisions[image.id])
    outcome.newer_ray = locker.newer_ray()
    return outcome, locks


def outdated(project: Workspace, images: Sequence[Image]) -> Update:
    """Return what `patch` would move, and what `patch --project` would move in the apps' own locks."""
    from buildkit.lock import project_locks

    for image in images:
        current(project, image)
    return replace(_patched(project, images)[0], project=project_locks.preview(project, images))


def patch(project: Workspace, images: Sequence[Image], *, project_locks: bool = False) -> Update:
    """Move every pin as far as Ray, the matrix and the known problems allow, and raise the revisions.

    With `project_locks`, the apps' own locks move first. Without it, the result only says what they hold back.
    No lock changes unless every image resolves.
    """
    from buildkit.lock.project_locks import preview, upgraded

    for image in images:
        current(project, image)
    with upgraded(project, images if project_locks else ()) as moved:
        outcome, locks = _patched(project, images)
    for image in images:
        if image.id in locks:
            files.write(project.folder(image), locks[image.id])
    if project_locks:
        return replace(outcome, project=moved)
    try:
        return replace(outcome, project=preview(project, images))
    except BuildkitError as error:  # the patch itself is done
        project.progress.warn(f"cannot tell whether the apps' own locks are out of date: {error}")
        return outcome


def revise(project: Workspace, images: Sequence[Image], number: int | None = None) -> dict[str, int]:
    """Give the locks this revision, or each its next one, and move no pin."""
    locks = [(image, current(project, image)) for image in images if image.revision is not None]
    if not locks:
        raise BadInput("none of the selected images has revisions.", "Select a Ray image, an app or the operator.")
    given = {image.id: revisions.of(lock, image) + 1 if number is None else number for image, lock in locks}
    for image, lock in locks:
        files.write(project.folder(image), revisions.with_number(lock, image, given[image.id]))
    return given
