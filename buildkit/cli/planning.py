"""The command `plan`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command

if TYPE_CHECKING:
    from buildkit.plan.images import Image, Target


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


@command(selects=True)
@click.option(
    "--github-matrix",
    type=click.Choice(["native", "qemu"]),
    help="Print matrix=JSON for $GITHUB_OUTPUT: a job a target on its own kind of runner, or a job an image on amd64.",
)
@options.tag
def plan(run: Invocation, github_matrix: str | None) -> None:
    """List images, targets and tags, offline.

    \b
    Examples:
      ray-buildkit plan
      ray-buildkit plan --json 'ray-*-py312-*'
    """
    from buildkit import kinds
    from buildkit.plan import by_image, github

    targets = run.plan_alone().select(run.globs, run.arch)
    groups = by_image(targets)
    warnings = kinds.warnings([image for image, _ in groups])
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
