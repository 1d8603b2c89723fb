"""The files that a release hands out to deploy each image with."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from buildkit.kuberay import deploy
from buildkit.kuberay.deploy import Deployable
from buildkit.publish import Outcome
from buildkit.util import files, versions


def _deployable(image: Mapping[str, Any]) -> Deployable:
    """A record of an earlier release has no more than `version` to tell its Ray by."""
    return Deployable(
        image["id"],
        image["repository"],
        image["changes"][0]["tag"],
        image["digest"],
        image.get("ray") or versions.release_of(image["version"]),
        has_serve="serve" in image.get("extras", ""),
        serve=image.get("serve"),
        architectures=tuple(target["platform"].removeprefix("linux/") for target in image["targets"]),
    )


def deploy_files(image: Mapping[str, Any]) -> dict[str, str]:
    """What deploys a published image of the record, by file name."""
    if "python" in image:
        return deploy.files(_deployable(image))
    # The chart joins repository and tag with a colon, so the digest rides on the tag.
    repository, tag = json.dumps(image["repository"]), json.dumps(f"{image['changes'][0]['tag']}@{image['digest']}")
    values = f"# For KubeRay's kuberay-operator chart.\nimage:\n  repository: {repository}\n  tag: {tag}\n"
    return {f"values-{image['id']}.yaml": values}


def helm_values(image: Mapping[str, Any]) -> str:
    """Those for KubeRay's ray-cluster chart, or for its kuberay-operator chart."""
    return deploy_files(image)[f"values-{image['id']}.yaml"]


def write(folder: Path, record: Mapping[str, Any], outcomes: Sequence[Outcome]) -> None:
    """Write the deploy files of each image that was published."""
    for image in record["images"]:
        if image["digest"] and not image["problem"] and not record["dry_run"]:
            for name, text in deploy_files(image).items():
                files.write_atomic(folder / name, text)
