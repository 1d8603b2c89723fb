"""The command that copies a published image: promote."""

import click

from buildkit import api
from buildkit.cli import output
from buildkit.cli.options import Invocation, command


@command(matrix=False, arch=None)
@click.argument("source")
@click.argument("destination")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Give the image this tag, instead of its version.")
@click.option("--dry-run", is_flag=True, help="Show what would happen to each tag, and write nothing.")
@click.option(
    "--overwrite", is_flag=True, help="Allow a published version tag to change, or an archive to be replaced."
)
def promote(
    run: Invocation, source: str, destination: str, tags: tuple[str, ...], dry_run: bool, overwrite: bool
) -> None:
    """Copy a published image to another registry or a file, with the same digest.

    SOURCE is a reference, and DESTINATION a repository. Either may be oci-archive:FILE. The image's signatures and
    attachments go along. Needs no matrix and no Docker.

    \b
    Examples:
      ray-buildkit promote dev.example/shop:1.4.2 prod.example/shop
      ray-buildkit promote dev.example/shop:1.4.2 oci-archive:shop.tar
      ray-buildkit promote oci-archive:shop.tar site.example/shop --tag 1.4.2 --tag latest
    """
    done = api.promote(source, destination, tags, dry_run=dry_run, overwrite=overwrite, progress=run.progress)
    made = done.to_json()
    if run.json:
        output.document(made)
        return
    rows = (
        (f"{done.destination}:{each['tag']}", each["action"], (each["before"] or "")[:19], (each["digest"] or "")[:19])
        for each in made["changes"]
    )
    output.table(("Tag", "Action", *(("Holds", "Would hold") if dry_run else ("Held", "Holds"))), rows)
    facts = f"It has passed level {done.level}, and is {'signed' if done.signed else 'not signed'}."
    if dry_run:
        click.echo(f"Would promote {done.digest}. {facts}")
    else:
        click.echo(f"Promoted {done.digest}, and sent {done.sent / 1e6:,.1f} MB. {facts}")
