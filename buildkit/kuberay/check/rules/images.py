"""Each image exists, fits its nodes, and is in the container where KubeRay looks for it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from buildkit.errors import Failure
from buildkit.kuberay.check.clusters import Cluster, Container, Group
from buildkit.kuberay.check.documents import items, text
from buildkit.kuberay.check.findings import Finding
from buildkit.kuberay.check.images import Catalogue, Facts, from_name
from buildkit.kuberay.check.placeholders import RENDER_FIRST, placeholder
from buildkit.registry.reference import Reference

_NODE_NAME = re.compile(r"ray|ray-(head|worker|node|container)")


def _unusable(container: Container, image: str) -> Finding:
    detail, remedy = f"{container.name} names no usable image: {image!r}", "Write [host/]name:tag."
    if found := placeholder(image):
        detail, remedy = f"{container.name} names no usable image yet: it holds {found.what}", found.remedy
    elif image.startswith(":") or image.endswith(":"):
        remedy = "Give both repository and tag. In Helm values, a group's own image takes neither from the top one."
    return Finding(container.line, "image-absent", "failed", detail, remedy)


def _unfit(container: Container, reference: Reference, catalogue: Catalogue, needed: frozenset[str]) -> Finding | None:
    facts, finding = catalogue.facts(reference), partial(Finding, container.line)
    lacking = sorted(needed - facts.architectures) if facts.architectures is not None else []
    if facts.exists is False or lacking:
        remedy = "Use another image."
        if other := catalogue.alternative(reference, needed):
            remedy = f"Use the tag {other}."
        elif isinstance(container, Group):
            remedy = "Publish it with `ray-buildkit release`, or use another image."
        if facts.exists is False:
            return finding("image-absent", "failed", f"{container.image} is not in the registry", remedy)
        detail = f"{container.name} may run on {lacking[0]}, which {container.image} lacks"
        return finding("image-architecture", "failed", detail, remedy)
    if facts.architectures is None and "arm64" in needed:
        detail = f"offline, the tag of {container.image} does not tell if it has arm64"
        return finding("image-architecture", "skipped", detail)
    return None


def look_up(container: Container, catalogue: Catalogue, arch: str | None) -> tuple[Facts | None, Finding | None]:
    """What a container's image is, if it names one, and what is wrong with it."""
    if container.image is None:
        detail = f"{container.name} has the chart's default image"
        return None, Finding(container.line, "image-absent", "skipped", detail, RENDER_FIRST)
    try:
        reference = Reference.parse(container.image)
    except ValueError:
        return None, _unusable(container, container.image)
    needed = container.architectures or frozenset([arch] if arch else [])
    try:
        return catalogue.facts(reference), _unfit(container, reference, catalogue, needed)
    except Failure as error:
        detail, remedy = (
            f"{container.image} could not be looked up: {error.cause}",
            f"{error.remedy} Or pass --offline.",
        )
        # A sidecar often comes from a registry that only the cluster can reach.
        is_node = isinstance(container, Group)
        finding = Finding(container.line, "image-lookup", "failed" if is_node else "warned", detail, remedy)
        return from_name(reference), finding


def _holds_ray(image: str | None, catalogue: Catalogue) -> bool:
    with suppress(ValueError, Failure):  # `look_up` reports those
        return catalogue.facts(Reference.parse(image or "")).ray is not None
    return False


def container_order(cluster: Cluster, catalogue: Catalogue) -> Iterator[Finding]:
    """Ray's container stands behind another. Where only its image says that it is Ray's, that is a warning."""
    for group in cluster.groups:
        first = text(group.container, "name") or ""
        if _NODE_NAME.fullmatch(first) or _holds_ray(group.image, catalogue):
            continue
        for later in items(group.pod, "containers")[1:]:
            name = text(later, "name") or ""
            is_named = _NODE_NAME.fullmatch(name)
            if is_named or _holds_ray(text(later, "image"), catalogue):
                detail = f"KubeRay starts Ray in the first container of {group.name}, which is {first}, not {name}"
                remedy = f"Put {name} first."
                yield Finding(group.line, "container-order", "failed" if is_named else "warned", detail, remedy)
                break
