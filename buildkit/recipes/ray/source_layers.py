"""The layers of Python packages that do not come from the default index, or that have no wheel."""

import shlex
from dataclasses import dataclass

from buildkit.lock import files
from buildkit.lock.entries import Entry
from buildkit.lock.files import AnyLock
from buildkit.lock.inputs import RayLock
from buildkit.matrix.plan.images import Image
from buildkit.util import versions


@dataclass(frozen=True)
class Layer:
    """A layer of Python packages, as the templates see it."""

    name: str
    list: str | None
    """Its lock's list, as in requirements-LIST.txt."""
    contexts: tuple[str, ...] = ()
    version: str = ""
    """For a folder that would ask git for its version."""
    options: str = ""
    app: str | None = None
    """The context of the application, whose files go to `workdir`."""
    workdir: str | None = None


def wheel_layers(locked: AnyLock) -> list[str]:
    """The layers of wheels that a lock has lists for."""
    return [name for name in ("dependencies", "ray", "extra") if f"requirements-{name}.txt" in locked.lists]


def _contexts_in(lock: RayLock, name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.context for each in lock.entries([f"requirements-{name}.txt"]) if each.context))


def located_layers(lock: RayLock) -> dict[str, Layer]:
    """The layers with wheels that the default index may lack."""
    return {
        name: Layer(name, name, _contexts_in(lock, name))
        for name in wheel_layers(lock)
        if "find_links" in lock.inputs or any(entry.origin for entry in lock.entries([f"requirements-{name}.txt"]))
    }


def source_layers(image: Image, lock: RayLock, app: Entry | None) -> list[Layer]:
    """Return the layers that are built from source. The application's own is the last."""
    version = str(versions.parse(image.version) or "0") if app else ""
    found = []
    if files.SOURCE in lock.lists:
        found.append(Layer("source", "source", _contexts_in(lock, "source")))
    if files.COMPILED in lock.lists:
        has_app = app is not None and app.context in _contexts_in(lock, "compiled")
        found.append(Layer("compiled", "compiled", _contexts_in(lock, "compiled"), version if has_app else ""))
    if app or files.PROJECT in lock.lists:
        listed, workdir = "project" if files.PROJECT in lock.lists else None, image.contents.workdir
        options = f"--project --workdir {shlex.quote(str(workdir))}" if app else "--project"
        found.append(
            Layer("app", listed, _contexts_in(lock, "project"), version, options, app.context if app else None, workdir)
        )
    return found
