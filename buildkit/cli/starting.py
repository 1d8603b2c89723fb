"""The command `init`."""

import click

from buildkit.cli import output
from buildkit.cli.options import Invocation, command


@command()
def init(run: Invocation) -> None:
    """Write a starter matrix, a Makefile, and workflows that release and patch. Nothing is overwritten.

    \b
    Example:
      ray-buildkit init --registry registry.example/team
    """
    from buildkit.commands import init as starter

    written = starter.write(run.file, run.overrides.get("registry"), run.arch)
    if run.json:
        output.document({"files": [{"path": str(path), "written": is_new} for path, is_new in written.items()]})
        return
    for path, is_new in written.items():
        click.echo(f"Wrote {path}" if is_new else f"Kept {path}, which exists")
    click.echo("Next: edit the matrix, and run `ray-buildkit release`.")
