"""The packages that an app's own lock pins, such as its uv.lock. Only that lock's own tool can move them."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.lock import conda_list, files, moves
from buildkit.lock.python.interpreter import interpreter
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import Image, RayImage
from buildkit.project import readers
from buildkit.project.conda_environment import RAY_PACKAGES
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.tools import Tools
from buildkit.project.readers.uv import UvReader
from buildkit.project.shadow import shadow
from buildkit.util import versions
from buildkit.util.arch import marker_environment

_FIXED_ORIGINS = {"git", "url", "file", "folder"}


@dataclass(frozen=True)
class ProjectUpdate:
    """What an app's own lock holds, and what its tool moves."""

    lock_file: str
    """Its path, from the current folder."""
    commands: dict[str, str]
    """For each package that the image takes from it, the command that moves it. Empty text if no tool is known."""
    moved: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """For each package that moves, its old and its new version."""

    @property
    def has_tool(self) -> bool:
        return all(self.commands.values())


class ProjectLock:
    """One app's own lock, as it is when this object is made."""

    def __init__(self, workspace: Workspace, ray: RayImage, project: PythonProject, path: Path) -> None:
        self._workspace, self._ray, self._project, self.path = workspace, ray, project, path
        self._reader = readers.of(project)
        self._before = self._versions(self._reader)
        lock = files.read(workspace.folder(ray))[0]
        fixed = {each.name for each in lock.entries() if _FIXED_ORIGINS & each.origin.keys()} if lock else set()
        # Its tool would take the next minor version of Python where the project allows that, and a patch must not.
        newer = f"3.{int(ray.python.split('.')[1]) + 1}"
        if self._reader.environment and self._reader.environment.allows_python(newer):
            fixed.add(moves.CONDA + moves.PYTHON)
        self.names = sorted(self._before.keys() - fixed - {"ray"})
        """The packages that the image takes from it and that a patch may move."""

    @classmethod
    def of(cls, workspace: Workspace, image: Image) -> "ProjectLock | None":
        """Return None for an image that has no project, or whose project has no lock."""
        if not (image.ray and (project := image.ray.project)):
            return None
        path = readers.of(project).lock_file
        return cls(workspace, image.ray, project, path) if path else None

    def _versions(self, reader: Reader) -> dict[str, str]:
        found: dict[str, list[str]] = {}
        for arch in self._ray.architectures:
            for name, locked in reader.expected(marker_environment(arch, self._ray.python)).items():
                found.setdefault(name, []).extend(sorted(locked)[:1])
            for record in (reader.conda.locked or {}).get(arch, ()) if reader.conda else ():
                name, version, build = conda_list.parts_of(record.file_name)
                if name not in RAY_PACKAGES:
                    found.setdefault(moves.CONDA + name, []).append(f"{version} {build}")
        return {name: " / ".join(dict.fromkeys(own)) for name, own in found.items() if own}

    def command(self, name: str) -> str:
        """Return what a user types in the current folder to move one package. It is empty if no tool is known."""
        words, folder = self._reader.upgrade_command([name]), os.path.relpath(self._project.folder)
        if not words or folder == os.curdir:
            return shlex.join(words)
        return f"(cd {shlex.quote(folder)} && {shlex.join(words)})"

    def run_tool(self, folder: Path | None = None) -> None:
        """Move every package in `names`: in the project itself, or in a stand-in for its folder."""
        reader, mirrors = (
            readers.of(replace(self._project, folder=folder or self._project.folder)),
            self._workspace.mirrors,
        )
        if not (self.names and reader.upgrade_command(self.names)):
            return
        # uv would move Ray too, if the newest version of another package asks for that.
        ray = self._before.get("ray")
        held = [f"ray=={ray}"] if ray and isinstance(reader, UvReader) else []
        python = interpreter(versions.python_minor(self._ray.python), mirrors.conda)
        with self._workspace.progress.step(f"resolve {os.path.relpath(self.path)}"):
            reader.upgrade([*self.names, *held], Tools(python, mirrors.variables()), is_preview=folder is not None)

    def changes(self, folder: Path | None = None) -> ProjectUpdate:
        """Compare the lock that the project, or its stand-in, has now with the one that this object has read."""
        before = self._before
        after = self._versions(readers.of(replace(self._project, folder=folder or self._project.folder)))
        names = (name for name in sorted(before | after) if before.get(name) != after.get(name))
        moved = {name: (before.get(name), after.get(name)) for name in names}
        return ProjectUpdate(os.path.relpath(self.path), {name: self.command(name) for name in self.names}, moved)

    def preview(self) -> ProjectUpdate:
        """Return what the tool would move. The project's own files stay as they are."""
        folder = self._project.folder
        if not self._reader.upgrade_command(self.names):
            return self.changes()
        copied = [path for path in (self.path, folder / "pyproject.toml", folder / "pixi.toml") if path.is_file()]
        with shadow(folder, copied) as stand_in:
            self.run_tool(stand_in)
            return self.changes(stand_in)


def _locks_of(workspace: Workspace, images: Sequence[Image]) -> dict[str, ProjectLock]:
    return {image.id: lock for image in images if (lock := ProjectLock.of(workspace, image))}


def preview(workspace: Workspace, images: Sequence[Image]) -> dict[str, ProjectUpdate]:
    """Return, for each image whose project has a lock, what that lock's tool would move."""
    return {image_id: lock.preview() for image_id, lock in _locks_of(workspace, images).items()}


@contextmanager
def upgraded(workspace: Workspace, images: Sequence[Image]) -> Iterator[dict[str, ProjectUpdate]]:
    """Move the projects' own locks, and yield what moved. If the block fails, the locks are restored."""
    locks = _locks_of(workspace, images)
    original = {lock.path: lock.path.read_bytes() for lock in locks.values()}

    def restore(paths: set[Path]) -> None:
        for path in paths:
            if path.read_bytes() != original[path]:
                path.write_bytes(original[path])

    try:
        for lock in locks.values():
            lock.run_tool()
        updates = {image_id: lock.changes() for image_id, lock in locks.items()}
        for update in updates.values():
            if "ray" in update.moved:
                raise BadInput(
                    f"moving the packages of {update.lock_file} would move Ray too, which a patch never does.",
                    "Require the exact version of Ray in the project, and run this again.",
                )
        # A tool may rewrite a lock in which it moves nothing that an image has.
        restore(original.keys() - {locks[image_id].path for image_id, update in updates.items() if update.moved})
        yield updates
    except BaseException:
        restore(set(original))
        raise
    changed = {path for path, data in original.items() if path.read_bytes() != data}
    for image in workspace.plan.images if changed else ():
        project = image.ray.project if image.ray else None
        if image.id not in locks and project and readers.of(project).lock_file in changed:
            workspace.progress.warn(
                f"{image.id} was not selected, but shares a lock that has moved. "
                f"Run `ray-buildkit lock --revision next {image.id}`."
            )


def pinned_by_projects(workspace: Workspace, images: Sequence[Image], names: Sequence[str]) -> dict[str, set[str]]:
    """Return, for each image, those of the names that its project's own lock pins, and tell the user whose they are.

    Raises BadInput for a name that no selected image can move for that reason.
    """
    locks = _locks_of(workspace, images)
    owned = {image_id: set(names) & set(lock.names) for image_id, lock in locks.items()}
    for name in names:
        owners = [image_id for image_id in locks if name in owned[image_id]]
        others = (files.read(workspace.folder(image))[0] for image in images if image.id not in owners)
        moves_elsewhere = any(lock and name in lock.pins() for lock in others)
        for image_id in owners:
            cause = (
                f"{image_id} takes {name} from its project's {os.path.relpath(locks[image_id].path)}, which pins it."
            )
            command = locks[image_id].command(name)
            how = f"Run `{command}`" if command else "Move it with the tool that wrote that file"
            remedy = f"{how}, and then `ray-buildkit lock --revision next {image_id}`."
            if not moves_elsewhere:
                raise BadInput(cause, remedy)
            workspace.progress.warn(f"{cause} {remedy}")
    return owned
