"""RayCluster, RayJob and RayService manifests and `ray-cluster` Helm values, in one shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from buildkit.arch import ARCHITECTURES
from buildkit.yamlfile import Map, Seq, Text, line_of

_ARCH_LABELS = ("kubernetes.io/arch", "beta.kubernetes.io/arch")
_SPEC_KEYS = {"RayCluster": (), "RayJob": ("rayClusterSpec",), "RayService": ("rayClusterConfig",)}
_AUTH_VARIABLES = ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")


@dataclass(frozen=True)
class Group:
    name: str
    image: str
    line: int
    architectures: frozenset[str]
    """Those that its Pods may be scheduled on; empty if nothing is asked."""
    settings: Any
    """The mapping that holds `replicas` and `minReplicas`."""
    setup: frozenset[str]
    """The `when` words of known_problems.toml that are true of it."""


@dataclass(frozen=True)
class Cluster:
    ray_version: Text | None
    autoscaling: bool
    groups: list[Group]
    """The head comes first."""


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


def _from_spec(spec: Any) -> Cluster:
    groups = []
    for index, group in enumerate([dig(spec, "headGroupSpec"), *_items(dig(spec, "workerGroupSpecs"))]):
        pod = dig(group, "template", "spec")
        container = next(iter(_items(dig(pod, "containers"))), None)  # KubeRay takes the first for Ray's
        image = _text(dig(container, "image"))
        name = f"the worker group {dig(group, 'groupName')}" if index else "the head"
        setup = _setup(spec, container, _items(dig(container, "env")), is_head=not index)
        groups.append(Group(name, image or "", line_of(image or group or spec), _architectures(pod), group, setup))
    return Cluster(_text(dig(spec, "rayVersion")), _is_true(dig(spec, "enableInTreeAutoscaling")), groups)


def _from_values(values: Map) -> Cluster:
    head, more = dig(values, "head"), dig(values, "additionalWorkerGroups")
    sections = {"the head": head, "the worker group worker": dig(values, "worker")}
    sections |= {f"the worker group {name}": group for name, group in (more if isinstance(more, Map) else {}).items()}
    groups: list[Group] = []
    for name, group in sections.items():
        repository, tag = (
            _text(dig(group, "image", key) or dig(values, "image", key)) for key in ("repository", "tag")
        )
        if tag and not _is_true(dig(group, "disabled")) and (group or not groups):
            env = _items(dig(values, "common", "containerEnv")) + _items(dig(group, "containerEnv"))
            setup = _setup(head, group, env, is_head=name == "the head")
            groups.append(
                Group(name, f"{repository or 'rayproject/ray'}:{tag}", tag.line, _architectures(group), group, setup)
            )
    return Cluster(_text(dig(head, "rayVersion")), _is_true(dig(head, "enableInTreeAutoscaling")), groups)


def find(document: Any) -> Iterator[Cluster]:
    kind = str(dig(document, "kind") or "")
    if kind.endswith("List"):
        for item in _items(dig(document, "items")):
            yield from find(item)
    elif kind in _SPEC_KEYS and (spec := dig(document, "spec", *_SPEC_KEYS[kind])):
        yield _from_spec(spec)
    elif not kind and (cluster := _from_values(document)).groups:
        yield cluster
