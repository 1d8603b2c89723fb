"""Which files of a folder under dockerfiles/ we wrote, and for which matrix. Nothing else is ever removed."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ValidationError

from buildkit.build import format1
from buildkit.errors import BadInput
from buildkit.lock import files as lock_files
from buildkit.util import files

FORMAT = 1
MARKER = "generated.json"
_REMEDY = "Delete it, and run `ray-buildkit render`."


def _inside(name: str) -> str:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise ValueError(f"{name} is outside the folder")
    return name


class Marker(BaseModel):
    """The content of generated.json."""

    format: int = FORMAT
    matrices: list[str]
    """The files, beside dockerfiles/, that have rendered this folder."""
    overridden: bool
    """Whether the image came from an option such as --operator-version, so that no matrix need list it."""
    files: list[Annotated[str, AfterValidator(_inside)]]


def read(folder: Path) -> Marker | None:
    """None for a folder that was only locked, or was rendered before there were markers."""
    path = folder / MARKER
    if not path.exists():
        return None
    try:
        return Marker.model_validate(files.read_versioned(path, FORMAT, _REMEDY))
    except ValidationError as error:
        raise BadInput(f"{path} is damaged ({files.first_problem(error)}).", _REMEDY) from None


def write(folder: Path, marker: Marker) -> None:
    """An unchanged marker is left alone."""
    if marker != read(folder):
        files.write_json(folder / MARKER, marker.model_dump())


def claim(folder: Path, matrix: str, names: Iterable[str], *, overridden: bool) -> None:
    """Note that `matrix` has rendered these files."""
    before = read(folder)
    matrices = {matrix, *(before.matrices if before else ())}
    write(folder, Marker(matrices=sorted(matrices), overridden=overridden, files=sorted(names)))


def rendered_files(folder: Path) -> list[str]:
    """The files that `render` last wrote there."""
    marker = read(folder)
    return marker.files if marker else list(format1.RENDERED)


def all_files(folder: Path) -> list[Path]:
    """Those, and the lock's."""
    names = [*rendered_files(folder), *lock_files.LISTS, lock_files.LOCK, MARKER]
    return [folder / name for name in names if (folder / name).is_file()]
