"""The files that a release hands out to deploy each image with."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from buildkit.checks.smoke.suite import checks_of
from buildkit.kuberay import deploy
from buildkit.matrix.plan.deployable import deployable
from buildkit.matrix.plan.images import Image
from buildkit.release.publish import Outcome
from buildkit.results import Demands
from buildkit.util import files, versions


def operator_values(chart: str, repository: str, tag: str, digest: str) -> str:
    """The chart joins repository and tag with a colon, so the digest is added to the tag."""
    image = f"  repository: {json.dumps(repository)}\n  tag: {json.dumps(f'{tag}@{digest}')}\n"
    return f"# For KubeRay's {chart} chart.\nimage:\n{image}"


def files_of(image: Image, digest: str, ray_version: str | None, demands: Demands) -> dict[str, str]:
    """The text of each file, by its name. An image that neither holds Ray nor is an operator has none."""
    if image.ray:
        ray_version = ray_version or versions.release_of(image.ray.ray_version)
        return deploy.files(deployable(image, digest, ray_version, demands))
    if image.operator_chart:
        values = operator_values(image.operator_chart, image.repository, image.home_tag, digest)
        return {f"values-{image.id}.yaml": values}
    return {}


def write(folder: Path, record: Mapping[str, Any], outcomes: Sequence[Outcome]) -> None:
    """Write the deploy files of each image that was published."""
    planned = {outcome.image.id: outcome for outcome in outcomes}
    for entry in record["images"]:
        if not entry["digest"] or entry["problem"] or record["dry_run"]:
            continue
        outcome = planned[entry["id"]]
        demands = checks_of(outcome.image).demands(each.evidence for _, each in sorted(outcome.receipts.items()))
        for name, text in files_of(outcome.image, entry["digest"], outcome.ray_version, demands).items():
            files.write_atomic(folder / name, text)
