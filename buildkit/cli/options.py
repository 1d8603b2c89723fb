"""The options that commands share, and the one place where errors become an exit status."""

import errno
import functools
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from buildkit.cli import output
from buildkit.errors import BuildkitError, NotReady
from buildkit.results import LEVELS
from buildkit.util import arch

if TYPE_CHECKING:
    from buildkit.build.project import Project
    from buildkit.plan import Plan
    from buildkit.plan.images import Image, Target

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_INTERRUPTED = 130


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@dataclass
class Invocation:
    file: Path
    overrides: dict[str, str]
    arch: str | None
    json: bool
    globs: tuple[str, ...]

    @cached_property
    def progress(self) -> output.Display:
        return output.Display()

    @cached_property
    def project(self) -> "Project":
        from buildkit.build.project import Project

        return Project(self.file, self.overrides, self.progress)

    @property
    def project_if_any(self) -> "Project | None":
        """For commands that also work without a matrix. One that is named must exist."""
        return self.project if self.file.exists() or self.file != Path("matrix.yaml") else None

    @cached_property
    def targets(self) -> "list[Target]":
        return self.project.plan.select(self.globs, self.arch)

    @property
    def images(self) -> "list[Image]":
        return list({target.image.id: target.image for target in self.targets}.values())

    def plan_alone(self) -> "Plan":
        from buildkit import matrix
        from buildkit.plan import make_plan

        return make_plan(matrix.load(self.file, self.overrides))


def _architecture(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    try:
        return arch.normalize(value) if value else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _complete_ids(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    try:
        plan = Invocation(context.params.get("file") or Path("matrix.yaml"), {}, None, False, ()).plan_alone()
    except BuildkitError:
        return []
    return [image.id for image in plan.images if image.id.startswith(start)]


def _as_error(error: Exception) -> BuildkitError:
    if isinstance(error, BuildkitError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NotReady(
            "the disk is full.", "Free some space, for example with `ray-buildkit prune`, and run this again."
        )
    if isinstance(error, OSError) and error.filename:
        return NotReady(f"{error.filename}: {error.strerror}.", "Check that path and its permissions.")
    return BuildkitError(
        f"unexpected {type(error).__name__}: {error}", "Run it again with --debug, and report the traceback."
    )


@contextmanager
def _errors(as_json: bool, debug: bool) -> Iterator[None]:
    # A cancelled CI job or a closed terminal must clean up as Ctrl-C does, unless nohup says otherwise.
    endings = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    previous = {each: signal.signal(each, signal.default_int_handler) for each in endings}
    try:
        yield
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        raise SystemExit(_INTERRUPTED) from None
    except (click.ClickException, BrokenPipeError):
        raise
    except Exception as caught:
        if debug:
            traceback.print_exc()
        error = _as_error(caught)
        click.echo(f"{click.style('Error:', fg='red', bold=True)} {error}", err=True)
        if as_json:
            output.document({"error": {"cause": error.cause, "remedy": error.remedy, "status": error.exit_code}})
        raise SystemExit(error.exit_code) from None
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


def _overrides(values: dict[str, Any]) -> dict[str, str]:
    keys = ("registry", "operator_source", "operator_version", "operator_repository")
    given = {key.replace("_", "."): value for key in keys if (value := values.pop(key, None))}
    # In the matrix a path is relative to the file; on the command line, to where it is typed.
    if os.path.exists((source := given.get("operator.source", "")).partition("#")[0]):
        given["operator.source"] = os.path.abspath(source)
    return given


_COMMON: list[Decorator] = [
    click.option(
        "-f", "--file", type=click.Path(path_type=Path), default="matrix.yaml", help="The matrix.", show_default=True
    ),
    click.option(
        "--registry", metavar="PREFIX", envvar="RAY_BUILDKIT_REGISTRY", help="Use this registry, not the matrix's."
    ),
    click.option("--arch", metavar="ARCH", callback=_architecture, help="Only this architecture: amd64 or arm64."),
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


def command(*, selects: bool = False) -> Callable[[Callable[..., bool | None]], click.Command]:
    """Make a command of a function that takes an Invocation. Returning False exits with status 1."""

    def decorate(function: Callable[..., bool | None]) -> click.Command:
        @functools.wraps(function)
        def run(**values: Any) -> None:
            debug = values.pop("debug") or click.get_current_context().find_root().params.get("debug", False)
            invocation = Invocation(
                values.pop("file"), _overrides(values), values.pop("arch"), values.pop("json"), values.pop("globs", ())
            )
            with _errors(invocation.json, debug), invocation.progress:
                succeeded = function(invocation, **values)
            if succeeded is False:
                raise SystemExit(1)

        own = vars(run).pop("__click_params__", [])
        for option in reversed(_COMMON + (_SELECTING if selects else [])):
            option(run)
        vars(run)["__click_params__"] += own
        return click.command()(run)

    return decorate


def combine(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), function)


level = click.option(
    "--level", type=click.Choice(LEVELS), default="standard", show_default=True, help="How far to test."
)
force = click.option("--force", is_flag=True, help="Also do what is current.")
junit = click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write the results as JUnit XML."
)
allow_foreign = click.option(
    "--allow-foreign", metavar="GLOB", multiple=True, help="A path that may be for another CPU."
)
receipts = click.option(
    "--receipts",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Use the receipts that other machines left in this folder.",
)
building = combine(
    click.option("--builder", metavar="NAME", envvar="RAY_BUILDKIT_BUILDER", help="Build with this buildx builder."),
    click.option(
        "--cache",
        metavar="REPOSITORY|gha",
        envvar="RAY_BUILDKIT_CACHE",
        help="Share a build cache, one reference a target.",
    ),
    click.option("--no-cache", is_flag=True, help="Take no layer from the builder's cache."),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1),
        default=2,
        show_default=True,
        help="How many images are in work at once.",
    ),
)
