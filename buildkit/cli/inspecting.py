"""The commands that look, and change nothing: plan, check, audit, scan and diff."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from buildkit import api
from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command


def _planned(image: "api.Image", targets: Sequence["api.Target"]) -> dict[str, Any]:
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
    targets = run.project.plan.select(run.globs, run.arch)
    found = [(image, api.files(run.project, image)) for image in api.plan(run.project, run.globs, arch=run.arch)]
    if run.json:
        images = [
            _planned(image, [t for t in targets if t.image is image]) | {"files": [vars(each) for each in taken]}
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
def plan(run: Invocation, github_matrix: str | None, files: bool) -> None:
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

    from buildkit.matrix.plan import by_image, github_jobs

    targets = api.read_plan(run.file, run.overrides).select(run.globs, run.arch)
    groups = by_image(targets)
    warnings = api.plan_warnings([image for image, _ in groups])
    for warning in warnings:
        run.progress.warn(warning)
    if github_matrix:
        jobs = json.dumps({"include": github_jobs(targets, native=github_matrix == "native")})
        click.echo(jobs if run.json else f"matrix={jobs}")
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


@command(matrix=False, arch="Where Pods run that select no architecture themselves: amd64 or arm64.")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--offline", is_flag=True, help="Contact no registry, and judge images by their tags alone.")
@options.junit
def check(run: Invocation, paths: tuple[str, ...], offline: bool, junit: Path | None) -> bool:
    """Check Ray manifests or Helm values, and the images that they name.

    FILE holds RayCluster, RayJob, RayCronJob or RayService manifests, or values of the ray-cluster chart; - is
    standard input.

    \b
    Examples:
      ray-buildkit check --arch arm64 raycluster.yaml
      helm template ray kuberay/ray-cluster | ray-buildkit check --offline -
    """
    results = api.check(paths, arch=run.arch, offline=offline)
    return output.results(results, as_json=run.json, junit=junit)


@command()
@click.argument("reference", metavar="REF")
@options.allow_foreign
@click.option(
    "--size-budget", metavar="MB", type=click.FloatRange(0, min_open=True), help="The largest compressed size allowed."
)
@options.junit
def audit(
    run: Invocation, reference: str, allow_foreign: tuple[str, ...], size_budget: float | None, junit: Path | None
) -> bool:
    """Check any image without running it. Needs no Docker.

    REF is in a registry, or is oci-archive:FILE, or the id of a built image or target.

    \b
    Examples:
      ray-buildkit audit localhost:5000/ray:2.61.0
      ray-buildkit audit ray-2.61.0-py312-cpu
    """
    with run.progress.step(f"audit {reference}"):
        results = api.audit_image(
            reference, run.project_if_any, arch=run.arch, allow_foreign=allow_foreign, size_budget_mb=size_budget
        )
    return output.results(results, as_json=run.json, junit=junit)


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
    results = api.scan(run.project, run.globs, arch=run.arch, fail_on=fail_on)
    return output.results(results, as_json=run.json, junit=junit)


def _show_diff(found: Mapping[str, Any], *, markdown: bool) -> None:
    from buildkit.checks.diff import view

    if markdown:
        click.echo(view.markdown(found), nl=False)
        return
    click.echo("\n".join(view.sentences(found)))
    for table in view.tables(found):
        click.secho(f"\n{table.title}", bold=True)
        output.table(table.headings, ([cell or "-" for cell in row] for row in table.rows))


def _diff_published(run: Invocation, globs: list[str], *, markdown: bool) -> None:
    with run.progress.step("compare with what is published"):
        diffs = api.diff_published(run.project, globs, arch=run.arch)
    found = {image: diff.to_json() if diff else None for image, diff in diffs.items()}
    if run.json:
        output.document({"images": found})
        return
    for image, document in found.items():
        if document is None:
            click.echo(f"{image} has no published version to compare with.")
        else:
            click.echo(f"### What changes in {image}\n" if markdown else f"{image}, against {document['before']}:")
            _show_diff(document, markdown=markdown)
        click.echo()


@command()
@click.argument("before", metavar="REF", required=False)
@click.argument("after", metavar="REF", required=False)
@click.option("--published", is_flag=True, help="Compare what is built with what is published. REF is a glob.")
@click.option("--markdown", is_flag=True, help="Print Markdown, as for a pull request.")
def diff(run: Invocation, before: str | None, after: str | None, published: bool, markdown: bool) -> None:
    """Compare two images: packages, layers, size and configuration.

    Each REF is an image in a registry, an oci-archive:FILE, or the id of a built image or target. Name the older one
    first. With --published, each built image is compared with its version tag, or with `latest` if that version is
    new. This needs no Docker and no right to push.

    \b
    Examples:
      ray-buildkit diff --published
      ray-buildkit diff localhost:5000/ray:2.61.0-py312 ray-2.61.0-py312-cpu
      ray-buildkit diff --markdown --arch arm64 registry.example/ray:2.58.2 registry.example/ray:2.61.0
    """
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
        found = api.diff(before, after, run.project_if_any, arch=run.arch).to_json()
    if run.json:
        output.document(found)
    else:
        _show_diff(found, markdown=markdown)
