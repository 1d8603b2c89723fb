"""A Serve config fits its Pods: each replica has room on one, and KubeRay asks the port that Serve opens."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from buildkit.kuberay.check.clusters import DeclaredCluster, Group
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.rules import start_params
from buildkit.kuberay.check.rules.serve_config import config_of
from buildkit.kuberay.manifests import dig, entries, integer, items, size, text, variables
from buildkit.kuberay.serve_config import SERVE_PORT, replica_needs
from buildkit.util.yamlfile import line_of

_PARAMETERS = {"CPU": "num-cpus", "GPU": "num-gpus", "memory": "memory"}


def _is_gpu(name: str) -> bool:
    return name.lower().endswith("gpu") or "nvidia.com/mig-" in name


def _stated(resources: Mapping[str, Any], resource: str) -> float | None:
    """The amount in a mapping with Kubernetes' names. KubeRay rounds CPUs up. What is no quantity may be anything."""
    for name in resources:
        if (
            name == resource
            or (resource in _PARAMETERS and name.lower() == resource.lower())
            or (resource == "GPU" and _is_gpu(name))
        ):
            amount = size(resources, name)
            if amount is None:
                return math.inf
            return math.ceil(amount) if resource == "CPU" else amount
    return None


def _may_have_devices(group: Group) -> bool:
    """Ray finds accelerators by itself, if the container is given any."""
    extended = any("/" in name and not _is_gpu(name) for name in entries(group.container, "resources", "limits"))
    passed_through = dig(group.pod, "runtimeClassName") or "NVIDIA_VISIBLE_DEVICES" in variables(group.container)
    return bool(extended or passed_through or dig(group.container, "resources", "claims"))


def _capacity(group: Group, resource: str) -> float:
    """How much of a resource Ray has in one Pod of the group. It is infinite where the file does not tell."""
    if start_params.has_own_command(group) or "RAY_OVERRIDE_RESOURCES" in variables(group.container):
        return math.inf
    if (amount := _stated(entries(group.settings, "resources"), resource)) is not None:
        return amount
    parameter, limits = _PARAMETERS.get(resource, "resources"), entries(group.container, "resources", "limits")
    if text(group.settings, "rayStartParams", parameter):
        given = start_params.value_of(group, parameter)
        amount = given.get(resource, 0) if isinstance(given, dict) else given
        if amount or parameter != "resources" or given is None:
            return amount if isinstance(amount, int | float) else math.inf
    if resource == "CPU":
        return _stated(limits, "CPU") or _stated(entries(group.container, "resources", "requests"), "CPU") or math.inf
    if resource == "memory":
        return _stated(limits, "memory") or math.inf
    if resource == "GPU" and (gpus := _stated(limits, "GPU")):
        return gpus
    is_rays_own = resource.startswith("node:") or resource == "object_store_memory"
    is_a_model_of_gpu = resource.startswith("accelerator_type:") and _capacity(group, "GPU") > 0
    return math.inf if is_rays_own or is_a_model_of_gpu or _may_have_devices(group) else 0


def _spelt(amounts: Mapping[str, float]) -> str:
    return " and ".join(
        f"{amount / 1e9:.3g} GB of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in amounts.items()
    )


def _replica(deployment: Any, groups: list[Group]) -> Iterator[Finding]:
    for demand in replica_needs(deployment):
        lacks = [
            {name: has for name, amount in demand.items() if (has := _capacity(group, name)) < round(amount, 4)}
            for group in groups
        ]
        if all(lacks):
            pods = "; ".join(f"{group.name} has {_spelt(has)}" for group, has in zip(groups, lacks, strict=True))
            name = text(deployment, "name") or "a deployment"
            detail = f"a replica of {name} asks for {_spelt(demand)}, which fits no Pod, so it never starts: {pods}"
            yield failure(
                deployment, "replica-fit", detail, "Give the Pods of a worker group that much, or ask for less."
            )
            return


def _port(cluster: DeclaredCluster, group: Group, wanted: int) -> Iterator[Finding]:
    is_head, ports = group is cluster.groups[0], items(group.container, "ports")
    named = next((port for port in ports if text(port, "name") == "serve"), None)
    asked = integer(named, "containerPort") if named else SERVE_PORT
    has_own_probe = not is_head and dig(group.container, "readinessProbe")
    sidecars = items(group.pod, "containers")[1:] + items(group.pod, "initContainers")
    may_be_relayed = any(integer(port, "containerPort") == asked for each in sidecars for port in items(each, "ports"))
    serves = any(f"{text(port, 'name')}-".startswith("serve-") for port in ports)
    has_service = serves or dig(cluster.document, "spec", "serveService")
    remedy = f"Under the ports of its first container, write {{name: serve, containerPort: {wanted}}}."
    if asked not in (None, wanted) and not has_own_probe and not may_be_relayed:
        why = "its port named serve" if named else "since it has no port named serve"
        detail = (
            f"Serve listens on port {wanted}, and KubeRay asks {group.name} at {asked}, {why}, so it is never ready"
        )
        yield Finding(line_of(named) if named else group.line, "serve-port", "failed", detail, remedy)
    elif is_head and ports and not has_service:
        detail = "the head lists ports, and none is named serve, so KubeRay makes no Service for Serve"
        yield failure(dig(group.container, "ports"), "serve-port", detail, remedy)


def check(cluster: DeclaredCluster) -> Iterator[Finding]:
    """Options that are set only in the code are not seen."""
    config = config_of(cluster)
    if not entries(config):
        return
    groups = [cluster.groups[0], *(each for each in cluster.groups[1:] if integer(each.settings, "maxReplicas") != 0)]
    for application in items(config, "applications"):
        for deployment in items(application, "deployments"):
            yield from _replica(deployment, groups)
    port = integer(config, "http_options", "port") if text(config, "http_options", "port") else SERVE_PORT
    if port is not None:
        for group in groups:
            yield from _port(cluster, group, port)
