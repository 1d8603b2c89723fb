"""The paths under `files`, `models` and `workdir`: whose they are, and what their layers must know of those below."""

from pathlib import PurePosixPath

from buildkit.errors import BadInput
from buildkit.matrix.model import Contents
from buildkit.matrix.plan.images import Image
from buildkit.recipes.dockerfile import Mount, Stage, pairs

HOME = "/home/ray"
PREFIX = "/opt/ray"
_SYSTEM_FOLDERS = ("bin", "etc", "lib", "lib32", "lib64", "root", "run", "sbin", "tmp", "usr", "var")
_MOUNTED = ("dev", "proc", "sys")


def is_under(path: str, folder: str) -> bool:
    """Whether `path` is that folder, or lies in it."""
    return PurePosixPath(path).is_relative_to(folder)


def _paths(contents: Contents) -> list[str]:
    return [*([contents.workdir] if contents.workdir else []), *contents.files.values(), *contents.models]


def require_visible(image: Image) -> None:
    """Refuse a path that no container would see."""
    for path in _paths(image.contents):
        for top in (top for top in _MOUNTED if is_under(path, f"/{top}")):
            cause = f"{image.id}: {path} cannot lie under /{top}, because the runtime mounts over that folder."
            raise BadInput(cause, "Put it under /opt.")


def users_folder(contents: Contents, path: str) -> str:
    """The outermost of the user's paths that holds this one. Every layer must give it the same owner."""
    holders = (PurePosixPath(each) for each in (HOME, *_paths(contents), path) if is_under(path, each))
    return str(min(holders, key=lambda each: len(each.parts)))


def is_in_system(path: str) -> bool:
    """Whether system packages may have links and folders along this path."""
    return any(is_under(path, f"/{top}") or is_under(f"/{top}", path) for top in _SYSTEM_FOLDERS)


def lower(stage: Stage) -> Mount:
    """Show steps/seal.py what lies below a layer."""
    return Mount("/lower", origin=stage)


def working_folder(contents: Contents) -> list[str]:
    """The instruction that names the working folder to steps/seal.py, if the base can have that folder."""
    if not contents.workdir or is_under(contents.workdir, HOME):
        return []
    return [pairs("ENV", {"WORKING_FOLDER": str(PurePosixPath(contents.workdir))})]
