"""Write a recipe's Dockerfile, from our template or from a project's own."""

import traceback
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from buildkit.errors import BadInput
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image
from buildkit.recipes import dockerfile, own_template, tools
from buildkit.recipes.dockerfile import ImageSpec, Needs
from buildkit.recipes.protocol import Recipe

_TEMPLATES = Path(__file__).with_name("templates")


@cache
def _environment(own: Path) -> jinja2.Environment:
    """A project's templates win over ours, which they can extend as `ray-buildkit/NAME`."""
    ours, theirs = jinja2.FileSystemLoader(_TEMPLATES), jinja2.FileSystemLoader(own, encoding="utf-8-sig")
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PrefixLoader({"ray-buildkit": ours}), theirs, ours]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": dockerfile.quoted, "arguments": dockerfile.arguments}
    return environment


def _render(own: Path, values: Mapping[str, Any]) -> str:
    """Jinja remembers a template by its name, so ours is never asked for under the name of a project's."""
    name = own.name
    try:
        return _environment(own.parent).get_template(name if own.is_file() else f"ray-buildkit/{name}").render(values)
    except (jinja2.TemplateError, RecursionError, TypeError, ValueError) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.endswith(".j2")]
        where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else name
        raise BadInput(
            f"{where}: {type(error).__name__}: {error}",
            f'To change a block, start the file with: {{% extends "ray-buildkit/{name}" %}}',
        ) from error


def complete(
    recipe: Recipe,
    spec: ImageSpec,
    template: str,
    root: Path,
    image: Image,
    lock: AnyLock,
    values: Mapping[str, Any],
) -> Recipe:
    """Return the recipe with all that follows from `spec`, its Dockerfile included. `root` is the matrix's folder."""
    needs, pin = Needs.of(spec.stage_with(spec.layers)), lock.resolved["base_digest"]
    values = {
        "image": image,
        "lock": lock.resolved,
        "spec": spec,
        "stages": list(needs.stages.values()),
        "base": f"{image.base}@{pin}" if pin and "@" not in image.base else image.base,
        "platforms": ",".join(f"linux/{arch}" for arch in image.architectures),
        "epoch": dockerfile.EPOCH,
        "uses_project": own_template.PROJECT in recipe.contexts,
        **values,
    }
    own = root / "templates" / template
    recipe = replace(
        recipe,
        dockerfile=_render(own, values),
        spec=spec,
        steps={name: tools.scripts()[name] for name in sorted(needs.steps)},
        layers=tuple(layer.name for layer in spec.layers),
    )
    return own_template.amend(recipe, spec, own, root) if own.is_file() else recipe
