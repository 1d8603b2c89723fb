"""The command `init`."""

import click

from buildkit.cli import output
from buildkit.cli.options import Invocation, command
from buildkit.util.redact import redact


@command()
@click.option(
    "--ci",
    type=click.Choice(["github", "gitlab", "none"]),
    help="Which CI files to write. The default follows the git remote, else GitHub.",
)
def init(run: Invocation, ci: str | None) -> None:
    """Write a matrix for the Python project in this folder, a Makefile and CI files. Nothing is overwritten.

    It says what it saw in the project, and which Ray and Python it chose. With no project, the matrix has Ray's own
    images.

    \b
    Example:
      ray-buildkit init --registry registry.example/team
    """
    from buildkit.commands import init as starter

    notes: list[str] = []
    written = starter.write(
        run.file, run.overrides.get("registry"), run.arch, ci, lambda note: notes.append(redact(note))
    )
    if run.json:
        listed = [{"path": str(path), "written": is_new} for path, is_new in written.items()]
        output.document({"files": listed, "notes": notes})
        return
    for path, is_new in written.items():
        click.echo(f"Wrote {path}" if is_new else f"Kept {path}, which exists")
    for note in notes:
        click.echo(note)
    click.echo("Next: check the matrix, and run `ray-buildkit release`.")
