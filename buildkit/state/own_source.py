"""The source that an image's version stands for: the team's own files, less the dependency files.

A revision may bring other dependencies under a published version. It may bring other source only with consent, which
`lock --revision` writes into the lock. That consent names one version, one revision and one state of the source.
"""

import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from buildkit import lock, recipes
from buildkit.lock import files as lock_files
from buildkit.matrix.plan.images import Image
from buildkit.state import fingerprint
from buildkit.state.fingerprint import Inputs
from buildkit.state.project import Project
from buildkit.util import files

_PROJECT_MARKERS = ("pyproject.toml", "setup.py", "go.mod")
_DEPENDENCY_FILES = (
    *("pyproject.toml", "uv.lock", "uv.toml", "poetry.lock", "pdm.lock", "pylock.toml", "pylock.*.toml"),
    *("Pipfile", "Pipfile.lock", "environment.yml", "environment.yaml", "pixi.toml", "pixi.lock", ".python-version"),
    *("requirements*.txt", "requirements*.in", "constraints*.txt", "requirements/*.txt", "requirements/*.in"),
)
_GO_DEPENDENCY_FILES = ("go.mod", "go.sum", "go.work", "go.work.sum", "vendor/*")


@dataclass(frozen=True)
class OwnSource:
    """Each path is relative to `root`, which is the folder of the matrix, or that of the operator's Go module."""

    image: Image
    root: Path
    every_file: Mapping[str, Sequence[Any]]
    """As in a snapshot: a file's hash and whether it is executable, or "link" and its target."""
    projects: Collection[str]
    """The folders that are the top of a project. A file with a dependency file's name is mere data elsewhere."""
    named_dependencies: Collection[str]
    commit: str | None
    """The commit of an operator that comes from git."""
    consent: str | None

    def is_dependency_file(self, path: str) -> bool:
        patterns = _DEPENDENCY_FILES if self.image.ray else _GO_DEPENDENCY_FILES
        names = (name for folder in self.projects if (name := path_inside(path, folder)))
        return path in self.named_dependencies or any(_matches(name, each) for name in names for each in patterns)

    @property
    def code(self) -> dict[str, Sequence[Any]]:
        return {path: content for path, content in self.every_file.items() if not self.is_dependency_file(path)}

    @property
    def digest(self) -> str:
        """Published lists carry this, so what goes into it must keep its form."""
        return files.hash_value(sorted(self.code.items()))

    @property
    def token(self) -> str:
        """What the lock holds as consent to publish this source under this revision."""
        return files.hash_value([self.image.version, self.image.revision, self.digest])


def path_inside(path: str, folder: str) -> str | None:
    """Return the path from the folder, which is empty for the folder itself. Return None for a path outside it."""
    if folder == ".":
        return None if path.startswith("../") else path
    return path[len(folder) + 1 :] if f"{path}/".startswith(f"{folder}/") else None


def _matches(name: str, pattern: str) -> bool:
    return ("/" in name) == ("/" in pattern) and fnmatchcase(name, pattern)


def _flat(tree: Mapping[str, Any], folder: str) -> Iterator[tuple[str, Sequence[Any]]]:
    for name, content in tree.items():
        path = posixpath.normpath(f"{folder}/{name}")
        yield from _flat(content, path) if isinstance(content, dict) else [(path, content)]


def of(project: Project, image: Image, inputs: Inputs) -> OwnSource | None:
    """Return None for Ray with none of the team's files, and for a version that is meant to move, as `nightly` is."""
    if image.is_moving(image.version):
        return None
    locked, recipe = inputs.lock, inputs.recipe
    root = (recipe.source() if recipe.source else project.root).resolve()
    listed = [*locked.entries(), *locked.entries(locked.tool_lists())]
    fetched = {entry.context for entry in listed if "folder" not in entry.origin}
    every_file: dict[str, Sequence[Any]] = {}
    for name, tree in inputs.described["contexts"].items():
        if name not in fetched:
            every_file.update(_flat(tree, os.path.relpath(recipe.contexts[name].folder().resolve(), root)))
    projects = {posixpath.dirname(path) or "." for path in every_file if posixpath.basename(path) in _PROJECT_MARKERS}
    if image.application:
        projects.add(os.path.relpath(image.application.folder, root))
    wheels = [wheel["path"] for wheel in locked.inputs.get("wheels", {}).values()]
    named = {posixpath.normpath(path) for path in (*image.contents.requirements, *wheels)}
    if conda := image.ray.conda_environment if image.ray else None:  # its files may have any name
        named |= {os.path.relpath(path, root) for path in (conda.path, conda.lock_file) if path}
    resolved = locked.resolved
    source = OwnSource(image, root, every_file, projects, named, resolved.get("commit"), resolved.get("source_consent"))
    return None if image.ray and not image.application and not source.code else source


def revise(project: Project, images: Sequence[Image], number: int | None) -> dict[str, int]:
    """Do what `lock --revision` does: set the revisions, and consent to publish them with the source as it is now."""
    revisions = lock.revise(project, images, number)
    for image in project.plan.images:
        if not (revisions.get(image.id) and recipes.recipe_of(project, image, lock.current(project, image)).contexts):
            continue
        inputs = fingerprint.take(project, image)
        if source := of(project, image, inputs):
            resolved = {**inputs.lock.resolved, "source_consent": source.token}
            lock_files.write(project.folder(image), replace(inputs.lock, resolved=resolved))
    return revisions
