"""One look at a resource, and at all that it owns."""

from collections.abc import Sequence
from dataclasses import dataclass

from buildkit.runtime.kubernetes.kubectl import Object


def name_of(item: Object) -> str:
    """An object's name."""
    return str(item["metadata"]["name"])


def label(item: Object, key: str) -> str | None:
    """One of its labels."""
    value: str | None = item["metadata"].get("labels", {}).get(key)
    return value


def is_ready(item: Object) -> bool:
    """Whether its condition Ready holds."""
    conditions = item.get("status", {}).get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def wanted_pods(group: Object) -> int:
    """How many Pods KubeRay gives a worker group."""
    if group.get("suspend"):
        return 0
    replicas = max(group.get("replicas", 0), group.get("minReplicas", 0))
    return int(min(replicas, group.get("maxReplicas", replicas)) * group.get("numOfHosts", 1))


@dataclass(frozen=True)
class View:
    """Pods that are being deleted are left out."""

    resource: Object
    clusters: list[Object]
    pods: list[Object]
    warnings: list[Object]
    """Events, the oldest first."""

    @classmethod
    def of(cls, resource: Object, everything: Sequence[Object], group: str | None = None) -> "View":
        """With `group`, the Pods of other worker groups are left out too."""
        family = [resource]
        for owner in family:  # it grows on the way
            for item in everything:
                if any(each["uid"] == owner["metadata"]["uid"] for each in item["metadata"].get("ownerReferences", ())):
                    family.append(item)
        family = [item for item in family if "deletionTimestamp" not in item["metadata"]]
        if group:
            family = [item for item in family if label(item, "ray.io/group") in (None, "headgroup", group)]
        uids = {item["metadata"]["uid"] for item in family}
        warnings = [item for item in everything if item["kind"] == "Event" and item.get("type") == "Warning"]
        warnings.sort(key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
        return cls(
            resource,
            [item for item in family if item["kind"] == "RayCluster"],
            [item for item in family if item["kind"] == "Pod"],
            [event for event in warnings if event["involvedObject"].get("uid") in uids],
        )

    @property
    def status(self) -> Object:
        """The resource's status."""
        status: Object = self.resource.get("status", {})
        return status

    @property
    def head(self) -> Object | None:
        """The head's Pod."""
        return next((pod for pod in self.pods if label(pod, "ray.io/node-type") == "head"), None)

    @property
    def workers(self) -> list[Object]:
        """The workers' Pods."""
        return [pod for pod in self.pods if label(pod, "ray.io/node-type") == "worker"]

    @property
    def ready_workers(self) -> list[Object]:
        """Those that pass their probes."""
        return list(filter(is_ready, self.workers))

    @property
    def is_complete(self) -> bool:
        """Whether the head, and as many workers as are asked for, pass their probes."""
        groups = [group for cluster in self.clusters for group in cluster["spec"].get("workerGroupSpecs") or ()]
        return bool(self.head and is_ready(self.head)) and len(self.ready_workers) >= sum(map(wanted_pods, groups))
