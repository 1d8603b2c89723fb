"""The command `plan`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command

if TYPE_CHECKING:
    from buildkit.matrix.plan.images import Image, Target


def _planned(image: "Image", targets: Sequence["Target"]) -> dict[str, Any]:
    return {
        "id": image.id,
        "repository": image.repository,
        "platforms": [f"linux/{arch}" for arch in image.architectures],
        "tags": image.tags,
        "aarch64_tags": image.aarch64_tags,
        "targets": [target.id for target in targets],
        "base": image.base,
        "target_platform_steps": [key for key in ("apt", "compile") if getattr(image.contents, key)],
    }


def _list_files(run: Invocation) -> None:
    from buildkit.images.listing import files_of

    found = [(image, files_of(run.project, image)) for image in run.images]
    if run.json:
        images = [
            _planned(image, [t for t in run.targets if t.image is image]) | {"files": [vars(each) for each in taken]}
            for image, taken in found
        ]
        output.document({"images": images})
        return
    for image, taken in found:
        click.echo(f"{image.id}: files: {len(taken)}, size: {sum(each.size for each in taken) / 1e6:.1f} MB")
        for each in taken:
            click.echo(f"  {each.path if each.path.isprintable() else ascii(each.path)}")


@command(selects=True)
@click.option(
    "--github-matrix",
    type=click.Choice(["native", "qemu"]),
    help="Print matrix=JSON for $GITHUB_OUTPUT: one job per target on native runners, or one per image on amd64.",
)
@click.option("--files", is_flag=True, help="List the files that each image takes from your folders.")
@options.tag
def plan(run: Invocation, github_matrix: str | None, files: bool = False) -> None:
    """List images, targets and tags, offline.

    \b
    Examples:
      ray-buildkit plan
      ray-buildkit plan --json 'ray-*-py312-*'
      ray-buildkit plan --files 'app-*'
    """
    if files:
        if github_matrix:
            raise click.UsageError("--files and --github-matrix print different things. Give one of them.")
        _list_files(run)
        return

    from buildkit import recipes
    from buildkit.matrix.plan import by_image, github

    targets = run.plan_alone().select(run.globs, run.arch)
    groups = by_image(targets)
    warnings = recipes.warnings([image for image, _ in groups])
    for warning in warnings:
        run.progress.warn(warning)
    if github_matrix:
        click.echo("matrix=" + json.dumps({"include": github.jobs(targets, native=github_matrix == "native")}))
    elif run.json:
        output.document({"images": [_planned(image, own) for image, own in groups], "warnings": warnings})
    else:
        rows = (
            (
                image.id,
                " ".join(t.arch for t in own),
                image.repository,
                "\n".join(filter(None, (" ".join(image.tags), " ".join(image.aarch64_tags)))),
            )
            for image, own in groups
        )
        output.table(("Image", "Targets", "Repository", "Tags"), rows)
        click.echo(f"Images: {len(groups)}. Targets: {len(targets)}.")
        if with_apt := [image.id for image, _ in groups if image.contents.apt]:
            click.echo(
                f"The 'apt' packages of {len(with_apt)} of the images are installed on the target platform, in one "
                "shared layer: building the other architecture needs QEMU."
            )
