"""doctor, prune, schema and completion."""

import click
from click.shell_completion import get_completion_class

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import NotReady


@command()
@click.option("--sign-key", metavar="KEY", help="Also try this key of cosign's.")
@options.builder
def doctor(run: Invocation, sign_key: str | None, builder: str | None) -> None:
    """Say what this machine lacks, and the remedy.

    To prove push rights it opens an upload and cancels it, which may leave an empty repository in the registry.

    \b
    Example:
      ray-buildkit doctor --registry registry.example/team
    """
    from buildkit.commands import doctor as examiner
    from buildkit.docker.engine import Engine
    from buildkit.matrix import Matrix
    from buildkit.util.settings import Mirrors

    project = run.project_if_any
    mirrors = project.mirrors if project else Mirrors.choose(Matrix().indexes)
    with run.progress.step("examine this machine"):
        results = examiner.examine(Engine(builder), project, mirrors)
    results += examiner.examine_key(sign_key) if sign_key else []
    if not output.results(results, as_json=run.json):
        raise SystemExit(NotReady.exit_code)


@command()
@click.option(
    "--all", "everything", is_flag=True, help="Also remove the images and receipts of the matrix's own targets."
)
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
def prune(run: Invocation, everything: bool, dry_run: bool) -> None:
    """Remove old content from the store, and what belongs to images that left the matrix.

    Only files that were written for this matrix go: your own stay, and so do another matrix's.

    \b
    Example:
      ray-buildkit prune --dry-run
    """
    from buildkit.commands.prune import prune as remove

    with run.project.exclusive():
        pruned = remove(run.project, everything=everything, dry_run=dry_run)
    if run.json:
        output.document(
            {
                "freed_bytes": pruned.freed_bytes,
                "removed": list(map(str, pruned.folders)),
                "receipts": pruned.receipts,
                "kept": pruned.kept,
                "dry_run": dry_run,
            }
        )
        return
    removed, freed = ("Would remove", "Would free") if dry_run else ("Removed", "Freed")
    lines = [f"{removed} {folder}" for folder in pruned.folders]
    lines += [f"{removed} the receipt of {target}" for target in pruned.receipts]
    lines += [f"Kept {reason}" for reason in pruned.kept]
    click.echo("\n".join([*lines, f"{freed} {pruned.freed_bytes / 1e6:.0f} MB."]))


@click.command()
def schema() -> None:
    """Print the JSON Schema of matrix.yaml, for editors.

    \b
    Example:
      ray-buildkit schema > matrix.schema.json
    """
    from buildkit.matrix import json_schema

    output.document(json_schema())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options and image ids.

    \b
    Example:
      eval "$(ray-buildkit completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "ray-buildkit", "_RAY_BUILDKIT_COMPLETE").source())
