"""What it means that a RayCluster, a RayJob or a RayService works, whoever wrote it."""

import json
import re
import secrets
from collections.abc import Sequence

from buildkit.checks.e2e import answers
from buildkit.matrix.model import Request
from buildkit.results import Rejected, Verdict, cannot_tell, failed, passed, skipped
from buildkit.runtime import payload
from buildkit.runtime.kubernetes import diagnosis, stand_ins
from buildkit.runtime.kubernetes.kubectl import Object
from buildkit.runtime.kubernetes.sites import Site
from buildkit.runtime.kubernetes.view import View, is_ready, name_of
from buildkit.runtime.kubernetes.workloads import Workload
from buildkit.util import tasks

AUTOSCALER = "autoscaler"
_AUTOSCALER_AT_WORK = re.compile("Fetched pod data|Listing pods")


def has_autoscaler(head: Object) -> bool:
    """Whether the operator gave the head's Pod that sidecar."""
    return any(container["name"] == AUTOSCALER for container in head["spec"]["containers"])


def become_ready(cluster: Workload, seconds: float) -> View:
    """Wait until the head and its workers pass the operator's probes."""
    return cluster.wait("the cluster did not become ready", lambda view: view if view.is_complete else None, seconds)


def run_task(cluster: Workload, pod: Object, timeout: float = 180) -> str:
    """Run a task in this Pod; the machine type that it saw."""
    cluster.say(f"{cluster.kind} {cluster.name}: waiting for a task in the Pod {name_of(pod)}")
    return str(payload.call(cluster.in_head(), "cluster.task", timeout, address=pod["status"]["podIP"])["machine"])


def _require_autoscaler(cluster: Workload, head: Object) -> None:
    """Its container counts as ready also while it cannot reach Ray."""

    def is_at_work() -> bool:
        log = cluster.kubectl.call("logs", name_of(head), f"--container={AUTOSCALER}").stdout
        return bool(_AUTOSCALER_AT_WORK.search(log))

    cluster.say(f"{cluster.kind} {cluster.name}: waiting for the autoscaler to start its work")
    if not tasks.poll(is_at_work, 90, 2):
        log = diagnosis.log_line(cluster.kubectl, head, AUTOSCALER)
        raise Rejected(f"the cluster is ready, but its autoscaler never started its work.{log}")


def cluster_works(cluster: Workload, seconds: float) -> Verdict:
    """It is ready, runs a task, and its autoscaler, if it has one, is at work."""
    workers, head = become_ready(cluster, seconds).ready_workers, cluster.head()
    machine = run_task(cluster, workers[0] if workers else head)
    detail = f"the head and its workers ({len(workers)}) are ready, and a task ran on {machine}"
    if not has_autoscaler(head):
        return passed(detail)
    _require_autoscaler(cluster, head)
    return passed(f"{detail}; the autoscaler is at work")


def job_succeeds(job: Workload, seconds: float) -> Verdict:
    """The operator reports that it ran to a good end."""

    def ending(view: View) -> View | None:
        return view if view.status.get("jobDeploymentStatus") in ("Complete", "Failed", "ValidationFailed") else None

    view = job.wait("the job did not end", ending, seconds)
    if view.status.get("jobStatus") == "SUCCEEDED":
        return passed(f"the RayJob {job.name} succeeded")
    said = diagnosis.telling_line(view.status.get("message", ""))
    return failed(f"the RayJob {job.name} failed: {said.rstrip('.')}. {diagnosis.explain(job.kubectl, view)}")


def _is_serving(view: View) -> View | None:
    for key in ("activeServiceStatus", "pendingServiceStatus"):
        for name, application in view.status.get(key, {}).get("applicationStatuses", {}).items():
            if application.get("status") == "DEPLOY_FAILED":
                parts = [*application.get("serveDeploymentStatuses", {}).values(), application]
                said = diagnosis.telling_line("\n".join(part.get("message", "") for part in parts))
                raise Rejected(f"Serve could not deploy {name}: {said}")
    is_running = is_ready(view.resource) or view.status.get("serviceStatus") == "Running"
    return view if is_running and view.is_complete else None


def service_answers(
    service: Workload, seconds: float, *, any_page: bool = True, requests: Sequence[Request] = ()
) -> Verdict:
    """All of its Pods are ready, and every application answers through its Service.

    An application that none of the `requests` reaches gets a GET. Without `any_page`, `/` must answer with 200.
    """
    resource = service.wait("the service did not become ready", _is_serving, seconds).resource
    return answers.judge(service, resource, requests if any_page else [Request(status=200)])


def token_secret(name: str, key: str) -> Object:
    """A Secret with a new token."""
    return stand_ins.secret(name, {key: secrets.token_hex(32)})


def values_work(site: Site, release: str, values: str) -> Verdict:
    """Install the ray-cluster chart with these values, and try the cluster that it makes."""
    chart = site.charts.cluster
    if chart is None and site.charts.crds:
        return skipped("this operator has no Helm charts")
    if chart is None:
        return cannot_tell("the ray-cluster chart is not at hand; --chart names the folder that holds it")
    site.kubectl.install(release, site.node.copy(chart, "/charts/ray-cluster") if site.node else str(chart), values)
    made = site.kubectl.require(
        "get", "rayclusters.ray.io", f"--selector=app.kubernetes.io/instance={release}", "-ojson"
    )
    for cluster in json.loads(made)["items"]:
        return cluster_works(site.workload("RayCluster", name_of(cluster)), site.patience)
    return failed(f"the chart {chart} made no RayCluster")
