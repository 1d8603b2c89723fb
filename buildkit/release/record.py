"""What a release leaves behind: a JSON record, an HTML report, a summary in Markdown, and outputs for CI."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from buildkit import __version__
from buildkit.checks import scan
from buildkit.checks.diff import view
from buildkit.registry.manifests import Descriptor
from buildkit.release import deploy_files
from buildkit.release.publish import Outcome, lists
from buildkit.results import LEVELS, failures
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from buildkit.util import files
from buildkit.util import markdown as md

FORMAT = 1
_LONGEST_SUMMARY = 60_000  # GitHub limits the body of a pull request to 65,536 characters
_ROW_LIMITS = (60, 20, 5, 1)
_SLOW_GZIP_BYTES = 1_000_000_000


def smoke_summary(receipt: Receipt) -> str:
    """A target's evidence in a few words."""
    smoke = receipt.evidence
    if smoke is None:
        return "untested"
    modes = {result.mode for result in smoke.results if result.status != "skipped"}
    ways = ("emulated", "native", *(() if smoke.inherited else ("static",)))
    how = next((mode for mode in ways if mode in modes), "earlier")
    if failures(smoke.results):
        return f"FAILED {smoke.level} ({how})"
    return f"passed {smoke.level} ({how})" if smoke.passed and smoke.level in LEVELS else "untested"


def zstd_advice(receipt: Receipt) -> str | None:
    """A node unpacks gzip on one core, and for a large image that takes longer than the download."""
    own = (layer for layer in receipt.layers if layer.annotations.get("name") != "base")
    # Weights do not compress, so they unpack as quickly either way.
    code = (layer for layer in own if not layer.annotations.get("name", "").startswith("model"))
    size = sum(layer.size for layer in code if layer.media_type.endswith("gzip"))
    if size < _SLOW_GZIP_BYTES:
        return None
    return (
        f"{size / 1e9:.1f} GB of its layers are gzip, which nodes unpack slowly. Set `compression: zstd` to shorten "
        "a pull, if your nodes have containerd 1.5 or newer and do not load it lazily with SOCI, which needs gzip."
    )


def _layer(layer: Descriptor) -> dict[str, Any]:
    return {
        "name": layer.annotations.get("name", "layer"),
        "digest": layer.digest,
        "size": layer.size,
        "reused_from": layer.annotations.get("reused_from"),
    }


def _target(arch: str, receipt: Receipt) -> dict[str, Any]:
    smoke = receipt.smoke
    return {
        "id": receipt.target,
        "platform": f"linux/{arch}",
        "digest": receipt.image.digest,
        "fingerprint": receipt.fingerprint,
        "size": receipt.size,
        "layers": [_layer(layer) for layer in receipt.layers],
        "advice": zstd_advice(receipt),
        "attachments": sorted(receipt.attachments),
        "build_seconds": receipt.build_seconds,
        "smoke": smoke_summary(receipt),
        "smoke_seconds": smoke and smoke.seconds,
        "results": [result.to_json() for result in smoke.results] if smoke else [],
    }


def _image(outcome: Outcome) -> dict[str, Any]:
    image = outcome.image
    return {
        "id": image.id,
        "repository": image.repository,
        "version": image.version,
        "kind": image.kind,
        **image.facts,
        **({"ray": outcome.ray_version} if outcome.ray_version else {}),
        "digest": outcome.digest,
        **lists.origin_in(outcome.changes[0].data if outcome.changes else None),
        "signed": outcome.is_signed and not outcome.problem,
        "problem": outcome.problem,
        "targets": [_target(arch, receipt) for arch, receipt in outcome.receipts.items()],
        "e2e": [result.to_json() for result in outcome.e2e],
        "scan": [result.to_json() for result in outcome.scan],
        "changes": [change.to_json() | {"written": change.tag in outcome.written} for change in outcome.changes],
        "diff": outcome.diff.to_json() if outcome.diff else None,
    }


def make(outcomes: Sequence[Outcome], *, dry_run: bool = False) -> dict[str, Any]:
    """The content of release.json."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {
        "format": FORMAT,
        "ray_buildkit": __version__,
        "created": created,
        "dry_run": dry_run,
        "images": [_image(outcome) for outcome in outcomes],
    }


def html(record: Mapping[str, Any]) -> str:
    """The report, as one self-contained page."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("report.html.j2").render(record, view=view)


def warnings(image: Mapping[str, Any]) -> list[str]:
    """Return what the checks of one image in the record warned of. What is alike on all architectures stands once."""
    warned = (result for target in image["targets"] for result in target["results"] if result["status"] == "warned")
    lines = (f"{image['id']}: {each['check']}: {each['detail'].rstrip('.')}. {each['remedy']}" for each in warned)
    return list(dict.fromkeys(line.strip() for line in lines))


def _findings(image: Mapping[str, Any], most_rows: int) -> list[str]:
    """The scan of an image in Markdown. What is alike on all architectures stands once."""
    rows = dict.fromkeys(
        f"| {md.text(result['check'])} | {result.get('reason') or result['status']} | {md.text(result['detail'])} |"
        for result in sorted(image.get("scan", ()), key=lambda result: result["check"] != scan.SUMMARY)
    )
    if not rows:
        return []
    lines = ["", f"### Scan of {md.code(image['id'])}", "", "| Check | Result | Detail |", "|---|---|---|"]
    lines += list(rows)[:most_rows]
    if len(rows) > most_rows:
        lines += ["", f"And {len(rows) - most_rows} more, which the report has."]
    return lines


def _summary(record: Mapping[str, Any], most_rows: int) -> str:
    lines = ["| Image | Digest | Architectures | Tags |", "|---|---|---|---|"]
    for image in record["images"]:
        sizes = "<br>".join(f"{t['platform']}: {t['size'] / 1e6:.0f} MB, {t['smoke']}" for t in image["targets"])
        tags = ", ".join(f"`{change['tag']}` {change['action']}" for change in image["changes"])
        problem = image["problem"] and "**Failed:** " + md.text(" ".join(image["problem"].split()))
        lines.append(f"| {image['id']} | `{image['digest'] or 'none'}` | {sizes} | {problem or tags} |")
    if commits := dict.fromkeys(image["commit"] for image in record["images"] if image.get("commit")):
        lines += ["", f"From commit {', '.join(map(md.code, commits))}."]
    if signed := [image["id"] for image in record["images"] if image.get("signed")]:
        lines += ["", f"Signed: {', '.join(map(md.code, signed))}."]
    if warned := [line for image in record["images"] for line in warnings(image)]:
        lines += ["", "### Warnings", "", *(f"- {md.text(line)}" for line in warned[:most_rows])]
        if len(warned) > most_rows:
            lines += ["", f"And {len(warned) - most_rows} more, which the report has."]
    for image in record["images"]:
        lines += _findings(image, most_rows)
        if image.get("diff"):
            lines += ["", f"### What changes in {md.code(image['id'])}", ""]
            lines += view.markdown(image["diff"], most_rows).splitlines()
    return "\n".join(lines) + "\n"


def markdown(record: Mapping[str, Any]) -> str:
    """The summary of a CI job, or a pull request's body. Findings and diffs get as many rows as fit into one."""
    for most_rows in _ROW_LIMITS:
        summary = _summary(record, most_rows)
        if len(summary) <= _LONGEST_SUMMARY:
            break
    return summary


def job_outputs(record: Mapping[str, Any]) -> str:
    """Return what was published, as NAME=VALUE lines for GitHub's $GITHUB_OUTPUT or GitLab's dotenv report.

    IMAGES maps each published image's id to `repository:tag@digest`. A run of one image also has IMAGE and DIGEST.
    A dry run publishes nothing, so it names no digest that a later job could deploy.
    """
    published = [image for image in record["images"] if image["digest"] and not image["problem"]]
    if record["dry_run"]:
        published = []
    references = {
        image["id"]: f"{image['repository']}:{image['changes'][0]['tag']}@{image['digest']}" for image in published
    }
    outputs = {"IMAGES": json.dumps(references, separators=(",", ":"))}
    if published and len(record["images"]) == 1:
        outputs |= {"IMAGE": references[published[0]["id"]], "DIGEST": published[0]["digest"]}
    return "".join(f"{name}={value}\n" for name, value in outputs.items())


def folder_of(project: Project) -> Path:
    """Return the folder in which a project's last release left its files."""
    return project.state / "release"


def write(folder: Path, record: Mapping[str, Any], outcomes: Sequence[Outcome]) -> None:
    """Write the record, the report and the files to deploy with."""
    files.write_json(folder / "release.json", record)
    files.write_atomic(folder / "report.html", html(record))
    deploy_files.write(folder, record, outcomes)
