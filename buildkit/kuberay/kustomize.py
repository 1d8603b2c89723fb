"""Kustomize folders: which local files they use, and what they render to."""

import os
from collections.abc import Iterator
from pathlib import Path
from shutil import which
from typing import Any

from buildkit.errors import BadInput, NotReady
from buildkit.util import processes, yamlfile

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_LISTS_OF_PATHS = (
    *("resources", "bases", "components", "crds", "configurations", "patchesStrategicMerge"),
    *("generators", "transformers", "validators"),
)
_LISTS_WITH_A_PATH = ("patches", "patchesJson6902", "replacements")


def file_of(folder: Path) -> Path | None:
    """The folder's kustomization, if it is a kustomize folder."""
    return next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)


def _listed(node: Any, key: str) -> list[Any]:
    found = node.get(key) if isinstance(node, dict) else None
    return found if isinstance(found, list) else []


def _existing(file: Path, names: list[Any]) -> Iterator[Path]:
    """A name that is no local path is a URL or an inline patch, or is for kustomize to complain of."""
    for name in names:
        if isinstance(name, str) and name and "\n" not in name and os.path.exists(file.parent / name):
            yield (file.parent / name).resolve()


def _read(file: Path) -> Any:
    return next(iter(yamlfile.parse(yamlfile.read_text(file), str(file))), None)


def manifests_of(folder: Path) -> list[Path]:
    """The kustomization, and the local resources and patches that it uses, also through its bases and components.

    kustomize has no command that lists them, and `plan` must work where kustomize is not installed.
    """
    found: dict[Path, None] = {}
    pending = [folder.resolve()]
    while pending:
        path = pending.pop(0)
        file = file_of(path) if path.is_dir() else path
        if file is None or file in found:
            continue
        found[file] = None
        if path.is_dir():
            document = _read(file)
            names = [name for key in _LISTS_OF_PATHS for name in _listed(document, key)]
            for key in _LISTS_WITH_A_PATH:
                names += [each.get("path") if isinstance(each, dict) else each for each in _listed(document, key)]
            pending += _existing(file, names)
    return list(found)


def secret_files(file: Path) -> list[Path]:
    """The files that a kustomization makes Secrets from."""
    names: list[Any] = []
    for generator in _listed(_read(file), "secretGenerator"):
        names += [str(each).rpartition("=")[2] for each in _listed(generator, "files")]
        names += _listed(generator, "envs")
        names += [generator.get("env")] if isinstance(generator, dict) else []
    return list(_existing(file, names))


def render(folder: Path) -> str:
    """Ask kustomize, or else kubectl, for the manifests of a folder."""
    if which("kustomize"):
        command = ["kustomize", "build"]
    elif which("kubectl"):
        command = ["kubectl", "kustomize"]
    else:
        raise NotReady(
            f"{folder} is a kustomize folder, and neither kustomize nor kubectl is installed.",
            "Put one of them on PATH.",
        )
    done = processes.run([*command, folder.absolute()], timeout=120)
    if done.code != 0:
        said = " ".join(done.stderr.split())[-600:] or "it did not end in time"
        raise BadInput(f"kustomize cannot render {folder}: {said}", f"Run `{' '.join(command)} {folder}` to try again.")
    return done.stdout
