"""The files that a new project starts with."""

import json
from pathlib import Path

from buildkit.commands import ci_files
from buildkit.errors import BadInput
from buildkit.kinds.app.planning import ray_requirements
from buildkit.lock.python.pyproject import PythonProject
from buildkit.matrix import DEFAULT_REGISTRY
from buildkit.matrix.values import registry_prefix
from buildkit.util import files

_RAYS = ("2.61.0", "2.58.2", "2.54.0", "2.49.2", "2.44.1", "2.41.0")  # for a project that only sets bounds
_STARTERS = Path(__file__).parent.parent / "templates" / "init"


def _starter(project: PythonProject) -> str:
    """Ray's own images; or in a Python project's folder, that project's."""
    if not project.name:
        return (_STARTERS / "matrix.yaml").read_text("utf-8")
    text = (_STARTERS / "app-matrix.yaml").read_text("utf-8").replace("NAME", project.name[:48].rstrip("-"))
    if not project.field("version"):
        text += '    version: "0.1.0"            # the project states none\n'
    asked = ray_requirements(project)
    is_pinned = any(each.operator == "==" and "*" not in each.version for ray in asked for each in ray.specifier)
    if not (is_pinned or any(package.get("name") == "ray" for package in project.locked)):
        allowed = (version for version in _RAYS if all(version in ray.specifier for ray in asked))
        text += f'    ray: "{next(allowed, _RAYS[0])}"               # the project pins none\n'
    return text


def write(matrix: Path, registry: str | None, arch: str | None, ci: str | None = None) -> dict[Path, bool]:
    """Each file, and whether it was written; one that exists is kept."""
    try:
        registry = registry_prefix(registry or DEFAULT_REGISTRY)
    except ValueError as error:
        raise BadInput(str(error)) from None
    root = matrix.parent
    starter = _starter(PythonProject(root.resolve())).replace(DEFAULT_REGISTRY, json.dumps(registry))
    starter = starter.replace("[amd64, arm64]", f"[{arch}]") if arch else starter
    contents = {matrix: starter, **ci_files.beside(matrix, starter, ci)}
    is_new = {path: not (path.exists() or path.is_symlink()) for path in contents}
    for path in filter(is_new.get, contents):
        files.write_atomic(path, contents[path])
    return is_new
