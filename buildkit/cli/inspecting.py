"""scan and diff: the commands about what an image holds."""

from pathlib import Path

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


@command()
@click.argument("before", metavar="REF")
@click.argument("after", metavar="REF")
@click.option("--markdown", is_flag=True, help="Print Markdown, as for a pull request.")
def diff(run: Invocation, before: str, after: str, markdown: bool) -> None:
    """Compare two images: packages, layers, size and configuration.

    Each REF is in a registry, or is the id of a built image or target. The older one comes first. Needs no Docker.

    \b
    Examples:
      ray-buildkit diff localhost:5000/ray:2.61.0-py312 ray-2.61.0-py312-cpu
      ray-buildkit diff --markdown --arch arm64 registry.example/ray:2.58.2 registry.example/ray:2.61.0
    """
    from buildkit.diff import view
    from buildkit.release.comparing import diff_images

    if markdown and run.json:
        raise click.UsageError("Give either --json or --markdown.")
    with run.progress.step(f"compare {before} with {after}"):
        found = diff_images(before, after, run.project_if_any, arch=run.arch).to_json()
    if run.json:
        output.document(found)
    elif markdown:
        click.echo(view.markdown(found), nl=False)
    else:
        click.echo("\n".join(view.sentences(found)))
        for table in view.tables(found):
            click.secho(f"\n{table.title}", bold=True)
            output.table(table.headings, ([cell or "-" for cell in row] for row in table.rows))
