"""Settings of a Ray container with which Ray cannot start."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from buildkit.kuberay.check.clusters import Cluster, Group
from buildkit.kuberay.check.documents import dig, is_true, items, size, text, variables
from buildkit.kuberay.check.findings import Finding, failure

_READ_ONLY_VOLUMES = ("configMap", "secret", "projected", "downwardAPI", "image")
_SHARED_WITH_AUTOSCALER = "/tmp/ray"


def _object_store(cluster: Cluster) -> Iterator[Finding]:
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


def _read_only_root(cluster: Cluster) -> Iterator[Finding]:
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


RULES = (_object_store, _read_only_root)
