"""KubeRay's resources and `ray-cluster` Helm values, in one shape."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from buildkit.kuberay.check import values
from buildkit.kuberay.check.findings import Finding
from buildkit.kuberay.check.placement import architectures
from buildkit.kuberay.manifests import RENDER_FIRST, dig, entries, is_true, items, size, text, variables
from buildkit.util.yamlfile import Map, Seq, Text, line_of

VALUES = "Helm values"
TOKEN_VARIABLES = frozenset({"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_ENABLE_K8S_TOKEN_AUTH"})
V2_VARIABLE = "RAY_enable_autoscaler_v2"
_CLUSTER_AT = {
    "RayCluster": ("spec",),
    "RayJob": ("spec", "rayClusterSpec"),
    "RayCronJob": ("spec", "jobTemplate", "rayClusterSpec"),
    "RayService": ("spec", "rayClusterConfig"),
}
_SMALL_HEAD_BYTES = 2 << 30


@dataclass(frozen=True)
class DeclaredContainer:
    """A container that must start."""

    name: str
    image: str | None
    """None is left to the Helm chart's default."""
    line: int
    architectures: frozenset[str]
    """Those that its Pods may be scheduled on; empty if nothing is asked."""


@dataclass(frozen=True)
class Group(DeclaredContainer):
    """The head or a worker group, as the container that runs its Ray node."""

    settings: Any
    """The mapping that holds `replicas` and `minReplicas`."""
    setup: frozenset[str]
    """The `when` words of known_problems.toml that are true of it."""

    @property
    def pod(self) -> Any:
        """The spec of its Pods."""
        return dig(self.settings, "template", "spec")

    @property
    def container(self) -> Any:
        """The first container, which KubeRay takes for Ray's."""
        return next(iter(items(self.pod, "containers")), None)


@dataclass(frozen=True)
class DeclaredCluster:
    """One resource or values file, with the Ray cluster that it makes."""

    ray_version: Text | None
    autoscaling: bool
    groups: list[Group]
    """The head comes first. A RayJob that selects a running cluster has none."""
    companions: list[DeclaredContainer] = field(default_factory=list)
    """Init containers, sidecars, the autoscaler and a job's submitter: they must start, but are no Ray nodes."""
    kind: str = "RayCluster"
    document: Any = None
    spec: Any = None
    """The RayCluster's spec, wherever in the document it stands."""

    @property
    def job(self) -> Any:
        """The RayJob's spec, if it is or makes one."""
        return dig(self.document, *_CLUSTER_AT[self.kind][:-1]) if self.kind in ("RayJob", "RayCronJob") else None


def has_token(container: Any) -> bool:
    """Whether a container's own environment may give it Ray's token."""
    return bool(TOKEN_VARIABLES & variables(container).keys() or dig(container, "envFrom"))


def lacks_token(spec: Any, container: Any) -> bool:
    """Whether it has no token, and is not told to do without. `authOptions.mode: disabled` tells it nothing."""
    mode = variables(container).get("RAY_AUTH_MODE")
    does_without = mode is not None and dig(mode, "value") != "token"
    return not (dig(spec, "authOptions", "mode") == "token" or has_token(container) or does_without)


def is_switched_on(variable: Any) -> bool:
    """Whether an entry of `env` is true to KubeRay, which does not read its value as YAML."""
    return dig(variable, "value") in ("1", "true")


def asks_for_v2(spec: Any, head_container: Any) -> bool:
    """Whether autoscaler v2 is chosen, in either way."""
    by_variable = is_switched_on(variables(head_container).get(V2_VARIABLE))
    return by_variable or dig(spec, "autoscalerOptions", "version") == "v2"


def _setup(spec: Any, container: Any, *, is_head: bool) -> frozenset[str]:
    probes = [dig(container, kind) for kind in ("livenessProbe", "readinessProbe")]
    memory = size(container, "resources", "limits", "memory")
    true = {
        "autoscaler-v2": is_head and asks_for_v2(spec, container) and is_true(spec, "enableInTreeAutoscaling"),
        "probes": any(not probe or "healthz" in str(probe) for probe in probes),  # KubeRay adds what is missing
        "no-token": lacks_token(spec, container),
        "no-mode": bool(TOKEN_VARIABLES & variables(container).keys())
        and "RAY_AUTH_MODE" not in variables(container)
        and dig(spec, "authOptions", "mode") != "token",
        "small-head": is_head and memory is not None and memory <= _SMALL_HEAD_BYTES,
    }
    return frozenset(word for word, holds in true.items() if holds)


def _companions(owner: str, pod: Any, containers: list[Any]) -> list[DeclaredContainer]:
    """`containers`, and the Pod's init containers. Istio's injector replaces the image `auto`."""
    return [
        DeclaredContainer(f"{dig(each, 'name') or 'a container'} in {owner}", image, image.line, architectures(pod))
        for each in items(pod, "initContainers") + containers
        if (image := text(each, "image")) and image != "auto"
    ]


def _from_spec(kind: str, document: Any, spec: Any) -> DeclaredCluster:
    groups, companions = [], []
    for index, group in enumerate([dig(spec, "headGroupSpec"), *items(spec, "workerGroupSpecs")] if spec else []):
        pod = dig(group, "template", "spec")
        container, *sidecars = items(pod, "containers") or [None]
        image = text(container, "image") or (None if kind == VALUES else "")
        name = f"the worker group {dig(group, 'groupName')}" if index else "the head"
        setup = _setup(spec, container, is_head=not index)
        groups.append(Group(name, image, line_of(image or group or spec), architectures(pod), group, setup))
        companions += _companions(name, pod, sidecars)
    autoscaling = is_true(spec, "enableInTreeAutoscaling")
    if autoscaling and (own := text(spec, "autoscalerOptions", "image")):  # it runs in the head's Pod
        companions.append(DeclaredContainer("the autoscaler", own, own.line, groups[0].architectures))
    return DeclaredCluster(text(spec, "rayVersion"), autoscaling, groups, companions, kind, document, spec)


def _from_resource(resource: Any) -> DeclaredCluster:
    kind = resource["kind"]
    cluster = _from_spec(kind, resource, dig(resource, *_CLUSTER_AT[kind]))
    pod = dig(cluster.job, "submitterPodTemplate", "spec")
    submitter = _companions("the job's submitter", pod, items(pod, "containers"))
    return replace(cluster, companions=cluster.companions + submitter)


def _is_rays(node: Any) -> bool:
    """Other projects have kinds of the same names."""
    if api := text(node, "apiVersion"):
        return api.startswith("ray.io/")
    return text(node, "kind") in _CLUSTER_AT


def _is_readable(resource: Any) -> bool:
    return text(resource, "kind") in _CLUSTER_AT and bool(entries(resource, "spec"))


def _resources(node: Any, *, is_top: bool = True) -> Iterator[Any]:
    """Ray's resources, also in a list or another wrapper. Down there, one with no spec only points to another."""
    if _is_rays(node) and (is_top or dig(node, "spec")):
        yield node
    elif isinstance(node, Map | Seq):
        for child in node.values() if isinstance(node, Map) else node:
            yield from _resources(child, is_top=False)


def find(document: Any) -> Iterator[DeclaredCluster]:
    """The clusters of one YAML document."""
    if values.are_values(document):
        yield _from_spec(VALUES, document, values.as_spec(document))
    else:
        yield from map(_from_resource, filter(_is_readable, _resources(document)))
    for release in values.releases(document):
        if not release.unread:
            own = entries(release.values) or values.at(release.node, {})
            yield _from_spec(VALUES, own, values.as_spec(own))


def unread(document: Any) -> Iterator[Finding]:
    """What is about Ray in a document, and `find` passes over."""
    for resource in _resources(document):
        kind = text(resource, "kind")
        if kind not in _CLUSTER_AT:
            detail = f"this {kind or 'resource'} was not read: only {', '.join(_CLUSTER_AT)} are"
            yield Finding(line_of(resource), "not-read", "skipped", detail)
        elif not _is_readable(resource):
            remedy = "Give it one. If this is a patch, check what kustomize renders."
            yield Finding(line_of(resource), "not-read", "failed", f"this {kind} has no spec", remedy)
    for release in values.releases(document):
        if release.is_kuberays and release.unread:
            detail = f"this release of the ray-cluster chart was not read, since {release.unread}"
            yield Finding(line_of(release.node), "not-read", "skipped", detail, RENDER_FIRST)
