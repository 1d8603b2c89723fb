"""The commands `run` and `serve`."""

import os
from collections.abc import Sequence
from dataclasses import asdict

import click

from buildkit import api
from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import BadInput, BuildkitError

_WORDS = "command after --"


class _WithCommand(click.Command):
    """click drops `--`, and would then take the first word of the command for the image."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_WORDS] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def _variables(settings: Sequence[str]) -> dict[str, str]:
    """Read the values of -e. A NAME with no value takes it from this process's environment."""
    found = {}
    for setting in settings:
        name, has_value, value = setting.partition("=")
        if not has_value and name not in os.environ:
            raise BadInput(f"-e {name}: there is no such variable here.", f"Export it, or write -e {name}=VALUE.")
        found[name] = value if has_value else os.environ[name]
    return found


@command()
@click.argument("image", required=False)
@click.option(
    "-e", "--env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable. With no value, pass on your own."
)
@options.builder
def _run(run: Invocation, image: str | None, env: tuple[str, ...], builder: str | None) -> None:
    """Run a shell or a command in an image, after building it if need be.

    IMAGE is an image's id or an app's name; without it, the default image is used. The exit status is the command's.

    \b
    Examples:
      ray-buildkit run
      ray-buildkit run embedder --arch arm64 -e API_KEY -- python -m pytest
    """
    words, chosen = click.get_current_context().meta[_WORDS], api.Options(builder=builder)
    ran = api.run(run.project, image, words, arch=run.arch, env=_variables(env), to_stderr=run.json, options=chosen)
    if run.json:
        output.document(asdict(ran))
    raise SystemExit(ran.status)


run = _WithCommand("run", callback=_run.callback, params=_run.params, help=_run.help)


def _announce(serving: "api.Serving") -> None:
    for name, prefix in serving.routes.items():
        click.echo(f"{name} answers at {serving.url}{prefix}")
    if serving.dashboard:
        click.echo(f"Ray's dashboard is at {serving.dashboard}, with the token {serving.token}")
    click.echo("Press Ctrl-C to stop.")


@command()
@click.argument("app", required=False)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="N",
    show_default=True,
    help="Answer on this port of 127.0.0.1. With 0, a free port is chosen.",
)
@click.option("--watch", is_flag=True, help="Reload the app when one of its files is edited, with no build.")
@click.option("--offline", is_flag=True, help="Give the app no route out.")
@options.builder
def serve(run: Invocation, app: str | None, port: int, watch: bool, offline: bool, builder: str | None) -> None:
    """Run an app on one Ray node on this machine, until Ctrl-C.

    APP is needed only if several apps have `serve`. The app gets the variables under its `test.env`.

    \b
    Examples:
      ray-buildkit serve --watch
      ray-buildkit serve embedder --port 9000 --offline
    """
    announced = []

    def on_ready(serving: "api.Serving") -> None:
        announced.append(serving)
        if run.json:
            output.document(asdict(serving))
        else:
            _announce(serving)

    chosen = api.Options(builder=builder)
    # With --json, the one document is printed when the app is ready. So what ends the run after that prints no other.
    try:
        api.serve(
            run.project, app, arch=run.arch, port=port, watch=watch, offline=offline, on_ready=on_ready, options=chosen
        )
    except KeyboardInterrupt:
        if not announced:
            raise
        run.progress.note("Stopped.")
    except BuildkitError as error:
        if not announced:
            raise
        run.progress.note(f"Error: {error}")
        raise SystemExit(error.exit_code) from None
