"""What a release leaves behind: a JSON record, digest-pinned Helm values, and an HTML report."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from buildkit import __version__
from buildkit.build.receipts import Receipt
from buildkit.kinds.templating import TEMPLATES
from buildkit.publish import Outcome
from buildkit.results import LEVELS, failures
from buildkit.util import files

FORMAT = 1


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


def _target(arch: str, receipt: Receipt) -> dict[str, Any]:
    smoke = receipt.smoke
    return {
        "id": receipt.target,
        "platform": f"linux/{arch}",
        "digest": receipt.image.digest,
        "fingerprint": receipt.fingerprint,
        "size": receipt.size,
        "layers": [
            {"name": la.annotations.get("name", "layer"), "digest": la.digest, "size": la.size} for la in receipt.layers
        ],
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
        "digest": outcome.digest,
        "problem": outcome.problem,
        "targets": [_target(arch, receipt) for arch, receipt in outcome.receipts.items()],
        "changes": [change.to_json() | {"written": change.tag in outcome.written} for change in outcome.changes],
    }


def make(outcomes: Sequence[Outcome], *, dry_run: bool = False) -> dict[str, Any]:
    """The content of release.json."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {
        "format": FORMAT,
        "ray_buildkit": __version__,
        "created": created,
        "dry_run": dry_run,
        "images": list(map(_image, outcomes)),
    }


def helm_values(image: Mapping[str, Any]) -> str:
    """Both of KubeRay's charts join repository and tag with a colon, so the digest rides on the tag."""
    chart = "ray-cluster" if "python" in image else "kuberay-operator"
    pinned = f"{image['changes'][0]['tag']}@{image['digest']}"
    repository, tag = json.dumps(image["repository"]), json.dumps(pinned)
    return f"# For KubeRay's {chart} chart.\nimage:\n  repository: {repository}\n  tag: {tag}\n"


def html(record: Mapping[str, Any]) -> str:
    """The report, as one self-contained page."""
    loader = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("report.html.j2").render(record)


def markdown(record: Mapping[str, Any]) -> str:
    """The summary of a CI job."""
    lines = ["| Image | Digest | Architectures | Tags |", "|---|---|---|---|"]
    for image in record["images"]:
        sizes = "<br>".join(f"{t['platform']}: {t['size'] / 1e6:.0f} MB, {t['smoke']}" for t in image["targets"])
        tags = ", ".join(f"`{change['tag']}` {change['action']}" for change in image["changes"])
        problem = image["problem"] and "**Failed:** " + " ".join(image["problem"].replace("|", "/").split())
        lines.append(f"| {image['id']} | `{image['digest'] or 'none'}` | {sizes} | {problem or tags} |")
    return "\n".join(lines) + "\n"


def write(folder: Path, record: Mapping[str, Any]) -> None:
    """Write the record, the report and the files to deploy with."""
    files.write_json(folder / "release.json", record)
    files.write_atomic(folder / "report.html", html(record))
    for image in record["images"]:
        if image["digest"] and not image["problem"] and not record["dry_run"]:
            files.write_atomic(folder / f"values-{image['id']}.yaml", helm_values(image))
