"""The files that `init` writes beside the matrix: a Makefile, and what CI needs."""

import json
from pathlib import Path

from buildkit.kinds.templating import TEMPLATES
from buildkit.matrix import json_schema

_WORKFLOWS = ("release.yml", "patch.yml")


def beside(matrix: Path, starter: str, ci: str | None) -> dict[Path, str]:
    """Return each file's text. `starter` is the text that the matrix gets if it does not exist yet."""
    root, folder = matrix.parent, TEMPLATES / "init"
    workflows = () if ci == "none" else _WORKFLOWS
    return {
        root / "matrix.schema.json": json.dumps(json_schema(), indent=2) + "\n",
        root / "Makefile": (folder / "Makefile").read_text("utf-8"),
        **{root / ".github/workflows" / name: (folder / name).read_text("utf-8") for name in workflows},
    }
