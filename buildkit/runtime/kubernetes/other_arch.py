"""A worker group of the other architecture than the head's."""

from copy import deepcopy

from buildkit.kuberay.deploy import ARCH_LABEL
from buildkit.runtime.emulator import ARM_CPU, BEFORE_RAY_START, FIXED_PORTS, PATIENT, QUIET
from buildkit.runtime.kubernetes.kubectl import Kubectl, Object
from buildkit.runtime.kubernetes.view import is_ready, label, name_of


def _takes_our_pods(node: Object) -> bool:
    """Our workers tolerate the taint of an architecture, and no other."""
    spec = node.get("spec", {})
    taints = [each for each in spec.get("taints") or () if each["effect"] != "PreferNoSchedule"]
    is_open = not spec.get("unschedulable") and all(each["key"] == ARCH_LABEL for each in taints)
    return is_open and is_ready(node) and label(node, "kubernetes.io/os") in (None, "linux")


def other_architectures(kubectl: Kubectl, head: Object) -> set[str]:
    """The architectures of the nodes that a worker can run on, without that of the head's node."""
    nodes = kubectl.get("nodes")
    heads = {label(node, ARCH_LABEL) for node in nodes if name_of(node) == head["spec"]["nodeName"]}
    return {str(label(node, ARCH_LABEL)) for node in nodes if _takes_our_pods(node)} - heads


def _one_worker(like: Object, arch: str) -> Object:
    """It has no CPU to offer, so that the other checks' work stays off it."""
    sizes = {"replicas": 1, "minReplicas": 1, "maxReplicas": 1}
    return {"groupName": arch, **sizes, "rayStartParams": {"num-cpus": "0"}, "template": deepcopy(like["template"])}


def native_group(like: Object, arch: str) -> Object:
    """One worker like those of another group, on a node of this architecture."""
    group = _one_worker(like, arch)
    pod = group["template"]["spec"]
    pod["nodeSelector"] = {ARCH_LABEL: arch}
    pod["tolerations"] = [{"key": ARCH_LABEL, "operator": "Exists"}]  # GKE taints its arm64 nodes
    return group


def emulated_group(like: Object, arch: str, image: str) -> Object:
    """One worker that runs this image under QEMU, with the aids that Ray needs there."""
    group = _one_worker(like, arch)
    group["rayStartParams"] |= FIXED_PORTS
    env = PATIENT | QUIET | ({"QEMU_CPU": ARM_CPU} if arch == "arm64" else {})
    variables = [{"name": name, "value": value} for name, value in env.items()]
    script = f"{BEFORE_RAY_START}true"  # The operator joins its `ray start` to this.
    group["template"]["spec"]["containers"][0] |= {"image": image, "args": [script], "env": variables}
    return group
