"""Find the files of a project that no image may hold."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from buildkit.errors import BadInput
from buildkit.kuberay import deploy_entries
from buildkit.project import git
from buildkit.project.exclusions import Exclusions
from buildkit.state import ownership
from buildkit.state.project import Project

_WARNED: WeakKeyDictionary[Project, set[str]] = WeakKeyDictionary()
_DEPLOY_FILES: WeakKeyDictionary[Project, list[Path]] = WeakKeyDictionary()
"""Like its matrix, a project's kustomizations are read once, and not again for each image."""


def _matrices(project: Project) -> Iterator[Path]:
    """A matrix may hold a login. So may each other matrix that shares its dockerfiles/."""
    names = {project.file.path.name}
    for folder in project.generated_folders():
        with suppress(BadInput):  # `render` reports a damaged marker to the matrix that it belongs to
            if marker := ownership.read(folder):
                names.update(marker.matrices)
    for name in names:
        yield project.root.resolve() / name
        yield (project.root / name).resolve()


def _deploy_files(project: Project) -> Iterator[Path]:
    """These name an image by its digest, so they cannot also decide it."""
    applications = [image.application for image in project.plan.images if image.application]
    for entry in {entry for application in applications for entry in application.deploy}:
        named = entry.values if isinstance(entry, deploy_entries.Chart) else [entry]
        yield from (path.parent.resolve() / path.name for path in named if path.is_symlink())
        for path in map(Path.resolve, deploy_entries.paths_of(entry)):
            if held := next((each for each in applications if each.folder.resolve().is_relative_to(path)), None):
                raise BadInput(
                    f"`deploy` names {path}, which holds the project of the app {held.name}.",
                    "Name the manifest files, or move them into a folder of their own.",
                )
            yield path


def _written_by_init(root: Path) -> Iterator[Path]:
    """Each is known by a mark in it, so a user's own file of the same name still reaches the image."""
    top = git.nearest_checkout(root) or root
    ci_files = [top / ".gitlab-ci.yml", *top.glob(".gitlab/*.yml"), *top.glob(".github/workflows/*.yml")]
    marks = dict.fromkeys(ci_files, b"RAY_BUILDKIT_SOURCE")
    marks[root / "Makefile"] = b"# make images [REGISTRY=host/prefix]"
    marks[root / ".gitattributes"] = b"# ray-buildkit generates these files."
    for path, mark in marks.items():
        with suppress(OSError):
            if mark in path.read_bytes():
                yield path


def of(project: Project) -> Exclusions:
    """Return what the project adds to the rules of each context. A warning is given once for all of its images."""
    warned = _WARNED.setdefault(project, set())

    def warn(text: str) -> None:
        if text not in warned:
            warned.add(text)
            project.progress.warn(text)

    if project not in _DEPLOY_FILES:
        _DEPLOY_FILES[project] = list(_deploy_files(project))
    outputs = project.outputs_now()
    outputs.warn = warn
    never = [*_matrices(project), *_DEPLOY_FILES[project]]
    from_init = list(_written_by_init(project.root.resolve()))
    return Exclusions(outputs, never, from_init, project.state.resolve() / "sources", warn)
