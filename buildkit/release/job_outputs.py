"""What a release published, as NAME=VALUE lines for GitHub's $GITHUB_OUTPUT or GitLab's dotenv report."""

import json
from collections.abc import Mapping
from typing import Any


def lines(record: Mapping[str, Any]) -> str:
    """IMAGES maps each published image's id to `repository:tag@digest`. A run of one image also has IMAGE and DIGEST.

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
