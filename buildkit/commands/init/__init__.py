"""The files that a new project starts with."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from buildkit.commands.init import ci_files
from buildkit.commands.init import search as init_search
from buildkit.commands.init.app import AppEntry, key_of
from buildkit.errors import BadInput
from buildkit.lock.python.ray_releases import RayIndex
from buildkit.matrix import DEFAULT_REGISTRY
from buildkit.matrix.model import Indexes
from buildkit.matrix.values import registry_prefix
from buildkit.util import files
from buildkit.util.arch import ARCHITECTURES
from buildkit.util.settings import Mirrors

_STARTERS = Path(__file__).parent / "templates"


def _apps(root: Path, architectures: Sequence[str], say: Callable[[str], None]) -> str:
    """Return the entries under `apps`; none if the folder holds no Python project."""
    projects = init_search.projects(root, say)
    folders = [root, *(reader.project.folder for reader in projects)]
    index, entries = RayIndex(Mirrors.choose(Indexes(), folders).python), dict[str, str]()
    for number, reader in enumerate(projects, 1):
        is_one_of_several = sum(each.project == reader.project for each in projects) > 1
        key = key_of(reader, with_environment=is_one_of_several)
        key = key if key not in entries else f"{key}-{number}"
        say(f"The app '{key}' is in {reader.project.folder.relative_to(root).as_posix()}/")
        entry = AppEntry(root, reader, lambda sentence: say(f"  {sentence}"), is_alone=len(set(folders[1:])) == 1)
        entries[key] = f'  "{key}":\n{entry.text(architectures, index)}'
    return "".join(entries.values())


def _starter(root: Path, registry: str, arch: str | None, say: Callable[[str], None]) -> str:
    apps = _apps(root, [arch] if arch else ARCHITECTURES, say)
    if not apps:
        say("No Python project that uses Ray is here, so the matrix has Ray's own images and none of your code.")
    text = (_STARTERS / ("app-matrix.yaml" if apps else "matrix.yaml")).read_text("utf-8")
    text = text.replace(DEFAULT_REGISTRY, json.dumps(registry))
    return (text.replace("[amd64, arm64]", f"[{arch}]") if arch else text) + apps


def write(
    matrix: Path,
    registry: str | None,
    arch: str | None,
    ci: str | None = None,
    say: Callable[[str], None] = lambda note: None,
) -> dict[Path, bool]:
    """Return each file, and whether it was written; one that exists is kept. `say` gets what was seen and chosen."""
    try:
        registry = registry_prefix(registry or DEFAULT_REGISTRY)
    except ValueError as error:
        raise BadInput(str(error)) from None
    is_new = not (matrix.exists() or matrix.is_symlink())
    if is_new:
        files.write_atomic(matrix, _starter(matrix.parent.resolve(), registry, arch, say))
    written = ci_files.write(matrix, ci)
    for note in written.notes:
        say(note)
    return {matrix: is_new, **written.files}
