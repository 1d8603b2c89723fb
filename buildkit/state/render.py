"""Write the recipes to dockerfiles/: a folder for each image, and one for the scripts that all of them run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from buildkit import lock, recipes
from buildkit.errors import BadInput
from buildkit.matrix.plan.images import Image
from buildkit.recipes import tools
from buildkit.recipes.protocol import Recipe
from buildkit.state import ownership
from buildkit.state.project import Project
from buildkit.util import files


def recipe_of(project: Project, image: Image) -> Recipe:
    """Refuses an image whose lock is not current."""
    return recipes.recipe_of(project, image, lock.current(project, image))


def generated(recipe: Recipe) -> dict[str, str]:
    """The files that a recipe puts beside its lock."""
    return {"Dockerfile": recipe.dockerfile, **recipe.files}


def rendered(project: Project, image: Image) -> dict[str, str]:
    """The files of an image's folder, other than its lock."""
    return generated(recipe_of(project, image))


def differences(folder: Path, wanted: Mapping[str, str]) -> dict[Path, str | None]:
    """Each file that is not as wanted, with its right content; None for one that we wrote and no longer need."""
    wrong: dict[Path, str | None] = {}
    for name, text in wanted.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != text.encode():
            wrong[path] = text
    for name in ownership.rendered_files(folder):
        if name not in wanted:
            wrong[folder / name] = None
    return wrong


def drift_of_steps(project: Project) -> dict[Path, str | None]:
    """That folder holds every script, whichever are run, so that all matrices which share it write the same."""
    return differences(project.steps_folder, tools.scripts())


def drift(project: Project, images: Sequence[Image]) -> dict[Path, str | None]:
    """The `differences` of these images' folders."""
    wrong = drift_of_steps(project)
    for image in images:
        wrong |= differences(project.folder(image), rendered(project, image))
    return wrong


def _require_ours(folder: Path, wanted: Mapping[str, str]) -> None:
    """Refuse to write through a link, or over a file that is not as we wrote it."""
    for name in (ownership.MARKER, *wanted):
        if link := ownership.link_to(folder, name):
            raise BadInput(
                f"{link} is a link, and ray-buildkit does not write through one.",
                "Remove the link, or put a copy of what it points to in its place.",
            )
    ours = ownership.rendered_files(folder)
    for name, text in wanted.items():
        path = folder / name
        if name in ours or not path.exists():
            continue
        if not path.is_file() or ownership.checksum(path.read_bytes()) != ownership.checksum(text.encode()):
            raise BadInput(
                f"{path} was written or edited by hand, so ray-buildkit does not overwrite it.",
                "Move it elsewhere or delete it, and run the command again. "
                "To change a generated Dockerfile, extend its template in templates/ beside the matrix.",
            )


def write(project: Project, images: Sequence[Image]) -> list[Path]:
    """Bring the images' folders up to date, and return the files that changed. After a refusal, none has."""
    folders = [(project.folder(image), rendered(project, image), project.is_overridden(image)) for image in images]
    folders.append((project.steps_folder, tools.scripts(), False))
    for folder, wanted, _ in folders:
        _require_ours(folder, wanted)
    changed: list[Path] = []
    for folder, wanted, is_overridden in folders:
        for path, text in differences(folder, wanted).items():
            if text is None:
                _remove(path)
            else:
                files.write_atomic(path, text)
            changed.append(path)
        ownership.claim(folder, project.file.path.name, wanted, overridden=is_overridden)
    return changed


def _remove(path: Path) -> None:
    path.unlink()
    with suppress(OSError):  # its folder holds other files
        path.parent.rmdir()
