"""The layer that makes `uv run` use the image's environment: project/uv_run.py, and its record of the project."""

import json
import os
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.matrix.plan.images import RayImage
from buildkit.project import uv_run
from buildkit.project.uv_run import FOLDER, RECORD
from buildkit.recipes.dockerfile import STEPS, Copy, LayerSpec, Run, Stage
from buildkit.recipes.ray.places import PREFIX
from buildkit.recipes.tools import TOOLS
from buildkit.util.tomlfile import dig

LISTING = "uv-run.json"
LAYER = LayerSpec(
    "uv-run",
    Stage(
        "uv-run",
        TOOLS,
        [
            Copy(["uv_run.py"], f"/out{FOLDER}/uv", STEPS),
            Copy([LISTING], f"/out{FOLDER}/{RECORD}"),
            Run(f"chmod +x /out{FOLDER}/uv && python3 /steps/seal.py {PREFIX}"),
        ],
    ),
)


def listings(image: RayImage) -> dict[str, str]:
    """The file beside the Dockerfile that holds the record, if the image has this layer."""
    project = image.project
    if not project or FOLDER not in image.contents.path:
        return {}
    root = project.workspace.folder

    def relative(path: Path) -> str:
        return Path(os.path.relpath(path, root)).as_posix()

    deciding = [project.uv_lock, *(each.folder / "pyproject.toml" for each in project.family)]
    record = {
        "workdir": image.contents.workdir,
        "name": project.name,
        "extras": project.extras,
        "groups": project.groups,
        "all_extras": sorted(
            map(canonicalize_name, dig(project.document, "project", "optional-dependencies", default={}))
        ),
        "projects": {each.name: relative(each.folder) for each in project.family if each.name},
        "files": {relative(path): uv_run.fingerprint(path) for path in deciding},
        "is_dynamic": project.has_dynamic_dependencies,
    }
    return {LISTING: json.dumps(record, indent=2, sort_keys=True) + "\n"}
