"""Dockerfiles from templates: ours, or a project's own."""

import json
import re
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from buildkit.errors import BadInput
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image
from buildkit.recipes import own_template
from buildkit.recipes.protocol import Recipe

if TYPE_CHECKING:
    from buildkit.lock.workspace import Workspace

TEMPLATES = Path(__file__).parent.parent / "templates"
EPOCH = 946684800  # the time of every file, as in templates/steps/seal.py
COMMON_STEPS = ("online.sh", "tools.sh", "tools.txt", "install_conda.py", "seal.py")


def quoted(text: str) -> str:
    """A value for ENV or LABEL that Docker reads back exactly."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


@cache
def _environment(own: Path | None) -> jinja2.Environment:
    """A project's templates win over ours, which they can extend as `ray-buildkit/NAME`."""
    ours = jinja2.FileSystemLoader(TEMPLATES)
    theirs = [jinja2.FileSystemLoader(own, encoding="utf-8-sig")] if own else []
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader({"ray-buildkit": ours}), *theirs, ours]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = quoted
    environment.filters["arguments"] = lambda words: json.dumps(words, ensure_ascii=False)
    return environment


def template(name: str, values: Mapping[str, Any], own: Path | None = None) -> str:
    """Render a template; one in the folder `own` wins."""
    try:
        return _environment(own).get_template(name).render(values)
    except (jinja2.TemplateError, RecursionError, TypeError, ValueError) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.endswith(".j2")]
        where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else name
        raise BadInput(
            f"{where}: {type(error).__name__}: {error}",
            f'To change a block, start the file with: {{% extends "ray-buildkit/{name}" %}}',
        ) from error


def steps(names: Iterable[str]) -> dict[str, str]:
    """The scripts that a Dockerfile runs, by their path beside it."""
    return {f"steps/{name}": (TEMPLATES / "steps" / name).read_text("utf-8") for name in names}


def with_dockerfile(
    recipe: Recipe, name: str, project: "Workspace", image: Image, lock: AnyLock, **more: Any
) -> Recipe:
    """The recipe with the Dockerfile of the template `name`, and with what a project's own template adds to it."""
    pin = lock.resolved["base_digest"]
    values = {
        "image": image,
        "lock": lock.resolved,
        "lists": list(lock.lists),
        "base": f"{image.base}@{pin}" if pin and "@" not in image.base else image.base,
        "platforms": ",".join(f"linux/{arch}" for arch in image.architectures),
        "epoch": EPOCH,
        **more,
    }
    own = project.root / "templates"
    recipe = replace(recipe, dockerfile=template(name, values))
    return own_template.amend(recipe, template(name, values, own), project.root) if own.is_dir() else recipe
