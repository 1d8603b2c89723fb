"""The options that commands share."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from buildkit import api
from buildkit.cli import errors
from buildkit.cli.display import Display
from buildkit.errors import BuildkitError
from buildkit.results import LEVELS
from buildkit.util import arch, files

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_MATRIX = Path("matrix.yaml")
OVERRIDES = ("registry", "operator_source", "operator_version", "operator_repository")
"""The options that replace a value of the matrix."""
ONLY_TARGETS = "Only this architecture: amd64 or arm64."
ONLY_IMAGES = "Only the images that are built for this architecture, each with all of its architectures."


class CommandGroup(click.Group):
    """Lists its commands under headings, and reports usage errors as JSON if that was asked for."""

    sections: Mapping[str, Sequence[click.Command]]

    def add_sections(self, sections: Mapping[str, Sequence[click.Command]]) -> None:
        self.sections = sections
        for commands in sections.values():
            for each in commands:
                self.add_command(each)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, commands in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl([(str(each.name).ljust(width), each.get_short_help_str(100)) for each in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["json"] = "--json" in args
        with errors.usage_errors(as_json=ctx.meta["json"]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with errors.usage_errors(as_json=ctx.meta["json"]):
            return super().invoke(ctx)


@dataclass
class Invocation:
    """The options that all commands have, and the project that they name."""

    file: Path
    overrides: dict[str, str]
    arch: str | None
    json: bool
    globs: tuple[str, ...]
    junit: Path | None = None

    @cached_property
    def progress(self) -> Display:
        return Display(plain=self.json)

    @cached_property
    def project(self) -> "api.Project":
        project = api.Project(self.file, self.overrides, self.progress)
        if self.junit:
            project.outputs.add([self.junit])
            project.outputs.add_replaced(self.junit)
        return project

    def close(self) -> None:
        if project := vars(self).get("project"):
            with suppress(OSError):
                project.outputs.save()

    @property
    def has_matrix(self) -> bool:
        """One that is named must exist."""
        return self.file.exists() or self.file != _MATRIX

    @property
    def project_if_any(self) -> "api.Project | None":
        """For commands that also work without a matrix."""
        if self.has_matrix:
            return self.project
        refuse(OVERRIDES, "there is no matrix here for it to change")
        return None


def refuse(names: Sequence[str], why: str) -> None:
    """Refuse any of these options that was typed, since it would have no effect. A variable may still be set."""
    context = click.get_current_context()
    for parameter in context.command.params:
        if parameter.name in names and context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"Leave {parameter.opts[-1]} out: {why}.")


def _architecture(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    try:
        return arch.normalize(value) if value else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _complete_ids(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    try:
        plan = api.read_plan(context.params.get("file") or _MATRIX)
    except BuildkitError:
        return []
    return [image.id for image in plan.images if image.id.startswith(start)]


def _overrides(values: dict[str, Any]) -> dict[str, str]:
    given = {key.replace("_", "."): value for key in OVERRIDES if (value := values.pop(key, None))}
    if tags := values.pop("tag", None):
        given["tags"] = "\n".join(tags)
    # In the matrix a path is relative to the file; on the command line, to where it is typed.
    if os.path.exists((source := given.get("operator.source", "")).partition("#")[0]):
        given["operator.source"] = os.path.abspath(source)
    return given


_FILE = click.option(
    "-f", "--file", type=click.Path(path_type=Path), default="matrix.yaml", help="The matrix file.", show_default=True
)
_REGISTRY = click.option(
    "--registry", metavar="PREFIX", envvar="RAY_BUILDKIT_REGISTRY", help="Use this registry, not the matrix's."
)
_PRINTING: list[Decorator] = [
    click.option("--json", is_flag=True, help="Print one JSON document; progress goes to standard error."),
    click.option("--debug", is_flag=True, help="Show a traceback with an error."),
]
_SELECTING: list[Decorator] = [
    click.argument("globs", metavar="[GLOB]...", nargs=-1, shell_complete=_complete_ids),
    *(
        click.option(
            f"--operator-{key}",
            metavar=key.upper(),
            envvar=f"RAY_BUILDKIT_OPERATOR_{key.upper()}",
            help=f"Replace operator.{key}.",
        )
        for key in ("source", "version", "repository")
    ),
]


def command(
    *, selects: bool = False, matrix: bool = True, registry: bool = True, arch: str | None = ONLY_TARGETS
) -> Callable[[Callable[..., bool | None]], click.Command]:
    """Make a command of a function that takes an Invocation. Returning False exits with status 1.

    It gets only the shared options that have an effect on it: globs if it `selects`, -f if it reads a `matrix`,
    and --registry if it uses the `registry`. `arch` says what --arch means to it, if anything.
    """
    shared = [
        *([_FILE] if matrix else []),
        *([_REGISTRY] if matrix and registry else []),
        *([click.option("--arch", metavar="ARCH", callback=_architecture, help=arch)] if arch else []),
        *_PRINTING,
        *(_SELECTING if selects else []),
    ]

    def decorate(function: Callable[..., bool | None]) -> click.Command:
        @functools.wraps(function)
        def run(**values: Any) -> None:
            debug = values.pop("debug") or click.get_current_context().find_root().params.get("debug", False)
            invocation = Invocation(
                file=values.pop("file", _MATRIX),
                overrides=_overrides(values),
                arch=values.pop("arch", None),
                json=values.pop("json"),
                globs=values.pop("globs", ()),
                junit=values.get("junit"),
            )
            with closing(invocation), errors.reported(as_json=invocation.json, debug=debug), invocation.progress:
                if values.get("junit"):
                    files.require_writable(values["junit"], "--junit")
                succeeded = function(invocation, **values)
            if succeeded is False:
                raise SystemExit(1)

        own = vars(run).pop("__click_params__", [])
        for option in reversed(shared):
            option(run)
        vars(run)["__click_params__"] += own
        return click.command()(run)

    return decorate


def combine(*decorators: Decorator) -> Decorator:
    """Several options as one."""
    return lambda function: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), function)


level = click.option(
    "--level", type=click.Choice(LEVELS), default="standard", show_default=True, help="How thoroughly to test."
)
tag = click.option(
    "--tag", metavar="TAG", multiple=True, help="Give the selected apps this tag, instead of their version and latest."
)
force = click.option("--force", is_flag=True, help="Do the work again even if it is up to date, and reuse no layer.")
junit = click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write the results as JUnit XML."
)
allow_foreign = click.option(
    "--allow-foreign", metavar="GLOB", multiple=True, help="Allow this path to hold a program for another CPU."
)
receipts = click.option(
    "--receipts",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Use the receipts that other machines left in this folder.",
)
builder = click.option("--builder", metavar="NAME", envvar="RAY_BUILDKIT_BUILDER", help="Use this buildx builder.")
building = combine(
    builder,
    click.option(
        "--cache",
        metavar="REPOSITORY|gha",
        envvar="RAY_BUILDKIT_CACHE",
        help="Share a build cache. Each target gets its own reference.",
    ),
    click.option("--no-cache", is_flag=True, help="Take no layer from the builder's cache."),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1),
        default=2,
        show_default=True,
        help="How many images to work on at the same time.",
    ),
)
operator = combine(
    click.option("--operator-image", metavar="REF", help="Use this operator, not the matrix's."),
    click.option(
        "--chart",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="The operator's chart, with ray-cluster beside it, or its CRDs. Default: those of its source.",
    ),
)
