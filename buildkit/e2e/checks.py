"""What is asked of an image, with the files that a release hands out."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from buildkit.e2e import diagnosis, mixed, proofs
from buildkit.e2e.kubectl import Object
from buildkit.e2e.sites import Site
from buildkit.e2e.view import View, name_of
from buildkit.e2e.workloads import Workload, payload
from buildkit.kuberay import deploy
from buildkit.kuberay.deploy import WORKER_GROUP, Deployable
from buildkit.results import Rejected, Verdict, check, failed, passed, skipped
from buildkit.util.arch import MACHINE

READ_LOGS = "The Pods' events and logs are kept in .ray-buildkit/logs."
_JOB = "python -c 'import ray; assert ray.get(ray.remote(lambda: 1).remote()) == 1'"
_APPLICATION = "ray-buildkit-application"
_IDLE_SECONDS = 10


@dataclass(frozen=True)
class Deployment:
    """One image at one site."""

    site: Site
    image: Deployable
    emulated: Mapping[str, str]
    """On the throwaway node, the name of the image of each architecture that is not native."""

    @property
    def cluster(self) -> Workload:
        """The RayCluster of its file, with the worker group that the file gives it."""
        return self.site.workload("RayCluster", self.image.cluster_name, WORKER_GROUP)

    def file(self, what: str) -> str:
        """The text of one of its deploy files."""
        return deploy.files(self.image)[deploy.file_name(what, self.image)]


@check("cluster-ready", f"`ray-buildkit smoke` tells more about the image. {READ_LOGS}")
def cluster_ready(deployment: Deployment) -> Verdict:
    """The RayCluster's Pods get through the operator's init container and probes."""
    deployment.site.kubectl.apply(deployment.file("raycluster"))
    proofs.become_ready(deployment.cluster, deployment.site.patience)
    return passed("the head and a worker passed the operator's init container and probes")


@check("task", READ_LOGS)
def task(deployment: Deployment) -> Verdict:
    """A driver in the head runs a task on the worker."""
    worker = deployment.cluster.wait("no worker is ready", lambda view: view.ready_workers, 60)[0]
    return passed(f"a task on the worker returned {proofs.run_task(deployment.cluster, worker)}")


@check("cross-arch", f"`ray-buildkit smoke` tells more about that architecture. {READ_LOGS}")
def cross_arch(deployment: Deployment) -> Verdict:
    """A worker of the other architecture joins the head."""
    site, image, view = deployment.site, deployment.image, deployment.cluster.look()
    if len(image.architectures) == 1:
        return skipped(f"only {image.architectures[0]} is tested")
    like = view.resource["spec"]["workerGroupSpecs"][0]
    if deployment.emulated:
        ((arch, reference),) = deployment.emulated.items()
        group = mixed.emulated_group(like, arch, reference)
    elif others := mixed.other_architectures(site.kubectl, deployment.cluster.head()) & set(image.architectures):
        arch = others.pop()
        group = mixed.native_group(like, arch)
    else:
        return skipped("all nodes of this cluster have one architecture")
    site.kubectl.patch("raycluster", image.cluster_name, "/spec/workerGroupSpecs/-", group)
    joined = site.workload("RayCluster", image.cluster_name, arch)
    worker = joined.wait(f"the {arch} worker did not become ready", lambda view: view.ready_workers, 900)[0]
    if (machine := proofs.run_task(joined, worker, timeout=600)) != MACHINE[arch]:
        return failed(f"a task on the {arch} worker returned {machine}")
    return passed(f"an {arch} worker joined the head, and a task there returned {machine}")


@check("rayjob", READ_LOGS)
def ray_job(deployment: Deployment) -> Verdict:
    """A RayJob runs on the cluster."""
    site, name = deployment.site, deployment.image.name
    if not site.knows("RayJob"):
        return skipped("this operator has no RayJob")
    spec = {"entrypoint": _JOB, "clusterSelector": {"ray.io/cluster": deployment.image.cluster_name}}
    site.kubectl.apply({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}, "spec": spec})
    return proofs.job_succeeds(site.workload("RayJob", name), site.patience)


@check("worker-replaced", READ_LOGS)
def worker_replaced(deployment: Deployment) -> Verdict:
    """The operator makes up for a worker that was killed."""
    cluster = deployment.cluster
    killed = [name_of(pod) for pod in cluster.wait("there is no worker", lambda view: view.workers, 60)]
    cluster.kubectl.require("delete", "pod", *killed, "--grace-period=1", "--wait=false")
    new = cluster.wait("no new worker became ready", lambda view: view.ready_workers, deployment.site.patience)[0]
    proofs.run_task(cluster, new)
    return passed(f"{name_of(new)} took the place of {killed[0]}, and ran a task")


@check("autoscaler", f"`ray-buildkit smoke --level full` tells more about the autoscaler. {READ_LOGS}")
def autoscaler(deployment: Deployment) -> Verdict:
    """Workers come for actors that do not fit, and go when they are idle."""
    cluster, head, started = deployment.cluster, deployment.cluster.head(), time.monotonic()
    if not proofs.has_autoscaler(head):
        return skipped("this operator starts no autoscaler")
    view = cluster.look()
    least, wanted = view.resource["spec"]["workerGroupSpecs"][0]["minReplicas"], len(view.workers) + 1

    def has_grown(view: View) -> bool:
        return len(view.ready_workers) >= wanted

    try:
        cluster.drive("occupy", str(wanted))
        cluster.wait(f"the cluster did not grow to {wanted} workers", has_grown, deployment.site.patience)
        nodes, grown = cluster.drive("release"), time.monotonic()
        cluster.kubectl.patch(
            "raycluster", cluster.name, "/spec/autoscalerOptions", {"idleTimeoutSeconds": _IDLE_SECONDS}
        )
        cluster.wait(f"idle workers did not go down to {least}", lambda view: len(view.workers) == least, 180)
    except Rejected as why:
        return failed(f"{why}{diagnosis.log_line(cluster.kubectl, head, proofs.AUTOSCALER)}")
    seconds = {"up_seconds": round(grown - started, 1), "down_seconds": round(time.monotonic() - grown, 1)}
    return passed(f"{wanted} actors ran on {nodes} workers, which went back to {least} when idle", **seconds)


def _borrowed_service(image: Deployable) -> list[Object]:
    """The RayService that an application's image gets, with payloads/application.py mounted into its Pods."""
    service = deploy.ray_service(image, "application:app")
    config = service["spec"]["rayClusterConfig"]
    for group in (config["headGroupSpec"], *config["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        pod["volumes"] = [{"name": _APPLICATION, "configMap": {"name": _APPLICATION}}]
        pod["containers"][0]["volumeMounts"] = [{"name": _APPLICATION, "mountPath": f"/{_APPLICATION}"}]
        pod["containers"][0]["workingDir"] = f"/{_APPLICATION}"
    data = {"application.py": payload("application")}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _APPLICATION}, "data": data}, service]


@check("rayservice", READ_LOGS)
def ray_service(deployment: Deployment) -> Verdict:
    """A RayService answers over HTTP."""
    site, image = deployment.site, deployment.image
    if not site.knows("RayService"):
        return skipped("this operator has no RayService")
    if image.serve:
        site.kubectl.apply(deployment.file("rayservice"))
    elif image.has_serve:
        site.kubectl.apply(*_borrowed_service(image))
    else:
        return skipped("the image has no Serve")
    return proofs.service_answers(site.workload("RayService", image.name), site.patience, any_page=bool(image.serve))


@check("helm-values", READ_LOGS)
def helm_values(deployment: Deployment) -> Verdict:
    """The ray-cluster chart makes a cluster that works, after the commands at the head of the values."""
    image = deployment.image
    if image.needs_token:
        deployment.site.kubectl.apply(proofs.token_secret(image.token_secret, deploy.TOKEN_KEY))
    return proofs.values_work(deployment.site, image.name, deployment.file("values"))
