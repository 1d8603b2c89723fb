"""The commands that set up a project and look after the machine: init, doctor, prune and the like."""

import click
from click.shell_completion import get_completion_class

from buildkit import api
from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import NotReady


@command(arch="Write a matrix for this architecture alone: amd64 or arm64.")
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
    notes: list[str] = []
    written = api.init(run.file, registry=run.overrides.get("registry"), arch=run.arch, ci=ci, on_note=notes.append)
    if run.json:
        listed = [{"path": str(path), "written": is_new} for path, is_new in written.items()]
        output.document({"files": listed, "notes": notes})
        return
    for path, is_new in written.items():
        click.echo(f"Wrote {path}" if is_new else f"Kept {path}, which exists")
    for note in notes:
        click.echo(note)
    click.echo("Next: check the matrix, and run `ray-buildkit release`.")


@command(arch="Examine only what this architecture needs: amd64 or arm64.")
@click.option("--sign-key", metavar="KEY", help="Also try this key of cosign's.")
@options.builder
def doctor(run: Invocation, sign_key: str | None, builder: str | None) -> None:
    """Say what this machine lacks, and the remedy.

    To prove push rights it opens an upload and cancels it, which may leave an empty repository in the registry.

    \b
    Example:
      ray-buildkit doctor --registry registry.example/team
    """
    results = api.doctor(
        run.project if run.has_matrix else None,
        arch=run.arch,
        registry=run.overrides.get("registry"),
        builder=builder,
        sign_key=sign_key,
        progress=run.progress,
    )
    if not output.results(results, as_json=run.json):
        raise SystemExit(NotReady.exit_code)


@command(registry=False, arch="Remove only builds of this architecture, and nothing under dockerfiles/.")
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
    pruned = api.prune(run.project, arch=run.arch, everything=everything, dry_run=dry_run)
    if run.json:
        output.document(
            {
                "freed_bytes": pruned.freed_bytes,
                "removed": list(map(str, pruned.folders)),
                "receipts": pruned.receipts,
                "unloaded": pruned.unloaded,
                "kept": pruned.kept,
                "dry_run": dry_run,
            }
        )
        return
    removed, freed = ("Would remove", "Would free") if dry_run else ("Removed", "Freed")
    lines = [f"{removed} {folder}" for folder in pruned.folders]
    lines += [f"{removed} the receipt of {target}" for target in pruned.receipts]
    lines += [f"{removed} the engine's copy of {target}" for target in pruned.unloaded]
    lines += [f"Kept {reason}" for reason in pruned.kept]
    click.echo("\n".join([*lines, f"{freed} {pruned.freed_bytes / 1e6:.0f} MB."]))


@command(registry=False, arch=None)
def install_scanner(run: Invocation) -> None:
    """Install grype and syft from conda-forge into your cache, and print their folder.

    \b
    Example:
      PATH=$(ray-buildkit install-scanner):$PATH && grype db update
    """
    folder = api.install_scanner(run.project)
    if run.json:
        output.document({"folder": str(folder)})
    else:
        click.echo(folder)


@click.command()
def schema() -> None:
    """Print the JSON Schema of matrix.yaml, for editors.

    \b
    Example:
      ray-buildkit schema > matrix.schema.json
    """
    output.document(api.schema())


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
