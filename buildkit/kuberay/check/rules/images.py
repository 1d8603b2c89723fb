"""Each image exists and fits its nodes, the nodes agree on Ray and Python, and that Ray has no known problem here."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from buildkit.errors import Failure
from buildkit.kuberay import known_problems
from buildkit.kuberay.check.clusters import VALUES, DeclaredCluster, DeclaredContainer, Group
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.images import Catalogue, Facts, from_name
from buildkit.kuberay.check.rules.tokens import HELM_REMEDY
from buildkit.kuberay.manifests import RENDER_FIRST, items, placeholder, text
from buildkit.registry.reference import Reference
from buildkit.util import versions
from buildkit.util.arch import AARCH64

Known = Sequence[Facts | None]
"""What each group's image is. None if the group names no image."""

_NODE_NAME = re.compile(r"ray|ray-(head|worker|node|container)")


def _unusable(container: DeclaredContainer, image: str) -> Finding:
    detail, remedy = f"{container.name} names no usable image: {image!r}", "Write [host/]name:tag."
    if found := placeholder(image):
        detail, remedy = f"{container.name} names no usable image yet: it holds {found.what}", found.remedy
    elif image.startswith(":") or image.endswith(":"):
        remedy = "Give both repository and tag. In Helm values, a group's own image takes neither from the top one."
    return Finding(container.line, "image-absent", "failed", detail, remedy)


def _unfit(
    container: DeclaredContainer, reference: Reference, catalogue: Catalogue, needed: frozenset[str]
) -> Finding | None:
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


def look_up(
    container: DeclaredContainer, catalogue: Catalogue, arch: str | None
) -> tuple[Facts | None, Finding | None]:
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


def _lacks_ray(image: str | None, catalogue: Catalogue) -> bool:
    """Whether its files were read, and have no `ray` on PATH."""
    with suppress(ValueError, Failure):
        files = catalogue.files(Reference.parse(image or ""))
        return files is not None and files.which("ray") is None
    return False


def container_order(cluster: DeclaredCluster, catalogue: Catalogue) -> Iterator[Finding]:
    """Ray's container stands behind another. It is a warning while the first one may hold Ray too."""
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
                is_sure = is_named or _lacks_ray(group.image, catalogue)
                yield Finding(group.line, "container-order", "failed" if is_sure else "warned", detail, remedy)
                break


def _differ(one: str | None, other: str | None) -> bool:
    """As far as both are known: 3.12 agrees with 3.12.13."""
    return bool(one and other and any(a != b for a, b in zip(one.split("."), other.split("."), strict=False)))


def _stated(cluster: DeclaredCluster) -> str | None:
    release = versions.release_of(cluster.ray_version or "").removeprefix("v")
    return release if versions.parse(release) else None


def ray_of(cluster: DeclaredCluster, facts: Facts | None) -> str | None:
    """The Ray of one of the cluster's images: what the image says, or else `rayVersion`."""
    return (facts and facts.ray) or _stated(cluster)


def _identity(image: str | None) -> str | None:
    """What is the same for two spellings of one image, and for its halves."""
    try:
        reference = Reference.parse(image or "")
    except ValueError:
        return image
    return reference.digest or f"{reference.repository}:{reference.selector.removesuffix(AARCH64)}"


def is_one_image(one: DeclaredContainer, other: DeclaredContainer) -> bool:
    """NAME is NAME:latest, and a digest decides alone."""
    return _identity(one.image) == _identity(other.image)


def mismatches(cluster: DeclaredCluster, known: Known) -> Iterator[Finding]:
    """A worker whose Ray or Python is not the head's."""
    head = known[0]
    for group, own in zip(cluster.groups[1:], known[1:], strict=True):
        if head is None or own is None:
            continue
        for what, theirs, heads in (("Ray", own.ray, head.ray), ("Python", own.python, head.python)):
            if _differ(theirs, heads):
                detail = f"{group.name} has {what} {theirs}, and the head {heads}: it cannot join"
                remedy = "Use one image for head and workers."
                yield Finding(group.line, f"{what.lower()}-mismatch", "failed", detail, remedy)
        if not (own.ray and head.ray) and not is_one_image(group, cluster.groups[0]):
            detail = f"{group.name} has another image than the head, and nothing tells if its Ray is the same"
            yield Finding(group.line, "ray-mismatch", "skipped", detail)


def stated_version(cluster: DeclaredCluster, known: Known) -> Iterator[Finding]:
    """`rayVersion` is wrong, or nothing tells which Ray this is."""
    head = known[0]
    if head is None:
        return
    if _differ(_stated(cluster), head.ray):
        detail = f"rayVersion is {cluster.ray_version}, but the head's image has Ray {head.ray}"
        remedy = f'Set rayVersion: "{head.ray}". KubeRay picks its probes by it.'
        yield failure(cluster.ray_version, "ray-version", detail, remedy)
    elif ray_of(cluster, head) is None and head.exists is not False:
        detail = f"nothing tells which Ray is in {cluster.groups[0].image}, so what depends on that was not checked"
        remedy = "Set head.rayVersion." if cluster.kind == VALUES else "Set rayVersion."
        yield Finding(cluster.groups[0].line, "ray-version", "skipped", detail, remedy)


def problems(cluster: DeclaredCluster, known: Known) -> Iterator[Finding]:
    """Each known problem, at the first group that has it."""
    reported = set()
    for group, own in zip(cluster.groups, known, strict=True):
        version = ray_of(cluster, own) or ""
        for problem in known_problems.of(version):
            if problem.when in group.setup and problem.id not in reported:
                reported.add(problem.id)
                detail = f"{group.name}: in Ray {version}, {problem.detail}"
                remedy = HELM_REMEDY if (cluster.kind, problem.when) == (VALUES, "no-token") else problem.remedy
                yield Finding(group.line, problem.id, problem.status, detail, remedy)
