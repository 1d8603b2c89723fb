"""The files behind an entry under `deploy`."""

from pathlib import Path

from buildkit.errors import BadInput
from buildkit.kuberay import kustomize

_SUFFIXES = (".yaml", ".yml", ".json")


def _holds_code(folder: Path) -> bool:
    return (folder / "pyproject.toml").exists() or any(folder.rglob("*.py"))


def paths_of(entry: Path) -> list[Path]:
    """Return the files and folders that the entry stands for. None of them is an input of an image.

    A kustomize folder also stands for its local bases, components and patches. Where such a folder holds Python code
    too, only the files that kustomize reads as manifests or Secrets count, so that the image keeps the code.
    """
    folder = kustomize_folder(entry)
    if folder is None:
        return [entry]
    found = []
    for path in kustomize.manifests_of(folder):
        if path.name not in kustomize.FILE_NAMES:
            found.append(path)
        elif _holds_code(path.parent):
            found += [path, *kustomize.secret_files(path)]
        else:
            found.append(path.parent)
    unique = dict.fromkeys(found)
    return [path for path in unique if not any(parent in unique for parent in path.parents)]


def manifests_of(entry: Path) -> list[Path]:
    """The YAML files of an entry. For a kustomize folder, its own kustomization comes first."""
    if folder := kustomize_folder(entry):
        return kustomize.manifests_of(folder)
    if entry.is_file():
        return [entry]
    if not entry.is_dir():
        raise BadInput(f"`deploy` names {entry}, which does not exist.", "Give a path relative to the matrix.")
    found = sorted(path for path in entry.rglob("*") if path.is_file())
    for path in found:
        if path.name in kustomize.FILE_NAMES:
            raise BadInput(
                f"{entry} is no kustomize folder, but {path.parent} in it is one.",
                "Under `deploy`, name each kustomize folder that you deploy.",
            )
        if path.name == "Chart.yaml":
            raise BadInput(f"{path.parent} is a Helm chart.", "Under `deploy`, name its values file.")
    return [path for path in found if path.suffix in _SUFFIXES]


def kustomize_folder(entry: Path) -> Path | None:
    """The folder to render, if the entry is a kustomize folder or the kustomization in one."""
    if entry.name in kustomize.FILE_NAMES and entry.is_file():
        return entry.parent
    return entry if kustomize.file_of(entry) else None
