"""Deploy files for programs that have only an entry of release.json. It does not hold a Serve config or jobs."""

from collections.abc import Mapping
from typing import Any

from buildkit.kuberay import deploy
from buildkit.plan.deployable import has_serve
from buildkit.release.handouts import operator_values
from buildkit.util import versions


def deploy_files(image: Mapping[str, Any]) -> dict[str, str]:
    """The files that deploy a published image of the record, by name."""
    tag = image["changes"][0]["tag"]
    if "python" not in image:
        values = operator_values("kuberay-operator", image["repository"], tag, image["digest"])
        return {f"values-{image['id']}.yaml": values} if image.get("kind", "operator") == "operator" else {}
    described = deploy.Deployable(
        image["id"],
        image["repository"],
        tag,
        image["digest"],
        image.get("ray") or versions.release_of(image["version"]),
        has_serve=has_serve(image.get("extras", "").split(",")),
        serve=image.get("serve"),
        architectures=tuple(target["platform"].removeprefix("linux/") for target in image["targets"]),
    )
    return deploy.files(described)


def helm_values(image: Mapping[str, Any]) -> str:
    """The values for KubeRay's ray-cluster chart, or for its kuberay-operator chart."""
    return deploy_files(image)[f"values-{image['id']}.yaml"]
