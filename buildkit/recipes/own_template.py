"""What a project's own template makes of a recipe. Only its text can tell, so this is the one place that reads some.

A wrong guess cannot give a stale image: the builder gets the snapshot alone, and fails on a file that is not in it.
"""

import csv
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from e2b_dockerfile_utils import DockerfileInstruction, DockerfileSyntaxError, parse_dockerfile_ast

from buildkit.errors import BadInput
from buildkit.project.context import Context
from buildkit.recipes.dockerfile import ImageSpec, LayerSpec
from buildkit.recipes.protocol import Recipe

PROJECT = "project"
"""The context that is the matrix's folder."""


@dataclass(frozen=True)
class _ParsedStage:
    start: DockerfileInstruction
    instructions: list[DockerfileInstruction]

    @property
    def parent(self) -> str:
        return self.start.args[0].lower() if self.start.args else ""

    @property
    def name(self) -> str:
        return "".join(self.start.args[2:]).lower()


def _parse(dockerfile: str, template: Path) -> list[_ParsedStage]:
    try:
        instructions = parse_dockerfile_ast(dockerfile).instructions
    except DockerfileSyntaxError as error:
        line = "".join(dockerfile.splitlines()[error.line - 1 : error.line]) if error.line else ""
        cause = f"{template} does not give a valid Dockerfile. {error}" + (f"\n  {line}" if line else "")
        raise BadInput(cause, "Correct the template.") from error
    stages: list[_ParsedStage] = []
    for instruction in instructions:
        if instruction.name == "FROM":
            stages.append(_ParsedStage(instruction, []))
        elif stages:
            stages[-1].instructions.append(instruction)
    if not stages:
        remedy = f'To change a block, start the file with: {{% extends "ray-buildkit/{template.name}" %}}'
        raise BadInput(f"{template} gives a Dockerfile with no FROM.", remedy)
    for name, count in Counter(stage.name for stage in stages if stage.name).items():
        if count > 1:  # one would take the other's place in silence
            raise BadInput(f"{template} gives two stages the name '{name}'.", "Give your own stage another name.")
    return stages


def _plain_start(path: str) -> str:
    """Return a path up to its first wildcard or variable. A folder that git ignores is taken only if it is named."""
    parts = [] if ".." in path else path.lstrip("/").split("/")
    plain = takewhile(lambda part: not re.search(r"""[$*?\[\\'"]""", part), parts)
    return posixpath.normpath("/".join(plain))


def _taken_from_project(stages: Sequence[_ParsedStage], known: Collection[str]) -> Iterator[str]:
    """Yield the further paths that are read in the matrix's folder. That is all of it, unless they are named."""
    for stage in stages:
        if stage.parent == PROJECT:
            yield "."
        for instruction in stage.instructions:
            flags = [flag.removeprefix("--") for flag in instruction.flags]
            mounts = csv.reader(flag.removeprefix("mount=") for flag in flags if flag.startswith("mount="))
            for options in mounts:
                settings = {key.lower(): value for key, _, value in (option.partition("=") for option in options)}
                if settings.get("from", "").lower() == PROJECT:
                    yield _plain_start(settings.get("source") or settings.get("src", ""))
            if f"from={PROJECT}" in map(str.lower, flags):
                yield from (_plain_start(path) for path in instruction.args[:-1] if path not in known)


def _runs_on_target(stages: Sequence[_ParsedStage]) -> bool:
    native = set()
    for stage in stages:
        if stage.parent in native or any("BUILDPLATFORM" in flag for flag in stage.start.flags):
            native.add(stage.name)
        elif any(instruction.name == "RUN" for instruction in stage.instructions):
            return True
    return False


def _words_of(layer: LayerSpec) -> list[str]:
    return str(layer.instruction).replace("\\\n", "").split()


def _layers_in(stage: _ParsedStage) -> list[list[str]]:
    """Return the words of each instruction that writes files."""
    return [each.original.split() for each in stage.instructions if each.name in ("RUN", "ADD", "COPY")]


def _has_only_our_layers(last: _ParsedStage, spec: ImageSpec) -> bool:
    return _layers_in(last) == list(map(_words_of, spec.layers)) and last.parent in ("base", "scratch")


def _refuse_own_layer_below_steps(stages: Sequence[_ParsedStage], spec: ImageSpec, template: Path) -> None:
    """A step runs on our layers alone. If it changed a file that such a layer has changed too, that would be lost."""
    ours, steps = list(map(_words_of, spec.layers)), [_words_of(layer) for layer in spec.layers if layer.is_step]
    wanted, is_below = stages[-1].name, False
    for stage in reversed(stages):
        if stage.name != wanted:
            continue
        for words in reversed(_layers_in(stage)):
            is_below = is_below or words in steps
            if is_below and words not in ours:
                raise BadInput(
                    f"{template} writes files below the steps of `run`, which do not see them and could replace "
                    f"them:\n  {' '.join(words)[:200]}",
                    "Move that instruction to the block `root`, which comes after the steps. If a step needs what it "
                    "writes, use `apt`, `files` or an earlier step with `root: true` in its place.",
                )
        wanted = stage.parent


def amend(recipe: Recipe, spec: ImageSpec, template: Path, root: Path) -> Recipe:
    """Return the recipe as its Dockerfile has it, which the project's `template` has made from `spec`."""
    stages = _parse(recipe.dockerfile, template)
    _refuse_own_layer_below_steps(stages, spec, template)
    contexts = dict(recipe.contexts)
    context = contexts.get(PROJECT) or Context(lambda: root, ())
    if paths := tuple(_taken_from_project(stages, context.paths)):
        contexts[PROJECT] = replace(context, paths=(*context.paths, *paths))
    has_only_ours = _has_only_our_layers(stages[-1], spec)
    return replace(
        recipe,
        spec=None,
        contexts=contexts,
        layers=recipe.layers if has_only_ours else (),
        runs_on_target=_runs_on_target(stages),
        sealed=recipe.sealed and has_only_ours,
        customised=True,
    )
