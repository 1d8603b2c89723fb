"""A RayCluster under the image's own autoscaler, with this code in the part of KubeRay's operator."""

import itertools
import json
from collections.abc import Callable
from typing import Any, TypeVar

from buildkit.kuberay import pods
from buildkit.results import Rejected
from buildkit.runtime import payload
from buildkit.runtime.emulator import QUIET
from buildkit.runtime.kubernetes.control_plane import PODS, RAYCLUSTERS, ControlPlane
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.runtime.nodes import Cluster, RayNode
from buildkit.util import tasks

T = TypeVar("T")

CRD = json.dumps(
    {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "rayclusters.ray.io"},
        "spec": {
            "group": "ray.io",
            "scope": "Namespaced",
            "names": {"kind": "RayCluster", "plural": "rayclusters"},
            "versions": [
                {
                    "name": "v1",
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
                }
            ],
        },
    }
)
_HEAD_FLAGS = ("--no-monitor", "--include-dashboard=false")  # the sidecar is the monitor, and needs no dashboard
_POD_SPEC = {"containers": [{"name": "ray", "image": "ray", "resources": {"limits": {"cpu": "1", "memory": "2G"}}}]}


def ray_cluster(name: str) -> dict[str, Any]:
    """A head that takes no work, and a group of 1-CPU workers."""
    workers = {"groupName": "workers", "replicas": 0, "minReplicas": 0, "maxReplicas": 8}
    workers |= {"rayStartParams": {}, "scaleStrategy": {}, "template": {"spec": _POD_SPEC}}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": name},
        "spec": {
            "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": {"spec": _POD_SPEC}},
            "workerGroupSpecs": [workers],
        },
    }


class ScaledCluster:
    """A head, its autoscaler, and the workers that it asks for."""

    def __init__(self, lab: Lab, loaded: LoadedImage, plane: ControlPlane, version: str) -> None:
        self.loaded, self.plane, self.version = loaded, plane, version
        self.name = f"scale-{version}"
        self.workers: dict[str, RayNode] = {}
        self.removed: list[str] = []
        self.replicas = 0
        self._lab = lab
        self._cluster = Cluster(lab, patient=False)
        self._cluster.env |= {**QUIET, "RAY_enable_autoscaler_v2": str(int(version == "v2"))}
        self._numbers = itertools.count(1)

    def start(self) -> None:
        self.plane.call("POST", RAYCLUSTERS, ray_cluster(self.name))
        self.configure(idle_seconds=3600)
        pod, shared = f"{self.name}-head", (self._lab.volume(f"tmp-{self.version}"), "/tmp")
        self.head = self._start_pod(
            pod, "head", "headgroup", cpus=0, flags=_HEAD_FLAGS, volumes=[shared], add_hosts=self.plane.hosts
        )
        options = self.plane.pod_options()
        env = {**self._cluster.env, **options["env"], "RAY_HEAD_POD_NAME": pod, "KUBERAY_CRD_VER": "v1"}
        self.sidecar = self._lab.run(
            self.loaded,
            f"autoscaler {self.version}",
            ["ray", "kuberay-autoscaler", "--cluster-name", self.name, "--cluster-namespace", "default"],
            env | {"AUTOSCALER_UPDATE_INTERVAL_S": "1"},
            volumes=[shared, *options["volumes"]],
            networks=[f"container:{self.head.container.name}"],
            **pods.SIDECAR_LIMITS,
        )
        # It has read the RayCluster once it reports on it.
        if not self.until(
            lambda: "Fetched pod data" in self.sidecar.logs() or "Listing pods" in self.sidecar.logs(), 150
        ):
            raise Rejected("the autoscaler never read its RayCluster's Pods", timed_out=True)

    def _start_pod(self, name: str, kind: str, group: str, **options: Any) -> RayNode:
        """Returns once Ray is up. Ten nodes that start at once on a small machine miss Ray's own deadlines."""
        identity = {"RAY_CLOUD_INSTANCE_ID": name, "RAY_NODE_TYPE_NAME": group}
        node = self._cluster.start(self.loaded, env=identity, **options)
        labels = {"ray.io/cluster": self.name, "ray.io/node-type": kind, "ray.io/group": group}
        self.plane.call(
            "POST",
            PODS,
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": _POD_SPEC},
        )
        running = {
            "name": "ray",
            "image": "ray",
            "imageID": "",
            "ready": True,
            "restartCount": 0,
            "state": {"running": {}},
        }
        status = {"phase": "Running", "podIP": node.container.address, "containerStatuses": [running]}
        self.plane.call("PATCH", f"{PODS}/{name}/status", {"status": status})
        if not node.wait_until_started():
            raise Rejected(f"Ray did not start in {name}", timed_out=True)
        return node

    def _group(self) -> dict[str, Any]:
        group: dict[str, Any] = self.plane.call("GET", f"{RAYCLUSTERS}/{self.name}")["spec"]["workerGroupSpecs"][0]
        self.replicas = group["replicas"]
        return group

    def configure(self, idle_seconds: int | None = None, **group: object) -> None:
        spec: dict[str, object] = {"workerGroupSpecs": [self._group() | group]}
        spec |= {"autoscalerOptions": {"idleTimeoutSeconds": idle_seconds}} if idle_seconds else {}
        self.plane.call("PATCH", f"{RAYCLUSTERS}/{self.name}", {"spec": spec})

    def reconcile(self, *, hold_pods: bool = False) -> None:
        """One pass of the operator. It starts one Pod a pass at most, so Pods lag behind `replicas`."""
        self.head.container.require_running()
        self.sidecar.require_running()
        for name in (self._group().get("scaleStrategy") or {}).get("workersToDelete") or ():
            if worker := self.workers.pop(name, None):
                worker.container.remove()
                self.plane.call("DELETE", f"{PODS}/{name}")
                self.removed.append(name)
        if len(self.workers) < self.replicas and not hold_pods:
            name = f"{self.name}-worker-{next(self._numbers)}"
            self.workers[name] = self._start_pod(name, "worker", "workers")

    def until(self, condition: Callable[[], T], seconds: float, *, hold_pods: bool = False) -> T:
        def attempt() -> T:
            self.reconcile(hold_pods=hold_pods)
            return condition()

        return tasks.poll(attempt, seconds, 2)

    def drive(
        self, function: str, *, hold_pods: bool = False, watch: Callable[[], object] = lambda: None, **arguments: Any
    ) -> Any:
        """Call a function of payloads/scaling.py on the head, and keep reconciling while it runs."""
        ended: list[bool] = []

        def driver() -> Any:
            try:
                return payload.call(self.head.container, f"scaling.{function}", 180, **arguments)
            finally:
                ended.append(True)

        def has_ended() -> bool:
            watch()
            return bool(ended)

        answer, _ = tasks.together(driver, lambda: self.until(has_ended, 200, hold_pods=hold_pods))
        return answer
