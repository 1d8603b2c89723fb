"""What is asked of an image, with the files that a release hands out, and in which order."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from buildkit.checks import tokens
from buildkit.checks.e2e import proofs
from buildkit.kuberay import deploy, serve_config
from buildkit.kuberay.deploy import WORKER_GROUP, Deployable
from buildkit.kuberay.serve_config import needs_of
from buildkit.matrix.plan.application import Application
from buildkit.results import Check, Mode, Rejected, Result, Verdict, check, failed, failures, passed, skipped
from buildkit.runtime import payload
from buildkit.runtime.kubernetes import diagnosis, other_arch, scheduling, stand_ins
from buildkit.runtime.kubernetes.kubectl import Object
from buildkit.runtime.kubernetes.sites import Site
from buildkit.runtime.kubernetes.view import View, name_of
from buildkit.runtime.kubernetes.workloads import Workload
from buildkit.runtime.logs import missing_variable
from buildkit.util import tasks, yamlfile
from buildkit.util.arch import MACHINE

READ_LOGS = "The Pods' events and logs are kept in .ray-buildkit/logs."
_JOB = "python -c 'import ray; assert ray.get(ray.remote(lambda: 1).remote()) == 1'"
_APPLICATION = "ray-buildkit-application"
_IDLE_SECONDS = 10
_TEST_ENV = "ray-buildkit-test-env"
_MOST_REPLICAS_ON_THE_NODE = 4


def _objects(text: str) -> list[Object]:
    return list(yamlfile.typed(yamlfile.parse(text, "a deploy file"), as_kubernetes=True))


@dataclass(frozen=True)
class Deployment:
    """One image at one site."""

    site: Site
    image: Deployable
    emulated: Mapping[str, str]
    """On the throwaway node, the name of the image of each architecture that is not native."""
    application: Application | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of `test.env`."""

    @property
    def cluster(self) -> Workload:
        """The RayCluster of its file, with the worker group that the file gives it."""
        return self.site.workload("RayCluster", self.image.cluster_name, WORKER_GROUP)

    def file(self, what: str) -> str:
        """The text of one of its deploy files."""
        return deploy.files(self.image)[deploy.file_name(what, self.image)]

    def job_file(self, job: str) -> str:
        """The text of the file of one of its jobs."""
        return deploy.files(self.image)[deploy.job_file_name(job, self.image)]

    def apply(self, text: str) -> None:
        """Apply a deploy file. No such file holds `test.env`, so its Pods get that from a Secret that is added here."""
        if not self.env:
            self.site.kubectl.apply(text)
            return
        documents = _objects(text)
        for pod in scheduling.pod_specs(documents):
            pod["containers"][0]["envFrom"] = [{"secretRef": {"name": _TEST_ENV}}]
        self.site.kubectl.apply(stand_ins.secret(_TEST_ENV, self.env), *documents)


@check("cluster-ready", f"`ray-buildkit smoke` tells more about the image. {READ_LOGS}")
def cluster_ready(deployment: Deployment) -> Verdict:
    """The RayCluster's Pods get through the operator's init container and probes."""
    deployment.apply(deployment.file("raycluster"))
    proofs.become_ready(deployment.cluster, deployment.site.patience)
    return passed("the head and a worker passed the operator's init container and probes")


@check("task", READ_LOGS)
def task(deployment: Deployment) -> Verdict:
    """A driver in the head runs a task on the worker."""
    worker = deployment.cluster.wait("no worker is ready", lambda view: view.ready_workers, 60)[0]
    return passed(f"a task on the worker returned {proofs.run_task(deployment.cluster, worker)}")


@check("token-auth", "Use an operator that follows `authOptions`, such as KubeRay 1.5.1 or newer.")
def token_auth(deployment: Deployment) -> Verdict:
    """The head that the file makes refuses a caller that lacks its token."""
    head = deployment.cluster.in_head()
    return tokens.judge(head, deployment.image.ray_version, head.pod["status"]["podIP"], 30, is_head=True)


@check("cross-arch", f"`ray-buildkit smoke` tells more about that architecture. {READ_LOGS}")
def cross_arch(deployment: Deployment) -> Verdict:
    """A worker of the other architecture joins the head."""
    site, image, view = deployment.site, deployment.image, deployment.cluster.look()
    if len(image.architectures) == 1 or (site.node and not deployment.emulated):
        return skipped("only one architecture is tested")
    like = view.resource["spec"]["workerGroupSpecs"][0]
    if deployment.emulated:
        ((arch, reference),) = deployment.emulated.items()
        group = other_arch.emulated_group(like, arch, reference)
    elif others := other_arch.other_architectures(site.kubectl, deployment.cluster.head()) & set(image.architectures):
        arch = others.pop()
        group = other_arch.native_group(like, arch)
    else:
        return skipped("no node of another architecture can take a worker")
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
    if deployment.image.needs_network_policy:  # The policy lets the operator submit a job, but no Pod of another's.
        spec["submissionMode"] = "HTTPMode"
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
        payload.call(cluster.in_head(), "scaling.create_actors", 180, count=wanted)
        cluster.wait(f"the cluster did not grow to {wanted} workers", has_grown, deployment.site.patience)
        nodes = payload.call(cluster.in_head(), "scaling.nodes_of_actors", 240, seconds=180)
        if len(nodes) < wanted:
            raise Rejected(f"the cluster grew, but only {len(nodes)} of {wanted} actors answered")
        payload.call(cluster.in_head(), "scaling.kill_actors", 180)
        grown = time.monotonic()
        cluster.kubectl.patch(
            "raycluster", cluster.name, "/spec/autoscalerOptions", {"idleTimeoutSeconds": _IDLE_SECONDS}
        )
        cluster.wait(f"idle workers did not go down to {least}", lambda view: len(view.workers) == least, 180)
    except Rejected as why:
        return failed(f"{why}{diagnosis.log_line(cluster.kubectl, head, proofs.AUTOSCALER)}")
    seconds = {"up_seconds": round(grown - started, 1), "down_seconds": round(time.monotonic() - grown, 1)}
    return passed(f"{wanted} actors ran on {len(set(nodes))} workers, which went back to {least} when idle", **seconds)


def _sample_service(deployment: Deployment) -> list[Object]:
    """The file that an application's image gets, with payloads/sample_app.py mounted into its Pods."""
    image = replace(deployment.image, serve="application:app")
    objects = _objects(replace(deployment, image=image).file("rayservice"))
    for pod in scheduling.pod_specs(objects):
        pod["volumes"] = [{"name": _APPLICATION, "configMap": {"name": _APPLICATION}}]
        pod["containers"][0]["volumeMounts"] = [{"name": _APPLICATION, "mountPath": f"/{_APPLICATION}"}]
        pod["containers"][0]["workingDir"] = f"/{_APPLICATION}"
    data = {"application.py": payload.source("sample_app")}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _APPLICATION}, "data": data}, *objects]


def _fitted(deployment: Deployment) -> tuple[Deployment, list[str]]:
    """Make a RayService one that the throwaway node can run. Also return what that took."""
    image, changes = deployment.image, []
    if not (deployment.site.node and image.serves):
        return deployment, []
    text = image.serve_config
    config = serve_config.parse(text, "the config") if text else serve_config.of_import_path(str(image.serve), "app")
    if any("GPU" in bundle for demand in needs_of(text).demands for bundle in demand.bundles):
        scaled = serve_config.scale_down(config)
        config, changes = scaled.config, list(scaled.changes)
    if sum(demand.first for demand in image.serve_needs.demands) > _MOST_REPLICAS_ON_THE_NODE:
        config["target_capacity"] = 1  # This also reaches the numbers that are set in code.
        changes.append("each deployment has 1% of its replicas, and at least one")
    if changes:
        deployment = replace(deployment, image=replace(image, serve_config=json.dumps(config)))
    pods = scheduling.pod_specs(_objects(deployment.file("rayservice")))
    if devices := scheduling.offer_devices(deployment.site.kubectl, pods):
        changes.append(f"the node offers {', '.join(devices)}, but has no such device")
    return deployment, changes


@check("rayservice", READ_LOGS)
def ray_service(deployment: Deployment) -> Verdict:
    """Every application of a RayService answers over HTTP."""
    deployment, changes = _fitted(deployment)
    site, image, application = deployment.site, deployment.image, deployment.application
    if not site.knows("RayService"):
        return skipped("this operator has no RayService")
    if image.serves:
        deployment.apply(deployment.file("rayservice"))
    elif image.has_serve:
        site.kubectl.apply(*_sample_service(deployment))
    else:
        return skipped("the image has no Serve")
    service, requests = site.workload("RayService", image.name), application.requests if application else ()
    verdict = proofs.service_answers(service, site.patience, any_page=image.serves, requests=requests)
    if verdict.status == "passed":
        site.kubectl.call("delete", "rayservice", image.name, "--wait=false")
    if changes:
        return replace(verdict, detail=f"{verdict.detail}. Fitted to this node: {'; '.join(changes)}")
    return verdict


@check("app-jobs", READ_LOGS)
def app_jobs(deployment: Deployment) -> Verdict:
    """The RayJob of each of the app's jobs is accepted, and succeeds with the job's `test` as its entrypoint."""
    site, image, said = deployment.site, deployment.image, []
    if not (deployment.application and deployment.application.jobs):
        return skipped("the image has no jobs")
    if not site.knows("RayJob"):
        return skipped("this operator has no RayJob")
    for name, job in deployment.application.jobs.items():
        site.kubectl.apply(deployment.job_file(name), dry_run=True)
        if job.test is None:
            said.append(f"{name} has no `test`, so its RayJob was only validated")
            continue
        testing = replace(deployment, image=replace(image, jobs={**image.jobs, name: job.test}))
        testing.apply(testing.job_file(name))
        verdict = proofs.job_succeeds(site.workload("RayJob", image.job_name(name)), site.patience)
        if verdict.status != "passed":
            return verdict
        site.kubectl.call("delete", "rayjob", image.job_name(name), "--wait=false")
        said.append(f"the test of {name} succeeded as a RayJob")
    return passed("; ".join(said))


@check("helm-values", READ_LOGS)
def helm_values(deployment: Deployment) -> Verdict:
    """The ray-cluster chart makes a cluster that works, after the commands at the head of the values."""
    image = deployment.image
    if image.needs_token:
        deployment.site.kubectl.apply(proofs.token_secret(image.token_secret, deploy.TOKEN_KEY))
    if image.needs_network_policy:
        deployment.site.kubectl.apply(deployment.file("networkpolicy"))
    return proofs.values_work(deployment.site, image.name, deployment.file("values"))


Line = Sequence[Check[Deployment]]
"""Checks that run one after the other."""

_FIRST = (cluster_ready, task)
_ON_THAT_CLUSTER = ((cross_arch,), (token_auth, ray_job, worker_replaced, autoscaler))
_ON_THEIR_OWN = ((ray_service, app_jobs), (helm_values,))
CHECKS = (*_FIRST, *(each for line in (*_ON_THAT_CLUSTER, *_ON_THEIR_OWN) for each in line))


def not_run(target: str, why: str) -> list[Result]:
    """The results of checks that could not run."""
    return [each.skip(target, "native", why) for each in CHECKS]


def run(deployment: Deployment, target: str, say: Callable[[str], None]) -> list[Result]:
    """Every check's result. At most two run at once, since Ray's nodes abort when they are starved."""

    def run_one(each: Check[Deployment]) -> Result:
        say(each.name)
        mode: Mode = "emulated" if each is cross_arch and deployment.emulated else "native"
        result = each.run(deployment, target, mode)
        if result.status == "failed" and (variable := missing_variable(result.detail)):
            remedy = f"If {variable} is an environment variable, give its test value under `test.env`."
            return replace(result, remedy=f"{remedy} {result.remedy}")
        return result

    def side_by_side(lines: Sequence[Line]) -> list[Result]:
        ended = tasks.each(lambda line: [run_one(each) for each in line], lines)
        return [result for results in ended for result in results]

    results = []
    for each in _FIRST:
        results.append(run_one(each))
        if failures(results):
            return results + [later.blocked(results[-1]) for later in CHECKS[len(results) :]]
    results += side_by_side(_ON_THAT_CLUSTER)
    if not failures(results):  # otherwise its logs are still wanted
        deployment.site.kubectl.call("delete", "raycluster", deployment.image.cluster_name, "--wait=false")
    return results + side_by_side(_ON_THEIR_OWN)
