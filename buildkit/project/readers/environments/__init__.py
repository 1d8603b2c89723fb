"""Find and read a project's conda environment.

An environment is named by its file's path from the project's folder, or by its name in the folder's pixi manifest.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.project import git
from buildkit.project.readers.environments import environment_yml, pixi
from buildkit.project.readers.environments.described import Described, name_of

NONE = "none"
"""The value of the key `environment` for an app that takes none."""
INSTALLERS = ("python", "pip", "setuptools", "wheel", "uv", "poetry", "pdm", "pipenv")
FOR_DEVELOPERS = re.compile(r"dev|develop|development|tests?|testing|docs?|lint|typing|ci")
_USUAL = ("environment", "conda-lock")
_FOR_ENVIRONMENTS = re.compile(r"(conda[-_]?)?(envs?|environments?)|conda|requirements")
_NOT_THE_APPS = re.compile(r"\..*|node_modules|build|dist|binder|examples?|notebooks?|benchmarks?")
_OF_ANOTHER_PROJECT = ("pyproject.toml", "pixi.toml", "pyvenv.cfg", "conda-meta", "MLmodel")


def is_file_name(name: str) -> bool:
    """Whether an environment is named by a file, and not by its name in a pixi manifest."""
    return name.endswith((".yml", ".yaml", ".toml"))


def _locks(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.glob("*.y*ml")) if environment_yml.is_lock(path)]


def read(folder: Path, name: str) -> Described:
    """Read an environment of the project in `folder`. A file that conda-lock has locked comes with that lock."""
    if not is_file_name(name):
        return pixi.read(pixi.manifest_in(folder) or folder / "pixi.toml", name)
    path = Path(os.path.normpath(folder / name))
    if path.suffix == ".toml":
        return pixi.read(path, "default")
    made_from = (each for each in _locks(path.parent, folder) if path.resolve() in environment_yml.sources_of(each))
    lock = path if environment_yml.is_lock(path) else next(made_from, None)
    return environment_yml.read(environment_yml.sources_of(lock) if lock else [path], lock)


def files_in(folder: Path) -> list[str]:
    """Return the folder's environment files. A lock stands for those that it was made from."""
    locks = _locks(folder)
    covered = {*locks, *(path for lock in locks for path in environment_yml.sources_of(lock))}
    others = (path for path in sorted(folder.glob("*.y*ml")) if path.is_file() and path not in covered)
    found = (path for path in others if environment_yml.is_environment(path))
    return [path.name for path in (*locks, *found)]


def all_in(folder: Path) -> list[str]:
    """Return the name of every environment in a folder."""
    manifest = pixi.manifest_in(folder)
    return [*(pixi.names_in(manifest) if manifest else ()), *files_in(folder)]


def asks_for_ray(folder: Path, name: str) -> bool:
    """Whether an environment can be read, and has Ray."""
    with suppress(BadInput):
        return any(each.name.lower() == "ray" for each in read(folder, name).requirements)
    return False


def is_for_developers(name: str) -> bool:
    """Whether a word of a name or a path says that it is for tests, docs or the like."""
    return any(map(FOR_DEVELOPERS.fullmatch, re.split(r"[\W_]", name)))


def _folders_below(folder: Path, depth: int = 2) -> Iterator[Path]:
    """Yield the folders near the top of a project, without those that serve something other than the app."""
    for name in sorted(next(os.walk(folder), ("", [], []))[1]) if depth else ():
        is_apart = _NOT_THE_APPS.fullmatch(name) or is_for_developers(name)
        if not (is_apart or any(os.path.exists(folder / name / mark) for mark in _OF_ANOTHER_PROJECT)):
            yield folder / name
            yield from _folders_below(folder / name, depth - 1)


def own_folders(folder: Path) -> list[Path]:
    """Return a project's folders that are named for its environments, such as envs/."""
    named = (each for each in _folders_below(folder, 1) if _FOR_ENVIRONMENTS.fullmatch(each.name))
    return [each for each in named if os.access(each, os.R_OK)]


def _speaks_for_itself(folder: Path, name: str) -> bool:
    """A chart's template may have the usual name too, but it cannot be read."""
    with suppress(BadInput):
        read(folder, name)
        return Path(name).stem in _USUAL or asks_for_ray(folder, name)
    return False


def _files_below(folder: Path) -> list[str]:
    """Return the environments in a folder such as envs/, and those that speak for themselves in one with no code."""
    found, own = [], own_folders(folder)
    covered = {path for lock in _locks(folder) for path in environment_yml.sources_of(lock)}
    for below in _folders_below(folder):
        for path in (below / name for name in files_in(below)):
            name = path.relative_to(folder).as_posix()
            if is_for_developers(name) or path.resolve() in covered:
                continue
            top = folder / Path(name).parts[0]
            if below in own or (_speaks_for_itself(folder, name) and not any(top.rglob("*.py"))):
                found.append(name)
    ignored = git.ignored_among(folder, found) if found else []
    return [name for name in found if name not in ignored]


def candidates(folder: Path) -> list[str]:
    """Return the environments that an app may mean if it names none.

    Those are the ones that the tools take by themselves. Files of other names or in folders below count only if there
    is none of these, and then those with Ray come first, since the rest are often for the docs or for a release.
    """
    files = files_in(folder)
    usual = [name for name in files if Path(name).stem in _USUAL]
    usual = ["default", *usual] if pixi.manifest_in(folder) else usual
    if usual:
        return usual
    files += _files_below(folder)
    return [name for name in files if asks_for_ray(folder, name)] or files


def adds_to_a_lock(folder: Path, name: str) -> bool:
    """Whether an environment has more conda packages than it takes to install a Python project's own lock."""
    with suppress(BadInput):
        return any(name_of(spec) not in INSTALLERS for own in read(folder, name).specs.values() for spec in own)
    return True


def as_key(root: Path, folder: Path, name: str) -> str:
    """Return the value of the key `environment` that names it in a matrix in `root`."""
    return os.path.relpath(folder / name, root.resolve()) if is_file_name(name) else name
