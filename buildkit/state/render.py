"""Recipes -> dockerfiles/."""

from collections.abc import Sequence
from pathlib import Path

from buildkit import lock
from buildkit.matrix.plan.images import Image
from buildkit.recipes.protocol import Recipe
from buildkit.state import ownership
from buildkit.state.project import Project
from buildkit.util import files


def recipe_of(project: Project, image: Image) -> Recipe:
    """Refuses an image whose lock is not current."""
    return project.kind(image).recipe(project, image, lock.current(project, image))


def generated(recipe: Recipe) -> dict[str, str]:
    """The files that a recipe puts beside its lock."""
    return {"Dockerfile": recipe.dockerfile, **recipe.files}


def rendered(project: Project, image: Image) -> dict[str, str]:
    """The files of an image's folder, other than its lock."""
    return generated(recipe_of(project, image))


def differences(folder: Path, wanted: dict[str, str]) -> dict[Path, str | None]:
    """Each file that is not as wanted, with its right content; None for one that we wrote and no longer need."""
    wrong: dict[Path, str | None] = {}
    for name, text in wanted.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != text.encode():
            wrong[path] = text
    for name in ownership.rendered_files(folder):
        if name not in wanted and (folder / name).exists():
            wrong[folder / name] = None
    return wrong


def drift(project: Project, images: Sequence[Image]) -> dict[Path, str | None]:
    """The `differences` of these images' folders."""
    wrong: dict[Path, str | None] = {}
    for image in images:
        wrong |= differences(project.folder(image), rendered(project, image))
    return wrong


def write(project: Project, images: Sequence[Image]) -> list[Path]:
    """Bring the images' folders up to date; return the files that changed. A user's own files there stay."""
    changed: list[Path] = []
    for image in images:
        folder, wanted = project.folder(image), rendered(project, image)
        for path, text in differences(folder, wanted).items():
            if text is None:
                path.unlink()
            else:
                files.write_atomic(path, text)
            changed.append(path)
        ownership.claim(folder, project.file.path.name, wanted, overridden=project.is_overridden(image))
    return changed
