"""What a lock depends on: the matrix's keys, and the files that they name."""

import os
import re
from pathlib import Path
from typing import Annotated, Final, Literal, NotRequired

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from pydantic import Field
from typing_extensions import TypedDict

from buildkit.errors import BadInput
from buildkit.lock import locations, wanted
from buildkit.lock.files import BaseInputs, BaseResolved, Lock
from buildkit.lock.pyproject import PythonProject
from buildkit.lock.wanted import Wanted
from buildkit.plan import tags
from buildkit.plan.images import RayImage
from buildkit.util import files
from buildkit.util.arch import MACHINE

PACKING: Final = 2


class LocalWheel(TypedDict):
    """One of the files under `ray.wheels`."""

    path: str
    version: str
    sha256: str


class RayInputs(BaseInputs):
    """What the lock of an image with Ray depends on."""

    ray: str
    python: str
    architectures: list[str]
    extras: list[str]
    pip: list[str]
    resolve_as_of: str | None
    wheels: dict[str, LocalWheel]
    constraints: NotRequired[list[str]]
    extra_indexes: NotRequired[list[list[str]]]
    """In order: each one's name, and the packages that are tied to it."""
    find_links: NotRequired[list[str]]
    prefer_binary: NotRequired[bool]
    compile: NotRequired[list[str]]
    project: NotRequired[dict[str, str]]
    """For each project's folder, a hash of what says its dependencies."""


class RayResolved(BaseResolved):
    """What it pins beside its lists."""

    python: str
    ray: str
    as_of: str | None
    undated: NotRequired[list[str]]
    """Packages that were moved past that day."""
    apt: NotRequired[list[str]]
    """The matrix's entries that the system packages were resolved for. Absent if those are not locked."""
    packing: NotRequired[Literal[2]]
    """How the layers are made. Without it they are as in release 0.1.0, so that such a lock keeps its digests."""
    revision: NotRequired[Annotated[int, Field(ge=0, strict=True)]]


RayLock = Lock[RayInputs, RayResolved]


def wanted_by(root: Path, image: RayImage, app: PythonProject | None = None) -> Wanted:
    """All that is asked for beside Ray, as far as can be told without running uv."""
    found = wanted.of(root, image.contents)
    for project in (*_folders(found), *([app] if app else [])):
        project.lend(found)
    return found


def _folders(found: Wanted) -> list[PythonProject]:
    return [PythonProject(each.path.resolve()) for each in found.located if each.path and each.path.is_dir()]


def _link(link: str | Path, root: Path) -> str:
    if isinstance(link, str):
        return f"url:{locations.key(link)}"
    listed = {path.name: files.hash_file(path) for path in link.glob("*") if path.is_file()}
    return f"path:{os.path.relpath(link, root)}#{files.hash_value(listed)[:16]}"


def ray_inputs(root: Path, image: RayImage, app: PythonProject | None = None) -> RayInputs:
    """Reads the files that the matrix names. An index is known by its name alone, so that it may move."""
    asked = wanted_by(root, image, app)
    inputs: RayInputs = {
        "ray": image.version,
        "python": image.python,
        "architectures": list(image.architectures),
        "base": image.base,
        "extras": list(image.extras),
        "pip": sorted({*asked.named, *(each.stored(root) for each in asked.located)}),
        "resolve_as_of": image.resolve_as_of.isoformat() if image.resolve_as_of else None,
        "wheels": {arch: _wheel(root, image, arch) for arch in image.architectures if image.wheels},
    }
    # A key that says nothing is left out, so that older locks stay current.
    if asked.constraints:
        inputs["constraints"] = sorted(set(asked.constraints))
    if asked.indexes:
        inputs["extra_indexes"] = [[name, *index.packages] for name, index in asked.indexes.items()]
    if asked.links:
        inputs["find_links"] = [_link(link, root) for link in asked.links]
    if asked.prefer_binary:
        inputs["prefer_binary"] = True
    if image.contents.compile:
        inputs["compile"] = sorted(image.contents.compile)
    if projects := (*_folders(asked), *([app] if app else [])):
        inputs["project"] = {os.path.relpath(each.folder, root.resolve()): each.digest() for each in projects}
    return inputs


def _wheel(root: Path, image: RayImage, arch: str) -> LocalWheel:
    interpreter = tags.python_tag(image.python).replace("py", "cp")
    found = []
    for entry in (root / name for name in image.wheels):
        if not entry.exists():
            raise BadInput(f"{entry}, listed under ray.wheels, does not exist.", "Correct the path.")
        for path in sorted(entry.glob("ray-*.whl")) if entry.is_dir() else [entry]:
            try:
                name, version, _, offered = parse_wheel_filename(path.name)
            except InvalidWheelFilename:
                raise BadInput(f"{path} is not named as a wheel.", "Keep the name that it was built with.") from None
            fits = (t.interpreter == interpreter and t.platform.endswith(MACHINE[arch]) for t in offered)
            if name == "ray" and any(fits) and re.fullmatch(r"[\w.+-]+", path.name, re.ASCII):
                found.append((path, version))
    if len(found) != 1:
        raise BadInput(
            f"{image.id}-{arch}: ray.wheels holds {len(found)} Ray wheels for {interpreter} on {MACHINE[arch]}.",
            "Give exactly one, or exclude that cell.",
        )
    path, version = found[0]
    return {"path": path.relative_to(root).as_posix(), "version": str(version), "sha256": files.hash_file(path)}
