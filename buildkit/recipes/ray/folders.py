"""The build context of a Python project's folder."""

from pathlib import Path

from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import RayImage
from buildkit.project.context import Context
from buildkit.project.pyproject import PythonProject

# What tools leave in a project's folder, whether or not an ignore file says so.
_LEFTOVERS = (".venv/", "__pycache__/", "*.egg-info/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/")


def context_of(project: Workspace, image: RayImage, folder: Path) -> Context:
    """A project, under its own ignore files and those of its workspace and of the matrix's folder."""
    root = project.root.resolve()
    above = {PythonProject(folder).workspace.folder, root} & set(folder.parents)
    ours = ("/matrix.schema.json",) if folder == root else ()
    ignore = (*_LEFTOVERS, *ours, *image.contents.ignore)
    # Named as well, so that an ignore file that leaves it out is an error.
    needed = ("pyproject.toml",) if (folder / "pyproject.toml").is_file() else ()
    return Context(lambda: folder, (".", *needed), ignore, gitignore=True, above=tuple(sorted(above)))
