"""Remove what we wrote for this matrix and it no longer needs. Whatever may be another's stays."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from buildkit import matrix
from buildkit.commands.local.kept_images import KeptImages
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput, NotReady
from buildkit.matrix.planner import make_plan
from buildkit.state import ownership
from buildkit.state.project import Project
from buildkit.util import yamlfile

_IMAGES_KEY = re.compile(rb'^(ray|apps|operator) *:|^ {0,4}[{]?"(ray|apps|operator)" *:', re.MULTILINE)
_SUFFIXES = (".yaml", ".yml", ".json")
_BY_HAND = "delete it if you are done with it"


@dataclass
class Pruned:
    """What went, or in a dry run would go."""

    folders: list[Path] = field(default_factory=list)
    """Those under dockerfiles/ that lost the files that we wrote."""
    receipts: list[str] = field(default_factory=list)
    freed_bytes: int = 0
    kept: list[str] = field(default_factory=list)
    """What is not in the matrix and stays all the same, each with the reason."""
    unloaded: list[str] = field(default_factory=list)
    """The targets whose image `run` or `serve` had left in the engine."""


def _names_images(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return bool(_IMAGES_KEY.search(stream.read(yamlfile.MAX_BYTES)))
    except OSError:
        return True


def _may_be_a_matrix(path: Path) -> bool:
    """Whether a file that does not load may be a matrix all the same: half edited, or whole only with options."""
    is_named_so = "matrix" in path.name and path.suffix != ".json"
    return path.suffix in _SUFFIXES and (is_named_so or _names_images(path))


class _Owners:
    """Who may need a folder under dockerfiles/. A marker knows a matrix only by a file name, which may have changed."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.name = project.file.path.name

    @cached_property
    def other_matrices(self) -> dict[str, set[str] | None]:
        """The ids of the images of each other matrix in this folder; None for one that cannot be read."""
        found: dict[str, set[str] | None] = {}
        for path in sorted(self.project.root.iterdir()):
            if path.name == self.name or not path.is_file() or not (path.suffix in _SUFFIXES or _names_images(path)):
                continue
            try:
                found[path.name] = {image.id for image in make_plan(matrix.load(path)).images}
            except BadInput:
                if _may_be_a_matrix(path):
                    found[path.name] = None
        return found

    def rendered_by_others(self, marker: ownership.Marker) -> list[str]:
        return [name for name in marker.matrices if name != self.name and (self.project.root / name).exists()]

    def why_kept(self, folder: Path) -> str | None:
        """Say why a folder that is not in the plan stays. Return None only if it is this matrix's, and no other's."""
        if link := next((path for path in (folder, folder.parent) if path.is_symlink()), None):
            return f"{link.name} is a link, and nothing is removed through one"
        try:
            marker = ownership.read(folder)
        except BadInput as error:
            return error.cause
        rendered_by = marker.matrices
        owners = [name for name, ids in self.other_matrices.items() if ids and folder.name in ids]
        if owners := owners or self.rendered_by_others(marker):
            return f"it belongs to {owners[0]}"
        if rendered_by and self.name not in rendered_by:
            return f"it was rendered for {rendered_by[0]}, which may have been renamed or moved; {_BY_HAND}"
        if possible := [name for name, ids in self.other_matrices.items() if ids is None or not rendered_by]:
            return f"it may belong to {possible[0]}; {_BY_HAND}"
        if marker.overridden:
            return f"it {'came' if rendered_by else 'may have come'} from --operator-version; {_BY_HAND}"
        return None

    def unplanned(self) -> dict[Path, str | None]:
        """Return each generated folder that is not in the plan, with the reason why it stays, if it does."""
        project = self.project
        planned = {project.folder(image) for image in project.plan.images}
        return {folder: self.why_kept(folder) for folder in project.generated_folders() if folder not in planned}

    def disown(self, folder: Path) -> None:
        """Take this matrix out of a shared folder's marker, so that the last one to drop the image can remove it."""
        if folder.is_symlink() or folder.parent.is_symlink():
            return
        with suppress(BadInput):
            if self.rendered_by_others(marker := ownership.read(folder)):
                others = [name for name in marker.matrices if name != self.name]
                ownership.write(folder, marker.model_copy(update={"matrices": others}))


def orphans(project: Project) -> list[Path]:
    """Return the generated folders whose image has left this matrix."""
    return [folder for folder, why in _Owners(project).unplanned().items() if why is None]


def _remove_ours(folder: Path) -> None:
    ours = ownership.all_files(folder)
    for path in ours:
        path.unlink()
    for parent in sorted({parent for path in ours for parent in path.parents if parent.is_relative_to(folder)})[::-1]:
        with suppress(OSError):  # it holds a file of the user's
            parent.rmdir()


def _require_no_link(state: Path) -> None:
    """What lies behind a link may be shared with another project, whose needs we cannot see."""
    for path in (state, *(path for depth in ("*", "store/*", "store/*/*") for path in state.glob(depth))):
        if path.is_symlink() and path.is_dir():
            raise BadInput(
                f"{path} is a link, and nothing is removed through one.",
                "To keep the store on another disk, move the whole of the folder there, and name it with "
                "RAY_BUILDKIT_STATE instead of a link.",
            )


def _unload(project: Project, pruned: Pruned, arch: str | None, *, dry_run: bool) -> None:
    """The engine's copies only save time, so all of them go. Without any, no engine is needed."""
    kept = KeptImages(project)
    loaded = {tag: target for tag, target in kept.targets().items() if arch in (None, target.rpartition("-")[2])}
    if loaded and not dry_run:
        try:
            _ = (engine := Engine()).info
        except NotReady as error:
            pruned.kept.append(f"what `run` or `serve` left in the engine: {error.cause}")
            return
        kept.remove(engine, list(loaded))
    pruned.unloaded = sorted(set(loaded.values()))


def prune(project: Project, *, arch: str | None = None, everything: bool = False, dry_run: bool = False) -> Pruned:
    """With `everything`, the images and receipts of the matrix's own targets go too.

    With `arch`, only that architecture's receipts go, with what they alone hold. A lock is for all architectures.
    """
    _require_no_link(project.state)
    owners = _Owners(project)
    unplanned = owners.unplanned()
    pruned = Pruned(folders=[folder for folder, why in unplanned.items() if why is None and not arch])
    pruned.kept = [f"{folder}: {why}" for folder, why in unplanned.items() if why]
    foreign = {folder.name for folder, why in unplanned.items() if why}
    foreign |= {image for ids in owners.other_matrices.values() for image in ids or ()}
    planned = {target.id for target in project.plan.select()}

    def stays(target: str) -> bool:
        image, _, its_arch = target.rpartition("-")
        if arch not in (None, its_arch):
            return True
        return not everything if target in planned else image in foreign

    receipts, damaged = project.receipts.survey()
    held = {receipt.target: [receipt.image, *receipt.attachments.values()] for receipt in receipts}
    held |= {target: [image] for target, image in project.store.named().items() if target in damaged}
    pruned.receipts = sorted(target for target in {*held, *damaged} if not stays(target))
    pruned.kept += [f"{error.cause} {error.remedy}" for target, error in damaged.items() if stays(target)]
    needed = [entry for target, entries in held.items() if stays(target) for entry in entries]
    given_up = [entry for target, entries in held.items() if not stays(target) for entry in entries]
    if not dry_run:
        for target in pruned.receipts:
            project.receipts.remove(target)
        of_others = set(project.receipts.tested_digests()) - {entry.digest for entry in given_up} if arch else set()
        project.receipts.forget_passes({entry.digest for entry in needed} | of_others)
        project.index_store()
        for folder, why in unplanned.items():
            if folder in pruned.folders:
                _remove_ours(folder)
            elif why:
                owners.disown(folder)
    _unload(project, pruned, arch, dry_run=dry_run)
    pruned.freed_bytes = project.store.prune(needed, among=given_up if arch else None, dry_run=dry_run)
    return pruned
