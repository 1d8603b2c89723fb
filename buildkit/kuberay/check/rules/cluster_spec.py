"""What KubeRay refuses in a RayCluster's spec, and the settings of a container with which Ray cannot start."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from buildkit.kuberay.check.clusters import V2_VARIABLE, DeclaredCluster, Group, asks_for_v2, is_switched_on
from buildkit.kuberay.check.findings import Finding, failure
from buildkit.kuberay.check.placement import unschedulable
from buildkit.kuberay.manifests import dig, entries, integer, is_true, items, placeholder, size, text, variables
from buildkit.util.yamlfile import line_of

_READ_ONLY_VOLUMES = ("configMap", "secret", "projected", "downwardAPI", "image")
_SHARED_WITH_AUTOSCALER = "/tmp/ray"
_CHOOSE_V2 = "Set autoscalerOptions.version to v2."


def _needs_ray(cluster: DeclaredCluster, setting: Any, what: str, oldest: str, check: str) -> Iterator[Finding]:
    """KubeRay judges by `rayVersion` alone, whatever the image holds."""
    stated = cluster.ray_version
    release = re.match(r"v?(\d{1,9})\.(\d{1,9})", stated or "")
    if found := placeholder(stated):
        detail = f"{what} needs a rayVersion of {oldest} or newer, and rayVersion holds {found.what}"
        yield Finding(line_of(stated), check, "skipped", detail, found.remedy)
    elif not release or [int(release[1]), int(release[2])] < [int(part) for part in oldest.split(".")]:
        has = f"rayVersion is {stated}" if stated else "there is none"
        detail = f"KubeRay refuses {what} without a rayVersion of {oldest} or newer, and {has}"
        yield failure(stated or setting, check, detail, f"Use Ray {oldest} or newer, and state it in rayVersion.")


def _pods(cluster: DeclaredCluster) -> Iterator[Finding]:
    for group in cluster.groups:
        yield from unschedulable(group.name, group.pod)


def _group_names(cluster: DeclaredCluster) -> Iterator[Finding]:
    seen = set()
    for group in cluster.groups[1:]:
        name = text(group.settings, "groupName")
        if name is None:
            yield failure(group.settings, "group-name", "a worker group has no groupName", "Give it one.")
        elif name in seen:
            detail = f"two worker groups are named {name}, and each would take the other's Pods for its own"
            yield failure(name, "group-name", detail, "Rename one.")
        seen.add(name)


def _replicas(cluster: DeclaredCluster) -> Iterator[Finding]:
    for group in cluster.groups[1:]:
        replicas, least, most = (integer(group.settings, key) for key in ("replicas", "minReplicas", "maxReplicas"))
        least = least or 0
        if least < 0 or (most is not None and most < least):
            detail = f"{group.name} has minReplicas {least}" + ("" if most is None else f" and maxReplicas {most}")
            where = dig(group.settings, "minReplicas") or group.settings
            yield failure(where, "replica-limits", detail, "KubeRay needs 0 <= minReplicas <= maxReplicas.")
        elif replicas is not None and most is not None and replicas > most:
            detail = f"{group.name} asks for {replicas} replicas, and gets only its maxReplicas of {most}"
            yield Finding(line_of(group.settings["replicas"]), "replicas", "warned", detail, "Raise maxReplicas.")
        elif cluster.autoscaling and replicas is not None and replicas > least:
            detail = f"{group.name} has {replicas} replicas, and the autoscaler will remove idle ones down to {least}"
            remedy = "Raise minReplicas to keep them. Their end is no probe fault."
            yield Finding(line_of(group.settings["replicas"]), "replicas", "warned", detail, remedy)


def _autoscaler(cluster: DeclaredCluster) -> Iterator[Finding]:
    options, check = dig(cluster.spec, "autoscalerOptions"), "autoscaler-options"
    variable = variables(cluster.groups[0].container).get(V2_VARIABLE)
    if not cluster.autoscaling and is_switched_on(variable):
        detail = f"the head has {V2_VARIABLE}, but autoscaling is off"
        yield failure(variable, check, detail, "Set enableInTreeAutoscaling: true, or remove the variable.")
    if cluster.autoscaling and variable and text(options, "version"):
        detail = f"both autoscalerOptions.version and the head's {V2_VARIABLE} choose the autoscaler"
        yield failure(variable, check, detail, "Remove the variable.")
    for owner in (options, *(group.settings for group in cluster.groups[1:])):
        if (integer(owner, "idleTimeoutSeconds") or 0) < 0:
            yield failure(owner["idleTimeoutSeconds"], check, "idleTimeoutSeconds is negative", "Use 0 or more.")


def _autoscaled_groups(cluster: DeclaredCluster) -> Iterator[Finding]:
    is_v2, check = asks_for_v2(cluster.spec, cluster.groups[0].container), "autoscaler-options"
    never_restarts = cluster.autoscaling and dig(cluster.spec, "autoscalerOptions", "version") == "v2"
    for group in cluster.groups:
        if never_restarts and (policy := text(group.pod, "restartPolicy")) in ("Always", "OnFailure"):
            detail = f"{group.name} has restartPolicy {policy}, which autoscaler v2 does not allow"
            yield failure(policy, check, detail, "Remove it, or set it to Never.")
        if cluster.autoscaling and is_true(group.settings, "suspend"):
            detail = f"{group.name} is suspended, which the autoscaler does not allow"
            yield failure(group.settings["suspend"], check, detail, "Set its maxReplicas to 0 instead.")
        if not is_v2 and (timeout := text(group.settings, "idleTimeoutSeconds")):
            yield failure(timeout, check, f"the idleTimeoutSeconds of {group.name} needs autoscaler v2", _CHOOSE_V2)
        if integer(group.settings, "priority"):
            priority = group.settings["priority"]
            yield from _needs_ray(cluster, priority, "a worker group's priority", "2.56", check)
            if not is_v2:
                yield failure(priority, check, f"the priority of {group.name} needs autoscaler v2", _CHOOSE_V2)


def _fault_tolerance(cluster: DeclaredCluster) -> Iterator[Finding]:
    head, check = cluster.groups[0], "fault-tolerance"
    annotations = entries(cluster.document, "metadata", "annotations")
    settings = {**annotations, **entries(head.settings, "rayStartParams"), **variables(head.container)}
    refused = ["redis-username", "REDIS_USERNAME"]
    if dig(cluster.spec, "gcsFaultToleranceOptions") is not None:
        refused += ["redis-password", "REDIS_PASSWORD", "RAY_REDIS_ADDRESS"]
        refused += ["ray.io/ft-enabled", "ray.io/external-storage-namespace"]
    elif str(annotations.get("ray.io/ft-enabled")).lower() != "true":
        refused += ["RAY_REDIS_ADDRESS"]
    for name in refused:
        if settings.get(name):
            detail = f"KubeRay refuses {name} here: it takes that from gcsFaultToleranceOptions"
            yield failure(settings[name], check, detail, "Remove it, and configure Redis in gcsFaultToleranceOptions.")


def _auth_options(cluster: DeclaredCluster) -> Iterator[Finding]:
    options, check = dig(cluster.spec, "authOptions"), "auth-options"
    mode = text(options, "mode")
    if mode not in (None, "token", "disabled") and not placeholder(mode):
        yield failure(mode, check, f"authOptions.mode is {mode}", "Write token or disabled.")
    if not is_true(options, "enableK8sTokenAuth"):
        if mode == "token":
            yield from _needs_ray(cluster, mode, "authOptions.mode: token", "2.52", check)
        return
    setting = options["enableK8sTokenAuth"]
    yield from _needs_ray(cluster, setting, "enableK8sTokenAuth", "2.55", check)
    if cluster.kind != "RayCluster":
        yield failure(setting, check, f"a {cluster.kind} cannot use enableK8sTokenAuth", "Remove it.")
    elif mode != "token":
        yield failure(setting, check, "enableK8sTokenAuth needs the token mode", "Set authOptions.mode to token.")
    elif text(options, "secretName"):
        yield failure(setting, check, "enableK8sTokenAuth and secretName exclude each other", "Keep one.")


def _object_store(cluster: DeclaredCluster) -> Iterator[Finding]:
    for group in cluster.groups:
        params = dig(group.settings, "rayStartParams")
        wanted, limit = size(params, "object-store-memory"), size(group.container, "resources", "limits", "memory")
        if wanted and limit and wanted >= limit and not text(params, "plasma-directory"):
            memory = text(group.container, "resources", "limits", "memory")
            detail = (
                f"{group.name} has an object store of {wanted / 1e9:.3g} GB, which does not fit "
                f"its container's {memory}; that limit also sizes /dev/shm"
            )
            remedy = "Raise the memory limit, or remove object-store-memory so that Ray takes 30% of it."
            yield failure(params["object-store-memory"], "object-store", detail, remedy)


def _session_folder(group: Group) -> str | None:
    """Where Ray keeps its session; None if a variable decides that, and the file does not give its value."""
    if own := text(group.settings, "rayStartParams", "temp-dir"):
        return own
    for name in ("RAY_TMPDIR", "TMPDIR"):
        if variable := variables(group.container).get(name):
            value = text(variable, "value")
            return value and f"{value.rstrip('/')}/ray"
    return "/tmp/ray"


def _writable_mounts(group: Group) -> list[str]:
    def is_read_only(volume: Any) -> bool:
        return any(dig(volume, kind) is not None for kind in _READ_ONLY_VOLUMES)

    read_only = {text(volume, "name") for volume in items(group.pod, "volumes") if is_read_only(volume)}
    return [
        path
        for mount in items(group.container, "volumeMounts")
        if (path := text(mount, "mountPath")) and not is_true(mount, "readOnly")
        if text(mount, "name") not in read_only
    ]


def _read_only_root(cluster: DeclaredCluster) -> Iterator[Finding]:
    for group in cluster.groups:
        security = dig(group.container, "securityContext")
        if not is_true(security, "readOnlyRootFilesystem"):
            continue
        is_head = group is cluster.groups[0]
        mounts = _writable_mounts(group) + ([_SHARED_WITH_AUTOSCALER] if is_head and cluster.autoscaling else [])
        # A worker takes its folder from the head.
        folders = [_session_folder(group), _session_folder(cluster.groups[0])]
        if any(each is None or any(map(PurePosixPath(each).is_relative_to, mounts)) for each in folders):
            continue
        where = "/tmp" if folders[0] == "/tmp/ray" else folders[0]
        detail = (
            f"the root of {group.name} is read-only, and nothing writable is mounted at {where}, "
            "where Ray keeps its session"
        )
        yield failure(security["readOnlyRootFilesystem"], "read-only-root", detail, f"Mount an emptyDir at {where}.")


RULES = (
    _pods,
    _group_names,
    _replicas,
    _autoscaler,
    _autoscaled_groups,
    _fault_tolerance,
    _auth_options,
    _object_store,
    _read_only_root,
)
