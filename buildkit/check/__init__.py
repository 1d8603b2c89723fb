"""Check the images that Ray manifests and Helm values name. A sound file gives no results."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from buildkit.check import clusters
from buildkit.check.clusters import Cluster, Container, Group, dig
from buildkit.check.images import Catalogue, Facts, from_tag
from buildkit.errors import Failure
from buildkit.kuberay import known_problems
from buildkit.oci.reference import Reference
from buildkit.results import Result, Status
from buildkit.util import versions, yamlfile

LARGEST_FILE = 8 << 20
RENDER_FIRST = "Render templates first: helm template ... | ray-buildkit check -"


@dataclass(frozen=True)
class Finding:
    line: int
    check: str
    status: Status
    detail: str
    remedy: str = ""


def _image(container: Container, catalogue: Catalogue, arch: str | None) -> tuple[Facts, Finding | None]:
    name, image, is_node = container.name, container.image, isinstance(container, Group)
    finding = partial(Finding, container.line)
    if image is None:
        return Facts(), finding("image-absent", "skipped", f"{name} has the chart's default image", RENDER_FIRST)
    try:
        reference = Reference.parse(image)
    except ValueError:
        return Facts(), finding("image-absent", "failed", f"{name} names no usable image: {image!r}", RENDER_FIRST)
    needed = container.architectures or frozenset([arch] if arch else [])
    try:
        facts = catalogue.facts(reference)
        lacking = sorted(needed - facts.architectures) if facts.architectures is not None else []
        if facts.exists is False or lacking:
            other = catalogue.alternative(reference, needed)
            otherwise = (
                "Publish it with `ray-buildkit release`, or use another image." if is_node else "Use another image."
            )
            remedy = f"Use the tag {other}." if other else otherwise
            if facts.exists is False:
                return facts, finding("image-absent", "failed", f"{image} is not in the registry", remedy)
            detail = f"{name} may run on {lacking[0]}, which {image} lacks"
            return facts, finding("image-architecture", "failed", detail, remedy)
    except Failure as error:
        # A sidecar often comes from a registry that only the cluster can reach.
        detail, remedy = f"{image} could not be looked up: {error.cause}", f"{error.remedy} Or pass --offline."
        return from_tag(reference.tag or ""), finding("image-lookup", "failed" if is_node else "warned", detail, remedy)
    if facts.architectures is None and "arm64" in needed:
        detail = f"offline, the tag of {image} does not tell if it has arm64"
        return facts, finding("image-architecture", "skipped", detail)
    return facts, None


def _differ(one: str | None, other: str | None) -> bool:
    """As far as both are known: 3.12 agrees with 3.12.13."""
    return bool(one and other and any(a != b for a, b in zip(one.split("."), other.split("."), strict=False)))


def _versions(cluster: Cluster, facts: list[Facts]) -> Iterator[Finding]:
    head = facts[0] if facts else Facts()
    for group, own in zip(cluster.groups[1:], facts[1:], strict=True):
        for what, theirs, heads in (("Ray", own.ray, head.ray), ("Python", own.python, head.python)):
            if _differ(theirs, heads):
                detail = f"{group.name} has {what} {theirs}, and the head {heads}: it cannot join"
                yield Finding(
                    group.line, f"{what.lower()}-mismatch", "failed", detail, "Use one image for head and workers."
                )
    stated = cluster.ray_version
    if stated and versions.parse(stated) and _differ(versions.release_of(stated).removeprefix("v"), head.ray):
        detail = f"rayVersion is {stated}, but the head's image has Ray {head.ray}"
        yield Finding(
            stated.line,
            "ray-version",
            "failed",
            detail,
            f'Set rayVersion: "{head.ray}". KubeRay picks its probes by it.',
        )


def _known_problems(cluster: Cluster, facts: list[Facts]) -> Iterator[Finding]:
    reported = set()
    for group, own in zip(cluster.groups, facts, strict=True):
        version = own.ray or cluster.ray_version or ""
        for problem in known_problems.of(version):
            if problem.when in group.setup and problem.id not in reported:
                reported.add(problem.id)
                yield Finding(
                    group.line,
                    problem.id,
                    problem.status,
                    f"{group.name}: in Ray {version}, {problem.detail}",
                    problem.remedy,
                )


def _replicas(cluster: Cluster) -> Iterator[Finding]:
    for group in cluster.groups[1:] if cluster.autoscaling else ():
        replicas, least = dig(group.settings, "replicas"), str(dig(group.settings, "minReplicas") or 0)
        if str(replicas).isdecimal() and least.isdecimal() and int(replicas) > int(least):
            detail = f"{group.name} has {replicas} replicas, and the autoscaler will remove idle ones down to {least}"
            yield Finding(
                replicas.line,
                "replicas",
                "warned",
                detail,
                "Raise minReplicas to keep them. Their end is no probe fault.",
            )


def check_text(text: str, name: str, catalogue: Catalogue, arch: str | None) -> tuple[int, list[Result]]:
    """How many clusters the text holds, and what is wrong with them."""
    found = [cluster for document in yamlfile.parse(text, name) for cluster in clusters.find(document)]
    findings: list[Finding] = []
    for cluster in found:
        looked_up = [_image(group, catalogue, arch) for group in cluster.groups]
        facts = [each for each, _ in looked_up]
        looked_up += [_image(companion, catalogue, arch) for companion in cluster.companions]
        findings += [finding for _, finding in looked_up if finding]
        findings += [*_versions(cluster, facts), *_known_problems(cluster, facts), *_replicas(cluster)]
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: finding.line)
    return len(found), [
        Result(f"{name}:{f.line}", f.check, f.status, "static", 0.0, f.detail, f.remedy) for f in ordered
    ]
