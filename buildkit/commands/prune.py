"""Remove what we wrote for this matrix and it no longer needs. Whatever may be another's stays."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from buildkit import matrix
from buildkit.errors import BadInput
from buildkit.state import format1, ownership
from buildkit.state.project import Project


@dataclass
class Pruned:
    """What went, or in a dry run would go."""

    folders: list[Path] = field(default_factory=list)
    """Those under dockerfiles/ that lost the files that we wrote."""
    receipts: list[str] = field(default_factory=list)
    freed_bytes: int = 0
    kept: list[str] = field(default_factory=list)
    """What is not in the matrix and stays all the same, each with the reason."""


def _is_matrix(path: Path) -> bool:
    try:
        found = matrix.load(path).matrix
    except BadInput:
        return "matrix" in path.name and path.suffix != ".json"  # it may only be half edited
    return bool(found.model_fields_set)


def _other_matrices(project: Project, folder: Path) -> list[str]:
    """Those that have rendered the folder. Without a marker, any might have."""
    marker = ownership.read(folder)
    if marker:
        names = [name for name in marker.matrices if (project.root / name).exists()]
    else:
        candidates = (path for path in project.root.iterdir() if path.suffix in (".yaml", ".yml", ".json"))
        names = sorted(path.name for path in candidates if _is_matrix(path))
    return [name for name in names if name != project.file.path.name]


def _why_kept(project: Project, folder: Path) -> str | None:
    """Why a folder that is not in the plan stays; None if it is this matrix's to remove."""
    try:
        marker, others = ownership.read(folder), _other_matrices(project, folder)
    except BadInput as error:
        return error.cause
    if others:
        return f"it {'belongs' if marker else 'may belong'} to {others[0]}"
    if marker.overridden if marker else folder.name.startswith(format1.OVERRIDABLE):
        return f"it {'came' if marker else 'may have come'} from --operator-version; delete it if you are done with it"
    return None


def _unplanned(project: Project) -> dict[Path, str | None]:
    planned = {project.folder(image) for image in project.plan.images}
    return {folder: _why_kept(project, folder) for folder in project.generated_folders() if folder not in planned}


def orphans(project: Project) -> list[Path]:
    """Generated folders whose image has left this matrix."""
    return [folder for folder, why in _unplanned(project).items() if why is None]


def _remove_ours(folder: Path) -> None:
    ours = ownership.all_files(folder)
    for path in ours:
        path.unlink()
    for parent in sorted({parent for path in ours for parent in path.parents if parent.is_relative_to(folder)})[::-1]:
        with suppress(OSError):  # it holds a file of the user's
            parent.rmdir()


def _disown(project: Project, folder: Path) -> None:
    """So that the last matrix to drop a shared image can remove it."""
    with suppress(BadInput):
        if (marker := ownership.read(folder)) and (others := _other_matrices(project, folder)):
            ownership.write(folder, marker.model_copy(update={"matrices": others}))


def prune(project: Project, *, everything: bool = False, dry_run: bool = False) -> Pruned:
    """With `everything`, the images and receipts of the matrix's own targets go too."""
    unplanned = _unplanned(project)
    pruned = Pruned(folders=[folder for folder, why in unplanned.items() if why is None])
    pruned.kept = [f"{folder}: {why}" for folder, why in unplanned.items() if why]
    foreign = {folder.name for folder, why in unplanned.items() if why}
    planned = set() if everything else {target.id for target in project.plan.select()}

    def stays(target: str) -> bool:
        return target in planned or target.rpartition("-")[0] in foreign

    receipts, damaged = project.receipts.survey()
    pruned.receipts = sorted(target for target in (*(r.target for r in receipts), *damaged) if not stays(target))
    pruned.kept += [f"{error.cause} {error.remedy}" for target, error in damaged.items() if stays(target)]
    needed = [entry for r in receipts if stays(r.target) for entry in (r.image, *r.attachments.values())]
    needed += [image for target, image in project.store.named().items() if target in damaged and stays(target)]
    if not dry_run:
        for target in pruned.receipts:
            project.receipts.remove(target)
        project.receipts.forget_passes({entry.digest for entry in needed})
        project.index_store()
        for folder, why in unplanned.items():
            if why:
                _disown(project, folder)
            else:
                _remove_ours(folder)
    pruned.freed_bytes = project.store.prune(needed, dry_run=dry_run)
    return pruned
