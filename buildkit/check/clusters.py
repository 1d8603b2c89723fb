"""RayCluster, RayJob and RayService manifests and `ray-cluster` Helm values, in one shape."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from buildkit.util.arch import ARCHITECTURES
from buildkit.util.yamlfile import Map, Seq, Text, line_of

_ARCH_LABELS = ("kubernetes.io/arch", "beta.kubernetes.io/arch")
_AUTH_VARIABLES = ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")


@dataclass(frozen=True)
class Container:
    name: str
    image: str | None
    """None is left to the Helm chart's default."""
    line: int
    architectures: frozenset[str]
    """Those that its Pods may be scheduled on; empty if nothing is asked."""


@dataclass(frozen=True)
class Group(Container):
    """The head or a worker group, as the container that runs its Ray node."""

    settings: Any
    """The mapping that holds `replicas` and `minReplicas`."""
    setup: frozenset[str]
    """The `when` words of known_problems.toml that are true of it."""


@dataclass(frozen=True)
class Cluster:
    ray_version: Text | None
    autoscaling: bool
    groups: list[Group]
    """The head comes first. A RayJob that selects a running cluster has none."""
    companions: list[Container] = field(default_factory=list)
    """Init containers, sidecars, the autoscaler and a job's submitter: they must start, but are no Ray nodes."""


def dig(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, Map) else None
    return node


def _items(node: Any) -> list[Any]:
    return list(node) if isinstance(node, Seq) else []


def _text(node: Any) -> Text | None:
    return node if isinstance(node, Text) and node else None


def _is_true(node: Any) -> bool:
    return str(node).lower() in ("true", "1", "yes", "on")


def _architectures(pod: Any) -> frozenset[str]:
    """A node must match the selector, and any one term of the required affinity."""
    everything = frozenset(ARCHITECTURES)
    allowed, asked = everything, False
    for label in _ARCH_LABELS:
        if value := _text(dig(pod, "nodeSelector", label)):
            allowed, asked = allowed & {value}, True
    terms = _items(
        dig(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    )
    by_terms: set[str] = set()
    for term in terms:
        matching = set(everything)
        for rule in _items(dig(term, "matchExpressions")):
            if dig(rule, "key") in _ARCH_LABELS and dig(rule, "operator") in ("In", "NotIn"):
                values = set(map(str, _items(dig(rule, "values"))))
                matching, asked = matching & values if rule["operator"] == "In" else matching - values, True
        by_terms |= matching
    return (allowed & by_terms if terms else allowed) if asked else frozenset()


def _setup(owner: Any, container: Any, env: list[Any], *, is_head: bool) -> frozenset[str]:
    """`owner` holds the cluster's options."""
    variables = {str(dig(entry, "name")): dig(entry, "value") for entry in env}
    v2 = dig(owner, "autoscalerOptions", "version") == "v2" or _is_true(variables.get("RAY_enable_autoscaler_v2"))
    probes = [dig(container, kind) for kind in ("livenessProbe", "readinessProbe")]
    has_token = (
        any(name in variables for name in _AUTH_VARIABLES)
        or variables.get("RAY_AUTH_MODE") not in (None, "token")
        or dig(owner, "authOptions", "mode")
        or dig(container, "envFrom")  # it may hold one
    )
    true = {
        "autoscaler-v2": is_head and v2 and _is_true(dig(owner, "enableInTreeAutoscaling")),
        "probes": any(not probe or "healthz" in str(probe) for probe in probes),  # KubeRay adds what is missing
        "no-token": not has_token,
    }
    return frozenset(word for word, holds in true.items() if holds)


def _companions(owner: str, pod: Any, containers: list[Any]) -> list[Container]:
    """`containers`, and the Pod's init containers. Istio's injector replaces the image `auto`."""
    return [
        Container(f"{dig(each, 'name') or 'a container'} in {owner}", image, image.line, _architectures(pod))
        for each in _items(dig(pod, "initContainers")) + containers
        if (image := _text(dig(each, "image"))) and image != "auto"
    ]


def _autoscaler(owner: Any, head: Group) -> list[Container]:
    """It runs in the head's Pod, and in the head's image unless it names its own."""
    image = _is_true(dig(owner, "enableInTreeAutoscaling")) and _text(dig(owner, "autoscalerOptions", "image"))
    return [Container("the autoscaler", image, image.line, head.architectures)] if image else []


def _cluster(owner: Any, groups: list[Group], companions: list[Container]) -> Cluster:
    autoscaling = _is_true(dig(owner, "enableInTreeAutoscaling"))
    return Cluster(_text(dig(owner, "rayVersion")), autoscaling, groups, companions + _autoscaler(owner, groups[0]))


def _from_spec(spec: Any) -> Cluster:
    groups, companions = [], []
    for index, group in enumerate([dig(spec, "headGroupSpec"), *_items(dig(spec, "workerGroupSpecs"))]):
        pod = dig(group, "template", "spec")
        container, *sidecars = _items(dig(pod, "containers")) or [None]  # KubeRay takes the first for Ray's
        image = _text(dig(container, "image"))
        name = f"the worker group {dig(group, 'groupName')}" if index else "the head"
        setup = _setup(spec, container, _items(dig(container, "env")), is_head=not index)
        groups.append(Group(name, image or "", line_of(image or group or spec), _architectures(pod), group, setup))
        companions += _companions(name, pod, sidecars)
    return _cluster(spec, groups, companions)


def _from_values(values: Any) -> Cluster:
    """The chart has a head and the group `worker`, whether or not the values mention them."""
    head, more = dig(values, "head"), dig(values, "additionalWorkerGroups")
    workers = [("worker", dig(values, "worker")), *(more.items() if isinstance(more, Map) else ())]
    enabled = [(f"the worker group {key}", group) for key, group in workers if not _is_true(dig(group, "disabled"))]
    groups, companions = [], []
    for index, (name, group) in enumerate([("the head", head), *enabled]):
        repository, tag = (
            _text(dig(group, "image", key) or dig(values, "image", key)) for key in ("repository", "tag")
        )
        image = f"{repository or 'rayproject/ray'}:{tag}" if tag else None
        env = _items(dig(values, "common", "containerEnv")) + _items(dig(group, "containerEnv"))
        setup = _setup(head, group, env, is_head=not index)
        groups.append(Group(name, image, line_of(tag or group or values), _architectures(group), group, setup))
        companions += _companions(name, group, _items(dig(group, "sidecarContainers")))
    return _cluster(head, groups, companions)


def _from_job(spec: Any) -> Cluster:
    own, pod = dig(spec, "rayClusterSpec"), dig(spec, "submitterPodTemplate", "spec")
    cluster = _from_spec(own) if own else Cluster(None, False, [])
    submitter = _companions("the job's submitter", pod, _items(dig(pod, "containers")))
    return replace(cluster, companions=cluster.companions + submitter)


def find(document: Any) -> Iterator[Cluster]:
    kind, spec = str(dig(document, "kind") or ""), dig(document, "spec")
    if kind.endswith("List"):
        for item in _items(dig(document, "items")):
            yield from find(item)
    elif kind == "RayCluster" and spec:
        yield _from_spec(spec)
    elif kind == "RayService" and (config := dig(spec, "rayClusterConfig")):
        yield _from_spec(config)
    elif kind == "RayJob" and spec:
        yield _from_job(spec)
    elif not kind:
        cluster = _from_values(document)
        if any(group.image for group in cluster.groups):
            yield cluster
