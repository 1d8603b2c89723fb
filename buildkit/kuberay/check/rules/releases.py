"""The nodes agree on their Ray and Python, and that Ray has no known problem in this set-up."""

from collections.abc import Iterator, Sequence

from buildkit.kuberay import known_problems
from buildkit.kuberay.check.clusters import VALUES, Cluster
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.images import Facts
from buildkit.kuberay.check.rules.tokens import HELM_REMEDY
from buildkit.matrix.plan.tags import AARCH64
from buildkit.util import versions

Known = Sequence[Facts | None]
"""What each group's image is. None if the group names no image."""


def _differ(one: str | None, other: str | None) -> bool:
    """As far as both are known: 3.12 agrees with 3.12.13."""
    return bool(one and other and any(a != b for a, b in zip(one.split("."), other.split("."), strict=False)))


def _stated(cluster: Cluster) -> str | None:
    release = versions.release_of(cluster.ray_version or "").removeprefix("v")
    return release if versions.parse(release) else None


def ray_of(cluster: Cluster, facts: Facts | None) -> str | None:
    """The Ray of one of the cluster's images: what the image says, or else `rayVersion`."""
    return (facts and facts.ray) or _stated(cluster)


def mismatches(cluster: Cluster, known: Known) -> Iterator[Finding]:
    """A worker whose Ray or Python is not the head's."""
    head, heads_image = known[0], (cluster.groups[0].image or "").removesuffix(AARCH64)
    for group, own in zip(cluster.groups[1:], known[1:], strict=True):
        if head is None or own is None:
            continue
        for what, theirs, heads in (("Ray", own.ray, head.ray), ("Python", own.python, head.python)):
            if _differ(theirs, heads):
                detail = f"{group.name} has {what} {theirs}, and the head {heads}: it cannot join"
                remedy = "Use one image for head and workers."
                yield Finding(group.line, f"{what.lower()}-mismatch", "failed", detail, remedy)
        if not (own.ray and head.ray) and (group.image or "").removesuffix(AARCH64) != heads_image:
            detail = f"{group.name} has another image than the head, and nothing tells if its Ray is the same"
            yield Finding(group.line, "ray-mismatch", "skipped", detail)


def stated_version(cluster: Cluster, known: Known) -> Iterator[Finding]:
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


def problems(cluster: Cluster, known: Known) -> Iterator[Finding]:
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
