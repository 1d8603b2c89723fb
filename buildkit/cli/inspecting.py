"""scan and diff: the commands about what an image holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command


@command(selects=True)
@click.option("--fail-on", metavar="SEVERITY", help="Replace scan.fail_on: negligible, low, medium, high or critical.")
@options.junit
def scan(run: Invocation, fail_on: str | None, junit: Path | None) -> bool:
    """Look for known vulnerabilities in built or published targets.

    Needs syft, and grype with a fresh database: run `grype db update` first.

    \b
    Examples:
      ray-buildkit scan
      ray-buildkit scan --fail-on critical --junit scan.xml default
    """
    from buildkit.release.pipeline import Options, Pipeline
    from buildkit.release.scanning import scan_targets

    with run.project.exclusive():
        results = scan_targets(Pipeline(run.project, Options()), run.targets, fail_on and fail_on.lower())
    return output.results(results, as_json=run.json, junit=junit)


def _show(found: Mapping[str, Any], *, markdown: bool) -> None:
    from buildkit.checks.diff import view

    if markdown:
        click.echo(view.markdown(found), nl=False)
        return
    click.echo("\n".join(view.sentences(found)))
    for table in view.tables(found):
        click.secho(f"\n{table.title}", bold=True)
        output.table(table.headings, ([cell or "-" for cell in row] for row in table.rows))


def _diff_published(run: Invocation, globs: list[str], *, markdown: bool) -> None:
    from buildkit.release.published import diff_published

    with run.progress.step("compare with what is published"):
        diffs = diff_published(run.project, run.project.plan.select(globs, run.arch))
    found = {image: diff.to_json() if diff else None for image, diff in diffs.items()}
    if run.json:
        output.document({"images": found})
        return
    for image, document in found.items():
        if document is None:
            click.echo(f"{image} has no published version to compare with.")
        else:
            click.echo(f"### What changes in {image}\n" if markdown else f"{image}, against {document['before']}:")
            _show(document, markdown=markdown)
        click.echo()


@command()
@click.argument("before", metavar="REF", required=False)
@click.argument("after", metavar="REF", required=False)
@click.option("--published", is_flag=True, help="Compare what is built with what is published. REF is a glob.")
@click.option("--markdown", is_flag=True, help="Print Markdown, as for a pull request.")
def diff(run: Invocation, before: str | None, after: str | None, published: bool, markdown: bool) -> None:
    """Compare two images: packages, layers, size and configuration.

    Each REF is an image in a registry, or the id of a built image or target. Name the older one first. With
    --published, each built image is compared with its version tag, or with `latest` if that version is new. This
    needs no Docker and no right to push.

    \b
    Examples:
      ray-buildkit diff --published
      ray-buildkit diff localhost:5000/ray:2.61.0-py312 ray-2.61.0-py312-cpu
      ray-buildkit diff --markdown --arch arm64 registry.example/ray:2.58.2 registry.example/ray:2.61.0
    """
    from buildkit.release.comparing import diff_images

    if markdown and run.json:
        raise click.UsageError("Give either --json or --markdown.")
    if published:
        if after is not None:
            raise click.UsageError("--published finds the older image by itself. Give it one glob, or none.")
        _diff_published(run, [before] if before else [], markdown=markdown)
        return
    if before is None or after is None:
        raise click.UsageError("Name two images, or pass --published.")
    with run.progress.step(f"compare {before} with {after}"):
        found = diff_images(before, after, run.project_if_any, arch=run.arch).to_json()
    if run.json:
        output.document(found)
    else:
        _show(found, markdown=markdown)
