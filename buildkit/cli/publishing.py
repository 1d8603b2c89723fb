"""The commands that write to a registry or read it back: release, publish, verify and pin."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from buildkit import api
from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import NotReady
from buildkit.results import LEVELS
from buildkit.util import files

_publishing = options.combine(
    click.option(
        "--dry-run", is_flag=True, help="Show what would happen to each tag, and write nothing to the registry."
    ),
    click.option("--stage", is_flag=True, help="Upload passed targets by digest, and leave the tags to a later job."),
    click.option("--overwrite", is_flag=True, help="Allow a published version tag to change."),
    click.option("--pin", is_flag=True, help="Then write the published tag and digest into each app's `deploy` files."),
    click.option("--sbom", is_flag=True, help="Attach an SPDX document to each architecture. Needs syft."),
    click.option(
        "--scan", is_flag=True, help="Let the tags wait until each image has passed `scan`. Needs grype and syft."
    ),
    click.option("--sign", is_flag=True, help="Sign each list by its digest. Needs cosign."),
    click.option("--sign-key", metavar="KEY", help="With --sign: cosign's key. Without one, signing is keyless."),
    click.option(
        "--no-transparency-log", is_flag=True, help="With --sign-key: keep the signature out of the public log."
    ),
    click.option(
        "--summary", type=click.Path(dir_okay=False, path_type=Path), help="Append a Markdown summary to this file."
    ),
    click.option(
        "--outputs",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Append the published references and digests to this file, as NAME=VALUE lines for CI.",
    ),
)


def _policy(values: dict[str, Any]) -> "api.Policy":
    sign, key, private = (values.pop(name) for name in ("sign", "sign_key", "no_transparency_log"))
    if private and not key:
        raise click.UsageError(
            "--no-transparency-log needs --sign-key: a keyless signature is verified through the log."
        )
    signer = api.Signer(key, not private) if sign or key else None
    if values["scan"] and values["stage"]:
        raise click.UsageError("--scan holds tags back, and --stage writes none. Give it to the job that publishes.")
    if values["overwrite"] and values["stage"]:
        raise click.UsageError("--overwrite changes tags, and --stage writes none. Give it to the job that publishes.")
    plain = {name: values.pop(name) for name in ("dry_run", "stage", "overwrite", "scan", "summary", "outputs", "pin")}
    return api.Policy(signer=signer, **plain)


def _short(digest: str | None) -> str:
    return (digest or "")[:19]


def _tag_rows(image: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [
        (
            f"{image['repository']}:{c['tag']}",
            "conflict" if c.get("conflict") else c["action"],
            _short(c["before"]),
            _short(c["digest"]),
        )
        for c in image["changes"]
    ]


def _image_row(image: Mapping[str, Any]) -> tuple[str, ...]:
    sizes = "\n".join(f"{t['platform'][6:]} {t['size'] / 1e6:5.1f} MB  {t['smoke']}" for t in image["targets"])
    tags = [c["tag"] for c in image["changes"] if c["written"] or c["action"] == "unchanged"]
    lines = (" ".join(tag for tag in tags if tag.endswith("-aarch64") == suffixed) for suffixed in (False, True))
    return (
        f"{image['id']}\n{_short(image['digest'])}".strip(),
        sizes or "not built",
        "\n".join(filter(None, lines)) or "none",
    )


def _finish(run: Invocation, outcomes: "api.Released", policy: "api.Policy") -> bool:
    made = outcomes.record
    failed = [image for image in made["images"] if image["problem"]]
    for image in failed:
        smoke = [result for target in image["targets"] for result in target["results"]]
        for result in [*smoke, *image["scan"]]:
            if result["remedy"] and result["status"] != "warned":
                what = f"{result['target']} {result.get('reason') or 'failed'} {result['check']}"
                run.progress.note(f"{what}: {result['detail']}\n  Remedy: {result['remedy']}")
        run.progress.note(f"Error: {image['id']}: {image['problem']}")
    if run.json:
        output.document(made)
    elif policy.dry_run and not policy.stage:
        output.table(
            ("Tag", "Action", "Holds", "Would hold"), (row for image in made["images"] for row in _tag_rows(image))
        )
    else:
        changes = [change for outcome in outcomes for change in outcome.changes]
        written, kept = (
            sum(len(outcome.written) for outcome in outcomes),
            sum(change.action == "kept" for change in changes),
        )
        click.echo(f"Report, record and deploy files: {outcomes.folder}")
        output.table(("Image and digest", "Size and smoke result", "Tags"), map(_image_row, made["images"]))
        if signed := [image["id"] for image in made["images"] if image["signed"]]:
            click.echo(f"Signed: {', '.join(signed)}.")
        click.echo(
            f"Images in {run.project.matrix.registry}: {len(outcomes) - len(failed)} succeeded, {len(failed)} failed. "
            f"Tags written: {written}." + (f" Left on a newer version: {kept}." if kept else "")
        )
    if failed and all(outcome.not_ready for outcome in outcomes if outcome.problem):
        raise SystemExit(NotReady.exit_code)
    return not failed


@command(selects=True, arch="Only the images that are built for this architecture. With --stage, only its targets.")
@options.tag
@_publishing
@options.receipts
@click.option(
    "--level",
    type=click.Choice(LEVELS),
    default="standard",
    show_default=True,
    help="The level that targets must have passed.",
)
def publish(run: Invocation, receipts: Path | None, **values: Any) -> bool:
    """Push passed targets by digest, then write the manifest lists.

    An image with a failed, untested or missing architecture moves no tag.

    \b
    Examples:
      ray-buildkit publish --dry-run
      ray-buildkit publish --receipts receipts/ --sign
    """
    policy = _policy(values)
    outcomes = api.publish(
        run.project, run.globs, arch=run.arch, options=api.Options(**values), policy=policy, receipts=receipts
    )
    return _finish(run, outcomes, policy)


@command(selects=True, arch=options.ONLY_IMAGES)
@options.tag
@options.receipts
@click.option("--sign-key", metavar="KEY", help="Also check each tag's signature. cosign's public key is enough.")
@options.junit
def verify(run: Invocation, receipts: Path | None, sign_key: str | None, junit: Path | None) -> bool:
    """Compare the registry with the plan, tag by tag.

    \b
    Examples:
      ray-buildkit verify --registry registry.example/team
      ray-buildkit verify --sign-key cosign.pub
    """
    results = api.verify(run.project, run.globs, arch=run.arch, receipts=receipts, sign_key=sign_key)
    return output.results(results, as_json=run.json, junit=junit)


@command(selects=True)
@options.level
@options.force
@options.building
@options.tag
@_publishing
@click.option("--e2e", is_flag=True, help="Let the tags wait until each image has run under the operator, as in `e2e`.")
@options.operator
@options.junit
def release(
    run: Invocation, e2e: bool, operator_image: str | None, chart: Path | None, junit: Path | None, **values: Any
) -> bool:
    """Lock, render, build, smoke, publish and verify, skipping what is current.

    \b
    Examples:
      ray-buildkit release
      ray-buildkit release --registry registry.example/team --level full 'ray-2.61.0-*'
    """
    policy = _policy(values)
    if (operator_image or chart) and not e2e:
        raise click.UsageError("--operator-image and --chart go with --e2e.")
    if e2e and policy.stage:
        raise click.UsageError("--e2e holds tags back, and --stage writes none. Run `e2e` beside it.")
    if e2e:
        policy = replace(policy, e2e=api.E2eOptions(operator_image, chart))
    outcomes = api.release(run.project, run.globs, arch=run.arch, options=api.Options(**values), policy=policy)
    if junit:
        files.write_atomic(junit, output.junit_document([result for each in outcomes for result in each.results]))
    return _finish(run, outcomes, policy)


@command(selects=True, arch=options.ONLY_IMAGES)
@click.option(
    "--check", "only_check", is_flag=True, help="Write nothing, and exit with status 1 if a file would change."
)
@options.tag
def pin(run: Invocation, only_check: bool) -> bool:
    """Write the published tag and digest into an app's `deploy` files.

    No other byte of a file changes. The registry must hold the tested build of this checkout.

    \b
    Examples:
      ray-buildkit pin
      ray-buildkit pin --check
    """
    results = api.pin(run.project, run.globs, arch=run.arch, check=only_check)
    return output.results(results, as_json=run.json)
