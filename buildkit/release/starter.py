"""The files that a new project starts with."""

import json
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.matrix import DEFAULT_REGISTRY, json_schema
from buildkit.matrix.values import registry_prefix
from buildkit.util import files

_STARTERS = Path(__file__).parent.parent / "templates" / "init"


def write(matrix: Path, registry: str | None, arch: str | None) -> dict[Path, bool]:
    """Each file, and whether it was written; one that exists is kept."""
    try:
        registry = registry_prefix(registry or DEFAULT_REGISTRY)
    except ValueError as error:
        raise BadInput(str(error)) from None
    root = matrix.parent
    starter = (_STARTERS / "matrix.yaml").read_text("utf-8").replace(DEFAULT_REGISTRY, json.dumps(registry))
    contents = {
        matrix: starter.replace("[amd64, arm64]", f"[{arch}]") if arch else starter,
        root / "matrix.schema.json": json.dumps(json_schema(), indent=2) + "\n",
        root / "Makefile": (_STARTERS / "Makefile").read_text("utf-8"),
        root / ".github" / "workflows" / "release.yml": (_STARTERS / "release.yml").read_text("utf-8"),
    }
    is_new = {path: not (path.exists() or path.is_symlink()) for path in contents}
    for path in filter(is_new.get, contents):
        files.write_atomic(path, contents[path])
    return is_new
