"""Make the throwaway node one that the manifests' Pods accept, so that the manifests need no edit."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from buildkit.kuberay.manifests import entries, mappings
from buildkit.results import Rejected
from buildkit.runtime.kubernetes.kubectl import Kubectl, Object
from buildkit.runtime.kubernetes.node import FILES
from buildkit.runtime.kubernetes.view import name_of
from buildkit.util import tasks

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SELECTIVE_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "probe"},
    "spec": {"nodeSelector": {"no": "node"}, "containers": [{"name": "probe", "image": "probe"}]},
}


def pod_specs(documents: Any) -> list[Object]:
    """The spec of every Pod template."""
    return [node for node in mappings(documents) if isinstance(node.get("containers"), list)]


def _alternatives(pod: Object) -> list[list[Object]]:
    """A node must meet every rule of one of these lists."""
    selector = [
        {"key": key, "operator": "In", "values": [value]} for key, value in entries(pod, "nodeSelector").items()
    ]
    terms = entries(pod, "affinity", "nodeAffinity", _REQUIRED).get("nodeSelectorTerms") or [{}]
    return [selector + [rule for rule in mappings(term) if "key" in rule] for term in terms]


def _meets(labels: Mapping[str, str], rule: Object) -> bool:
    value, values = labels.get(rule["key"]), [str(each) for each in rule.get("values") or ()]
    by_operator = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return by_operator.get(str(rule.get("operator")), False)


def _fits(labels: Mapping[str, str], pod: Object) -> bool:
    """One node cannot keep Pods apart, nor spread them over zones."""
    wants_more_nodes = any(entries(pod, "affinity", kind).get(_REQUIRED) for kind in ("podAffinity", "podAntiAffinity"))
    if wants_more_nodes or pod.get("topologySpreadConstraints"):
        return False
    return any(all(_meets(labels, rule) for rule in rules) for rules in _alternatives(pod))


def labels_for(pods: list[Object], present: Mapping[str, str]) -> tuple[dict[str, str], bool]:
    """The labels to add to a node that has those `present`, and whether every Pod then accepts it."""
    added: dict[str, str] = {}
    for pod in pods:
        for rule in () if _fits({**added, **present}, pod) else _alternatives(pod)[0]:
            if rule.get("operator") in ("In", "Exists") and rule["key"] not in present:
                added.setdefault(str(rule["key"]), str((rule.get("values") or ["true"])[0]))
    return added, all(_fits({**added, **present}, pod) for pod in pods)


def _ignore_placement(kubectl: Kubectl) -> None:
    kubectl.apply((FILES / "any-node.yaml").read_text("utf-8"))

    def is_in_force() -> bool:
        words = ("create", "--dry-run=server", "--output=json", "--filename=-")
        done = kubectl.call(*words, stdin=json.dumps(_SELECTIVE_POD))
        return done.code == 0 and "nodeSelector" not in json.loads(done.stdout)["spec"]

    if not tasks.poll(is_in_force, 60, 1):
        raise Rejected("the node's API server did not take up the policy that ignores node selectors")


def _classes(pods: list[Object]) -> Iterator[Object]:
    for name in sorted({str(pod["priorityClassName"]) for pod in pods if pod.get("priorityClassName")}):
        if not name.startswith("system-"):
            yield {
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": name},
                "value": 0,
            }
    for name in sorted({str(pod["runtimeClassName"]) for pod in pods if pod.get("runtimeClassName")}):
        yield {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": "runc"}


def offer_devices(kubectl: Kubectl, pods: list[Object]) -> list[str]:
    """Let the node offer the GPUs and other extended resources that the Pods ask for, and return their names."""
    devices = sorted({name for each in mappings(pods) for name in entries(each, "resources", "limits") if "/" in name})
    if devices:
        (node,), offer = kubectl.get("nodes"), dict.fromkeys(devices, "1000")
        change = json.dumps({"status": {"capacity": offer, "allocatable": offer}})
        kubectl.require("patch", "node", name_of(node), "--subresource=status", "--type=merge", f"--patch={change}")
    return devices


def prepare_node(kubectl: Kubectl, documents: Any, held: list[Object]) -> list[str]:
    """Label the node, and let it offer what the Pods ask for. Return what was done, for the user."""
    (node,), pods, notes = kubectl.get("nodes"), pod_specs(documents), []
    labels, is_accepted = labels_for(pods, node["metadata"]["labels"])
    if labels:
        pairs = [f"{key}={value}" for key, value in labels.items()]
        kubectl.require("label", "node", name_of(node), "--", *pairs)
        notes.append(f"the node was labelled {', '.join(pairs)}")
    if not is_accepted:
        _ignore_placement(kubectl)
        notes.append("one node cannot meet all of the Pods' selectors and affinities, so it ignores them")
    if devices := offer_devices(kubectl, pods):
        notes.append(f"the node offers {', '.join(devices)}, but has no such device")
    own = {(item["kind"], name_of(item)) for item in held}
    if classes := [each for each in _classes(pods) if (each["kind"], name_of(each)) not in own]:
        kubectl.apply(*classes)
        notes += [f"a stand-in was made for the {each['kind']} {name_of(each)}" for each in classes]
    return notes
