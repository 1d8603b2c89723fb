"""The image's own autoscaler, judged by what it does to a RayCluster. The checks run in order on one cluster."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from buildkit.kuberay import pods
from buildkit.results import Check, Result, Verdict, check, could_not_run, failed, failures, passed, skipped, too_slow
from buildkit.runtime.kubernetes import control_plane
from buildkit.runtime.kubernetes.control_plane import ControlPlane
from buildkit.runtime.kubernetes.helper_images import HelperImages, Unavailable
from buildkit.runtime.kubernetes.scaled_cluster import CRD, ScaledCluster
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.util import tasks

_ACTORS = 5
_STALL_SECONDS = 30
_IDLE_SECONDS = 5
_V2_PROVIDER = "ray/autoscaler/v2/instance_manager/cloud_providers/kuberay"


@check(
    "scale-up",
    "Use a Ray release whose autoscaler counts from `replicas` (2.41.0 or newer), or autoscaler v1.",
    version=2,
)
def scale_up(cluster: ScaledCluster) -> Verdict:
    cluster.start()
    seen: list[int] = []
    cluster.drive(
        "create_actors", count=_ACTORS, seconds_apart=4, hold_pods=True, watch=lambda: seen.append(cluster.replicas)
    )
    readings = ", ".join(str(value) for value, _ in groupby(filter(None, seen))) or "0"
    while (count := len(cluster.workers)) < _ACTORS:
        if not cluster.until(lambda: len(cluster.workers) > count, _STALL_SECONDS):
            why = "it adds each request to the Pods that exist, not to `replicas`, so requests overwrite each other"
            return too_slow(
                f"the autoscaler stalled at {count} of {_ACTORS} workers. While Pods lagged, replicas read {readings}"
                + (f": {why}" if count else "")
            )
    alive = len(cluster.drive("nodes_of_actors", seconds=120))
    if cluster.replicas > _ACTORS:  # v1 may ask twice for a slow node; the spare one must go once it is idle
        cluster.configure(idle_seconds=_IDLE_SECONDS)
        cluster.until(lambda: cluster.replicas == len(cluster.workers) == _ACTORS, 90)
        cluster.configure(idle_seconds=3600)
        alive = len(cluster.drive("nodes_of_actors", seconds=30))
    ended = f"{len(cluster.workers)} workers and {alive} live actors; while Pods lagged, replicas read {readings}"
    return (passed if alive == len(cluster.workers) == _ACTORS else failed)(ended)


@check("scale-down", "Read the autoscaler's log, which is kept.")
def scale_down(cluster: ScaledCluster) -> Verdict:
    cluster.drive("kill_actors")
    cluster.configure(replicas=4, minReplicas=2, scaleStrategy={"workersToDelete": list(cluster.workers)[4:]})
    cluster.until(lambda: len(cluster.workers) == 4, 30)
    cluster.removed.clear()
    cluster.configure(idle_seconds=_IDLE_SECONDS)
    cluster.until(lambda: len(cluster.workers) <= 2, 120)
    cluster.until(lambda: len(cluster.workers) != 2, 2 * _IDLE_SECONDS)
    if (len(cluster.workers), cluster.replicas, len(cluster.removed)) != (2, 2, 2):
        return (too_slow if len(cluster.workers) > 2 else failed)(
            f"with minReplicas 2, {len(cluster.workers)} of 4 workers remain and {len(cluster.removed)} were removed"
        )
    if unwell := [name for name, node in cluster.workers.items() if node.probe(pods.RAYLET_PROBE, 10) is None]:
        return too_slow(f"{', '.join(unwell)} stayed, but fails its probe")
    log = cluster.sidecar.logs()
    why = (
        "they were idle, as its log says"
        if re.search(r"idle\)|\(idle|idle for|: idle", log, re.I)
        else "its log gives no reason"
    )
    return passed(
        f"the autoscaler removed {' and '.join(cluster.removed)}: {why}. That is no probe fault: "
        "replicas falls to minReplicas, and the other 2 pass their probes"
    )


@check("infeasible-request", "Read the autoscaler's log, which is kept. One request must not block all others.")
def infeasible_request(cluster: ScaledCluster) -> Verdict:
    # Otherwise an idle worker goes as soon as a new one is asked for, and `replicas` is back before it is read.
    cluster.configure(idle_seconds=3600)
    before = len(cluster.workers)
    seen = [before]
    placed = cluster.drive("impossible_group", seconds=10, watch=lambda: seen.append(cluster.replicas))
    if placed or max(seen) > before:
        return failed(f"a 4-CPU STRICT_PACK group on 1-CPU workers took replicas from {before} to {max(seen)}")
    nodes = cluster.drive("occupy", count=before + 1)
    detail = f"it added no worker, head and autoscaler lived, and tasks then ran on {nodes} workers, up from {before}"
    return (passed if nodes > before else failed)(detail)


_CHECKS = (scale_up, scale_down, infeasible_request)


def _named(version: str) -> list[Check[ScaledCluster]]:
    return [replace(each, name=f"autoscaler-{version}-{each.name}") for each in _CHECKS]


CHECKS = (*_named("v1"), *_named("v2"))


def _skip(loaded: LoadedImage, checks: Sequence[Check[ScaledCluster]], why: Verdict) -> list[Result]:
    return [each.result(why, loaded.target, loaded.mode) for each in checks]


def _run_version(lab: Lab, loaded: LoadedImage, plane: ControlPlane, version: str) -> list[Result]:
    if version == "v2" and not loaded.scanned.fs.get(f"{loaded.scanned.site}/{_V2_PROVIDER}"):
        return _skip(loaded, _named(version), skipped("this Ray has no autoscaler v2 for KubeRay"))
    cluster = ScaledCluster(lab, loaded, plane, version)
    results: list[Result] = []
    for each in _named(version):
        results.append(each.run(cluster, loaded.target, loaded.mode))
        if failures(results):
            return results + [later.blocked(results[-1]) for later in _named(version)[len(results) :]]
    return results


def _run_both(lab: Lab, loaded: LoadedImage, helpers: HelperImages) -> list[Result]:
    plane = control_plane.start(lab, helpers)
    plane.install(CRD)
    v1, v2 = tasks.each(lambda version: _run_version(lab, loaded, plane, version), ("v1", "v2"))
    if failures(v1 + v2):
        lab.keep_logs()
    return v1 + v2


def run(lab: Lab, loaded: LoadedImage, helpers: HelperImages, *, sound: bool) -> list[Result]:
    """The clusters get a lab of their own, so that they go as soon as they are judged."""
    if loaded.emulated:
        return _skip(loaded, CHECKS, skipped("it needs a dozen nodes, too many to emulate; it runs natively alone"))
    if not sound:
        return _skip(loaded, CHECKS, could_not_run("not run, because an earlier check failed"))
    try:
        with Lab(lab.engine, lab.logs / "autoscaler") as own:
            return _run_both(own, loaded, helpers)
    except Unavailable as reason:
        return _skip(loaded, CHECKS, could_not_run(reason.cause))
