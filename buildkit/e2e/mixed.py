"""A worker group of the other architecture than the head's."""

from copy import deepcopy

from buildkit.e2e.kubectl import Kubectl, Object
from buildkit.e2e.view import label, name_of
from buildkit.kuberay.pods import AGENT_PORT
from buildkit.smoke.lab import ARM_CPU
from buildkit.smoke.ray.nodes import QUIET

_ARCH_LABEL = "kubernetes.io/arch"
# Under QEMU, Python is over ten times slower than Ray's timeouts allow for.
_EMULATED_ENV = {
    "RAY_agent_register_timeout_ms": "900000",
    "RAY_worker_register_timeout_seconds": "900",
    "RAY_raylet_start_wait_time_s": "600",
    **QUIET,
}
_FIXED_PORTS = {"dashboard-agent-grpc-port": "52366", "runtime-env-agent-port": "52367"}
# The raylet waits a fixed 15 s for its agent's port file, and then aborts. So the file is written for it, by a
# command that the operator puts before `ray start`. A container that restarts needs another node id.
_PORT_FILE = f"""export RAY_OVERRIDE_NODE_ID_FOR_TESTING=$(printf %056d "${{EPOCHREALTIME//[.,]}}")
(until session=$(compgen -G '/tmp/ray/session_2*'); do sleep 1; done
printf {AGENT_PORT} >"$session/dashboard_agent_listen_port_$RAY_OVERRIDE_NODE_ID_FOR_TESTING") & true"""


def other_architectures(kubectl: Kubectl, head: Object) -> set[str]:
    """Those of the cluster's nodes, less that of the head's node."""
    by_node = {name_of(node): str(label(node, _ARCH_LABEL)) for node in kubectl.get("nodes")}
    return set(by_node.values()) - {by_node.get(head["spec"]["nodeName"])}


def _one_worker(like: Object, arch: str) -> Object:
    """It has no CPU to offer, so that the other checks' work stays off it."""
    sizes = {"replicas": 1, "minReplicas": 1, "maxReplicas": 1}
    return {"groupName": arch, **sizes, "rayStartParams": {"num-cpus": "0"}, "template": deepcopy(like["template"])}


def native_group(like: Object, arch: str) -> Object:
    """One worker like those of another group, on a node of this architecture."""
    group = _one_worker(like, arch)
    pod = group["template"]["spec"]
    pod["nodeSelector"] = {_ARCH_LABEL: arch}
    pod["tolerations"] = [{"key": _ARCH_LABEL, "operator": "Exists"}]  # GKE taints its arm64 nodes
    return group


def emulated_group(like: Object, arch: str, image: str) -> Object:
    """One worker that runs this image under QEMU, with the aids that Ray needs there."""
    group = _one_worker(like, arch)
    group["rayStartParams"] |= _FIXED_PORTS
    env = _EMULATED_ENV | ({"QEMU_CPU": ARM_CPU} if arch == "arm64" else {})
    variables = [{"name": name, "value": value} for name, value in env.items()]
    group["template"]["spec"]["containers"][0] |= {"image": image, "args": [_PORT_FILE], "env": variables}
    return group
