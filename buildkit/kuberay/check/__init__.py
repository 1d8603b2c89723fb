"""Check Ray manifests and Helm values as KubeRay will take them. A sound file gives no results."""

from collections.abc import Iterator

from buildkit.kuberay import manifests
from buildkit.kuberay.check import clusters, values
from buildkit.kuberay.check.clusters import VALUES, DeclaredCluster
from buildkit.kuberay.check.findings import Finding
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.check.rules import (
    cluster_spec,
    entrypoints,
    images,
    jobs_and_services,
    serve_config,
    serve_pods,
    start_params,
    tokens,
)
from buildkit.results import Result


def _findings(cluster: DeclaredCluster, catalogue: Catalogue, arch: str | None) -> Iterator[Finding]:
    looked_up = [images.look_up(each, catalogue, arch) for each in (*cluster.groups, *cluster.companions)]
    yield from (finding for _, finding in looked_up if finding)
    for rule in jobs_and_services.RULES:
        yield from rule(cluster)
    known = [facts for facts, _ in looked_up[: len(cluster.groups)]]
    yield from serve_config.check(cluster, images.ray_of(cluster, next(iter(known), None)))
    if cluster.kind == VALUES:
        yield from values.ignored(cluster.document)
        yield from values.malformed_images(cluster.document)
    if not cluster.groups:
        return
    for rule in cluster_spec.RULES:
        yield from rule(cluster)
    for group, facts in zip(cluster.groups, known, strict=True):
        yield from start_params.check(cluster, group, facts.ray if facts else None, images.ray_of(cluster, facts))
    yield from serve_pods.check(cluster)
    yield from images.container_order(cluster, catalogue)
    yield from images.mismatches(cluster, known)
    yield from images.stated_version(cluster, known)
    yield from images.problems(cluster, known)
    yield from tokens.check(cluster, images.ray_of(cluster, known[0]))
    if known[0] and known[0].exists:
        yield from entrypoints.check(cluster, catalogue)


def check_text(text: str, name: str, catalogue: Catalogue, arch: str | None) -> tuple[int, list[Result]]:
    """How many clusters the text holds, and what is wrong with them."""
    documents = manifests.parse(text, name)
    found = [cluster for document in documents for cluster in clusters.find(document)]
    findings = [finding for document in documents for finding in clusters.unread(document)]
    findings += [finding for cluster in found for finding in _findings(cluster, catalogue, arch)]
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: finding.line)
    return len(found), [finding.result(name) for finding in ordered]
