"""What a lock depends on: the matrix's keys, and the files that they name."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from typing_extensions import TypedDict

from buildkit.errors import BadInput
from buildkit.lock.files import BaseInputs, BaseResolved, Lock
from buildkit.matrix.values import requirement
from buildkit.plan import tags
from buildkit.plan.images import RayImage
from buildkit.util import files, yamlfile
from buildkit.util.arch import MACHINE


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


class RayResolved(BaseResolved):
    """What it pins beside its lists."""

    python: str
    ray: str
    as_of: str | None


RayLock = Lock[RayInputs, RayResolved]


def ray_inputs(root: Path, image: RayImage) -> RayInputs:
    """Reads the files that the matrix names."""
    listed = (line for name in image.contents.requirements for line in _requirements(root / name, ()))
    return {
        "ray": image.version,
        "python": image.python,
        "architectures": list(image.architectures),
        "base": image.base,
        "extras": list(image.extras),
        "pip": sorted({*image.contents.pip, *listed}),
        "resolve_as_of": image.resolve_as_of.isoformat() if image.resolve_as_of else None,
        "wheels": {arch: _wheel(root, image, arch) for arch in image.architectures if image.wheels},
    }


def _requirements(path: Path, parents: tuple[Path, ...]) -> Iterator[str]:
    if path.resolve() in parents:
        raise BadInput(f"{path} includes itself.", "Remove that -r line.")
    pending = ""
    for number, raw in enumerate(yamlfile.read_text(path).split("\n"), 1):
        line = pending + re.sub(r"(^|\s)#.*", "", raw).strip()
        if line.endswith("\\"):
            pending = line[:-1] + " "
            continue
        pending, line = "", re.sub(r"\s--hash[= ]\S+", "", line).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line):
            yield from _requirements(path.parent / included[1], (*parents, path.resolve()))
        elif line.startswith("-"):
            option = re.split(r"[ =]", line)[0]
            remedy = "List packages only. A mirror goes under 'indexes' in the matrix."
            raise BadInput(f"{path}:{number}: the option {option} cannot be locked.", remedy)
        elif line:
            try:
                yield requirement(line)
            except ValueError as error:
                raise BadInput(f"{path}:{number}: {error}") from None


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
