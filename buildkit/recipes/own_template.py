"""What a project's own template adds to a recipe. Only its text can tell, so this is the one place that reads some.

A wrong guess cannot give a stale image: the builder gets the snapshot alone, and fails on a file that is not in it.
"""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from buildkit.project.context import Context
from buildkit.recipes.protocol import Recipe

PROJECT = "project"
"""The context that is the matrix's folder."""


def _instructions(dockerfile: str) -> list[str]:
    lines = re.sub(r"^\s*#.*\n", "", dockerfile, flags=re.M).replace("\\\n", " ").splitlines()
    return [line.strip() for line in lines if line.strip()]


def last_stage(dockerfile: str) -> list[str]:
    """The instructions that make the image itself."""
    return _instructions(re.split(r"^\s*FROM\s", dockerfile, flags=re.M | re.I)[-1])


def _added(ours: list[str], theirs: list[str]) -> list[str]:
    return list(Counter(theirs) - Counter(ours))


def _layer_steps(dockerfile: str) -> list[str]:
    return [line for line in last_stage(dockerfile) if re.match(r"(RUN|ADD|COPY)\s", line, re.I)]


def _taken_from_project(instruction: str) -> list[str]:
    """The paths that an instruction reads in the matrix's folder; all of it, unless they are plainly named."""
    if not re.search(rf"""from=["']?{PROJECT}\b|^FROM\s+(--\S+\s+)*{PROJECT}\b""", instruction, re.I):
        return []
    copy = re.fullmatch(r"COPY(?:\s+--\S+)+\s+(.+)", instruction, re.I)
    if copy is None or re.search(r"[$*?\\']|\.\.|.\[", copy[1]):
        return ["."]
    try:
        words = json.loads(copy[1]) if copy[1].startswith("[") else copy[1].split()
    except ValueError:
        return ["."]
    return [str(word).strip('"/') or "." for word in words[:-1]]


def amend(recipe: Recipe, dockerfile: str, root: Path) -> Recipe:
    """The recipe with the Dockerfile that the project's templates give."""
    if dockerfile == recipe.dockerfile:
        return recipe
    added = _added(_instructions(recipe.dockerfile), _instructions(dockerfile))
    contexts = dict(recipe.contexts)
    if paths := [path for instruction in added for path in _taken_from_project(instruction)]:
        context = contexts.get(PROJECT) or Context(lambda: root, ())
        contexts[PROJECT] = replace(context, paths=(*context.paths, *paths))
    ours, theirs = _layer_steps(recipe.dockerfile), _layer_steps(dockerfile)
    own_steps = _added(ours, theirs)
    return replace(
        recipe,
        dockerfile=dockerfile,
        contexts=contexts,
        layers=recipe.layers if ours == theirs else (),
        runs_on_target=recipe.runs_on_target or any(step.upper().startswith("RUN") for step in own_steps),
        sealed=recipe.sealed and not own_steps,
        customised=True,
    )
