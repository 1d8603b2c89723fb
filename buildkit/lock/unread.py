"""Refuse an app whose project says what it needs in a file that no reader takes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, first_few
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import RayImage
from buildkit.project import git, readers
from buildkit.project.readers import environments
from buildkit.project.readers.environments import pixi
from buildkit.project.readers.locked import applies
from buildkit.project.readers.pipenv import PipenvReader
from buildkit.project.readers.protocol import Reader
from buildkit.util import versions
from buildkit.util.arch import CONDA_SUBDIR, MACHINE, marker_environment

_HEAD_BYTES = 1 << 14


def _unmet(image: RayImage, lock: AnyLock, needed: list[Requirement]) -> Iterator[str]:
    entries = lock.entries()
    for arch in image.architectures:
        held = {"ray": image.ray_version}
        held |= {each.name: each.version for each in entries if each.applies_to(MACHINE[arch])}
        held |= lock.supplied_by_conda(arch)
        environment = marker_environment(arch, image.python)
        for each in needed:
            name = canonicalize_name(each.name)
            version = versions.parse(held.get(name) or "")
            is_met = name in held and (not version or each.specifier.contains(version, prereleases=True))
            if not (is_met or name in environments.INSTALLERS) and applies(each.marker, environment):
                yield f"{name}{each.specifier}"


def _require_pipfile_met(image: RayImage, lock: AnyLock, reader: Reader) -> None:
    """Pipenv's files may lie beside others, as long as the image has all that they ask for."""
    if isinstance(reader, PipenvReader):
        return
    path, needed = PipenvReader(reader.project).asked()
    if not (unmet := sorted(set(_unmet(image, lock, needed)))):
        return
    remedy = "Add that to the project's other dependencies or to 'pip', or delete the file if you no longer use it."
    if not reader.lock_file:
        step = "run `pipenv lock`" if path.name == "Pipfile" else "put its Pipfile back"
        remedy += f" To install what Pipenv has locked, {step} in {path.parent}."
    raise BadInput(f"{image.id}: {path} is not read, and the image would lack its {first_few(unmet, 6)}.", remedy)


def _is_lock_of_a_platform(path: Path, subdirs: list[str]) -> bool:
    """Whether it is what `conda list --explicit` or `conda-lock --kind` writes, for one of these platforms."""
    if path.name.endswith(tuple(f"{subdir}.lock.yml" for subdir in subdirs)):
        return True
    if path.suffix not in (".lock", ".txt") or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")
    return bool(re.search(r"^@EXPLICIT\s*$", head, re.M)) and any(f"/{subdir}/" in head for subdir in subdirs)


def _require_conda_locks_read(image: RayImage, reader: Reader) -> None:
    """Beside a lock that is installed, the others count as its exports."""
    folder, conda = reader.project.folder, reader.environment.conda if reader.environment else None
    if conda and (conda.lock_file or conda.path.name.endswith(".lock.yml")):
        return
    otherwise = "move it to another folder" if conda else "set `environment: none`"
    if (orphan := folder / "pixi.lock").is_file() and not pixi.manifest_in(folder):
        raise BadInput(
            f"{image.id}: {orphan} cannot be read without its pixi.toml.",
            f"Put that file back. If the image does not need these packages, {otherwise}.",
        )
    subdirs = [CONDA_SUBDIR[arch] for arch in image.architectures]
    beside = {folder, *([conda.path.parent] if conda else ()), *environments.own_folders(folder)}
    for path in sorted(path for each in beside for path in each.iterdir() if _is_lock_of_a_platform(path, subdirs)):
        if not (environments.is_for_developers(path.name) or git.ignored_among(path.parent, [path.name])):
            source = os.path.relpath(conda.path, folder) if conda else "environment.yml"
            command = " ".join([f"conda-lock lock -f {source}", *(f"-p {subdir}" for subdir in subdirs)])
            command = "pixi lock" if source.endswith(".toml") else command
            first = "Run" if conda else "List its packages in an environment.yml, and run"
            raise BadInput(
                f"{image.id}: {path} is a conda lock of one platform, which is not read.",
                f"{first} `{command}` in {folder}. If the image does not need those very packages, {otherwise}.",
            )


def require_none(image: RayImage, lock: AnyLock) -> None:
    """`lock` is the image's own, which says what it really gets."""
    if image.project and image.application:
        reader = readers.of(image.project)
        _require_pipfile_met(image, lock, reader)
        if not image.application.declines_conda:
            _require_conda_locks_read(image, reader)
