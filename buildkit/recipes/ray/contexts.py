"""The build contexts of what the builder does not download: an app's project, and packages in files, folders or git."""

from dataclasses import replace
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.lock.entries import Entry
from buildkit.lock.python import indexes
from buildkit.lock.python.sources import all_wanted
from buildkit.lock.workspace import Workspace
from buildkit.matrix.model import AppStep, Step
from buildkit.matrix.plan import toolsets
from buildkit.matrix.plan.images import RayImage
from buildkit.project.context import Context
from buildkit.project.pyproject import PythonProject
from buildkit.project.wanted import Wanted

# What tools leave in a project's folder, whether or not an ignore file says so.
_LEFTOVERS = (".venv/", "__pycache__/", "*.egg-info/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/")


def of_folder(project: Workspace, image: RayImage, folder: Path) -> Context:
    """A project, under its own ignore files and those of its workspace and of the matrix's folder."""
    root = project.root.resolve()
    above = {PythonProject(folder).workspace.folder, root} & set(folder.parents)
    ours = ("/matrix.schema.json",) if folder == root else ()
    ignore = (*_LEFTOVERS, *ours, *image.contents.ignore)
    # Named as well, so that an ignore file that leaves it out is an error.
    needed = ("pyproject.toml",) if (folder / "pyproject.toml").is_file() else ()
    return Context(lambda: folder, (".", *needed), ignore, gitignore=True, above=tuple(sorted(above)))


def of_inputs(project: Workspace, image: RayImage, step: Step) -> Context:
    """The inputs of a step. They lie in the app's project if it is the app's own step, and else beside the matrix."""
    folder = image.application.folder if image.application and isinstance(step, AppStep) else project.root.resolve()
    return replace(of_folder(project, image, folder), paths=step.inputs, is_excerpt=True)


def of_package(project: Workspace, image: RayImage, entry: Entry) -> Context:
    """The context that a lock's entry names."""
    root = project.root.resolve()
    if "folder" in entry.origin:
        return of_folder(project, image, (root / entry.origin["folder"]).resolve())
    if "file" in entry.origin:
        path = root / entry.origin["file"]
        return Context(lambda: path.parent, (path.name,), dockerignore=False)
    return Context(lambda: _checkout(project, image, entry), ignore=("/.dockerignore",), dockerignore=False)


def index_secret(project: Workspace, image: RayImage) -> str:
    """The indexes and downloads with their logins, as the steps read them."""
    return indexes.secret(_wanted(project, image), project.mirrors.python)


def _wanted(project: Workspace, image: RayImage) -> Wanted:
    image = toolsets.with_tools(image, toolsets.of(image.contents))
    return all_wanted(project.root, image, image.project, project.mirrors.python)


def _checkout(project: Workspace, image: RayImage, entry: Entry) -> Path:
    url = indexes.downloads(_wanted(project, image)).get(entry.origin["git"])
    if url is None:
        raise BadInput(f"nothing says any more where {entry.name} is.", "Run `ray-buildkit lock --upgrade`.")
    folder, _ = project.sources.checkout(url, entry.origin["commit"])
    return folder
