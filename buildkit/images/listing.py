"""List the files that an image takes from the user's folders, for `plan --files`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.matrix.plan.images import Image
from buildkit.project.context import Context
from buildkit.project.git import Checkout, is_tracked
from buildkit.project.selection import Selection
from buildkit.recipes.ray import contexts
from buildkit.state import never_copied, render
from buildkit.state.project import Project


@dataclass(frozen=True, order=True)
class Taken:
    """One file or link that an image takes."""

    path: str
    """Where it lies, relative to the matrix's folder."""
    size: int


def _contexts(project: Project, image: Image) -> Iterable[Context]:
    try:
        return render.recipe_of(project, image).contexts.values()
    except BadInput as error:
        project.progress.warn(f"Only the project and the `files` of {image.id} are listed, because {error.cause}")
    found = []
    if image.application and image.ray:
        found.append(contexts.of_folder(project, image.ray, image.application.folder))
    if image.contents.files:
        found.append(Context(lambda: project.root, tuple(image.contents.files), image.contents.ignore))
    return found


def files_of(project: Project, image: Image) -> list[Taken]:
    """Return the files that the builder would get, in order. Those of a git source are not listed."""
    root, exclusions, found = project.root.resolve(), never_copied.of(project), set()
    for context in _contexts(project, image):
        selection = Selection(context, exclusions)
        for entry in selection.own_files():
            if entry.status:
                found.add(Taken(os.path.relpath(selection.root / entry.name, root), entry.status.st_size))
    return sorted(found)


def named_files(project: Project, image: Image) -> list[Path]:
    """Return the files that decide the image's lock or recipe, and that need not be in any of its contexts."""
    named = [project.root / name for name in (*image.contents.requirements, *image.contents.ca_certificates)]
    conda = image.conda_environment
    return [*named, *(filter(None, (conda.path, conda.lock_file)) if conda else ())]


def uncommitted(project: Project, image: Image) -> list[Path]:
    """List the image's files that differ from HEAD of the matrix's checkout: edited, added, deleted or untracked."""
    checkout = Checkout.around(project.root)
    if checkout is None:
        return []
    exclusions, changed = never_copied.of(project), [*checkout.edited(), *checkout.untracked()]
    found = {path.resolve() for path in named_files(project, image)}.intersection(changed)
    # The image holds a certificate itself, so one that git ignores counts too, as it would under `files`.
    certificates = ((project.root / name).resolve() for name in image.contents.ca_certificates)
    found |= {path for path in certificates if path.is_file() and not is_tracked(path)}
    selections = (Selection(context, exclusions) for context in _contexts(project, image))
    return sorted(found.union(*(selection.uncommitted(changed) for selection in selections)))
