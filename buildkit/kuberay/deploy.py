"""The files that deploy an image on KubeRay: Helm values, a RayCluster, and an app's RayService and RayJobs."""

import io
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from buildkit.kuberay import pods, sizing
from buildkit.kuberay.serve_config import SERVE_PORT, ServeNeeds, needs_of
from buildkit.kuberay.sizing import Workers
from buildkit.results import SERVE_CHECK, Demand, Demands, job_check
from buildkit.util.files import hash_value

TOKEN_KEY = "auth_token"
"""The key of the token in a Secret, as KubeRay names it."""
ARCH_LABEL = "kubernetes.io/arch"
_LONGEST_NAME = 40  # with "-cluster", or the chart's "-kuberay", below the 50 at which KubeRay cuts a Secret's name
WORKER_GROUP = "workers"
_HEAD_SIZE = {"requests": {"cpu": "1", "memory": "5Gi"}, "limits": {"cpu": "2", "memory": "5Gi"}}
_DEFAULT_PORTS = ServeNeeds()
_MEMBER_LABEL = "ray-buildkit-cluster"
_OPERATOR_LABELS = {"app.kubernetes.io/component": "kuberay-operator"}
_DASHBOARD_PORT = 8265
_METRICS_PORT = 8080
_ABOUT_THE_POLICY = [
    "Before 2.54, a Ray node runs the job of anyone who reaches it. The NetworkPolicy lets others reach only Serve",
    "and the metrics. It has an effect only if the cluster's network plugin enforces such policies.",
    "It knows KubeRay's operator by a label. To be strict, name the operator's namespace in its namespaceSelector.",
]
_PLAIN_WORDS = re.compile(r"[\w@%+=:,./ -]+")


def _kubernetes_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    name = name if name[:1].isalpha() else f"ray-{name}".rstrip("-")
    if len(name) > _LONGEST_NAME:
        return f"{name[: _LONGEST_NAME - 7].rstrip('-')}-{hash_value(text)[:6]}"
    return name


@dataclass(frozen=True)
class Deployable:
    """A Ray or application image, as it is published."""

    id: str
    repository: str
    tag: str
    digest: str
    ray_version: str
    has_serve: bool
    """Whether Ray Serve is installed."""
    serve: str | None
    """The import path of its own Serve application."""
    architectures: tuple[str, ...]
    serve_config: str | None = None
    """The text of its Serve config, if it has one in place of an import path."""
    jobs: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The entrypoint of each of its jobs, by name."""
    demands: Demands = field(default_factory=dict, hash=False)

    @property
    def serve_needs(self) -> ServeNeeds:
        """What its Serve applications need, as far as that is known."""
        reported = self.demands.get(SERVE_CHECK, ())
        return needs_of(self.serve_config or (_config_of(self.serve) if self.serve and not reported else ""), reported)

    def job_demands(self, job: str) -> tuple[Demand, ...]:
        """What the `test` of one of its jobs asked for."""
        return self.demands.get(job_check(job), ())

    @property
    def all_demands(self) -> list[Demand]:
        """What its Serve applications and all of its jobs ask for."""
        return [*self.serve_needs.demands, *(demand for job in self.jobs for demand in self.job_demands(job))]

    @property
    def name(self) -> str:
        """Its id, as a name that KubeRay accepts."""
        return _kubernetes_name(self.id)

    def job_name(self, job: str) -> str:
        """The name of the RayJob of one of its jobs."""
        name = _kubernetes_name(f"{self.id}-job-{job}")
        alike = [other for other in self.jobs if _kubernetes_name(f"{self.id}-job-{other}") == name]
        return name if len(alike) < 2 else f"{name}-{hash_value(job)[:6]}"

    @property
    def serves(self) -> bool:
        """Whether it has Serve applications of its own."""
        return bool(self.serve or self.serve_config)

    @property
    def cluster_name(self) -> str:
        """The name of its RayCluster. Its RayService has the plain name, and the two would share a Service."""
        return f"{self.name}-cluster"

    @property
    def chart_name(self) -> str:
        """The name of the RayCluster that the chart makes of its values."""
        return f"{self.name}-kuberay"

    @property
    def reference(self) -> str:
        """Its name, pinned by digest."""
        return f"{self.repository}:{self.tag}@{self.digest}"

    @property
    def needs_token(self) -> bool:
        """Whether its files turn Ray's token on."""
        return pods.has_token(self.ray_version)

    @property
    def needs_network_policy(self) -> bool:
        """Whether its Ray takes jobs from anyone, with or without a token."""
        return not pods.agent_has_token(self.ray_version)

    @property
    def token_secret(self) -> str:
        """The Secret that its Helm values take the token from."""
        return f"{self.name}-token"


@dataclass(frozen=True)
class _Layout:
    """The Pods of one cluster."""

    head_cpus: int
    groups: Mapping[str, Workers]
    """By name. The first always has a worker, and the autoscaler starts those of the others."""

    @classmethod
    def of(cls, demands: Sequence[Demand], *, is_idle: bool = False) -> "_Layout":
        """A cluster that `is_idle` has no work when it starts, so it starts with a small worker."""
        groups = sizing.groups_for(demands)
        first, *others = sizing.with_small_workers(groups) if is_idle else groups
        named = {f"{WORKER_GROUP}-{number}": group for number, group in enumerate(others, 2)}
        return cls(sizing.head_cpus(demands), {WORKER_GROUP: first, **named})

    @property
    def head_params(self) -> dict[str, str]:
        return {"num-cpus": str(self.head_cpus)}


def _size(workers: Workers) -> dict[str, Any]:
    return {"requests": workers.requests, "limits": workers.limits}


def _replicas(group: str, workers: Workers) -> dict[str, int]:
    least = int(group == WORKER_GROUP)
    return {"replicas": least, "minReplicas": least, "maxReplicas": workers.most}


def _start_params(workers: Workers) -> dict[str, str]:
    """KubeRay puts the value into a shell line as it is."""
    return {"resources": shlex.quote(json.dumps(workers.custom, ensure_ascii=False))} if workers.custom else {}


def _about_size(image: Deployable, layout: _Layout, *, serve: bool = False, jobs: Sequence[str] = ()) -> list[str]:
    """Say what the workers' size rests on."""
    unknown = [f"the Serve application {name!r}" for name in image.serve_needs.unreported if serve]
    unknown += [f"the job {job!r}" for job in jobs if job_check(job) not in image.demands]
    checks, lines = [*([SERVE_CHECK] if serve else []), *map(job_check, jobs)], []
    if any(check in image.demands for check in checks):
        lines += ["The workers fit what the app asked of Ray in the smoke test. Raise their memory if it uses more."]
    if unknown:
        lines += [
            f"Ray has not reported what the code of {' and '.join(unknown)} asks for, so the workers may be too small.",
            "Ray reports that at level standard, for an application that can be built without a GPU, and for a job",
            "whose `test` runs without emulation.",
        ]
    for group, workers in layout.groups.items():
        if workers.custom:
            names = ", ".join(map(repr, workers.custom))
            lines += [f"The group {group} tells Ray that it has {names}. Give it a nodeSelector for nodes that do."]
    return ["", *lines] if lines else []


def _placement(image: Deployable) -> dict[str, Any]:
    """An image of one architecture keeps to the nodes that have it.

    GKE taints its arm64 nodes, and adds the toleration itself only to a Pod that selects arm64.
    """
    if len(image.architectures) == 1:
        return {"nodeSelector": {ARCH_LABEL: image.architectures[0]}}
    return {"tolerations": [{"key": ARCH_LABEL, "operator": "Equal", "value": "arm64", "effect": "NoSchedule"}]}


def _membership(image: Deployable, name: str) -> dict[str, Any]:
    """The label by which a NetworkPolicy knows its Pods. For a RayService or RayJob, KubeRay's labels are random."""
    return {"labels": {_MEMBER_LABEL: name}} if image.needs_network_policy else {}


def _pod(image: Deployable, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = _membership(image, name)
    return {**({"metadata": metadata} if metadata else {}), "spec": {**_placement(image), **spec}}


def _network_policy(image: Deployable, name: str, needs: ServeNeeds = _DEFAULT_PORTS) -> dict[str, Any]:
    """The kubelet's probes and `kubectl port-forward` pass any policy, and the autoscaler is in the head's Pod."""
    operator = {"namespaceSelector": {}, "podSelector": {"matchLabels": dict(_OPERATOR_LABELS)}}
    serve_ports = [needs.port, *([needs.grpc_port] if needs.grpc_port else [])]
    open_ports = [*(serve_ports if image.has_serve or image.serves else []), _METRICS_PORT]
    ingress = [
        {"from": [{"podSelector": {"matchLabels": {_MEMBER_LABEL: name}}}]},
        {"from": [operator], "ports": [{"port": _DASHBOARD_PORT}, {"port": pods.AGENT_PORT}]},
        {"ports": [{"port": port} for port in dict.fromkeys(open_ports)]},
    ]
    spec = {"podSelector": {"matchLabels": {_MEMBER_LABEL: name}}, "policyTypes": ["Ingress"], "ingress": ingress}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec}


def _template(image: Deployable, name: str, needs: ServeNeeds, workers: Workers | None) -> dict[str, Any]:
    """Without `workers`, it is the head's."""
    is_head = workers is None
    container: dict[str, Any] = {
        "name": "ray-head" if is_head else "ray-worker",
        "image": image.reference,
        "resources": _size(workers) if workers else _HEAD_SIZE,
    }
    ports = {"gcs-server": 6379, "dashboard": _DASHBOARD_PORT, "client": 10001} if is_head else {}
    if (is_head and (image.has_serve or image.serves)) or needs.port != SERVE_PORT:
        ports["serve"] = needs.port  # KubeRay probes the port of this name, also on a worker
    if ports:
        container["ports"] = [{"name": name, "containerPort": port} for name, port in ports.items()]
    return _pod(image, name, {"containers": [container]})


def _cluster_spec(image: Deployable, name: str, layout: _Layout, needs: ServeNeeds = _DEFAULT_PORTS) -> dict[str, Any]:
    groups = [
        {
            "groupName": group,
            **_replicas(group, workers),
            "rayStartParams": _start_params(workers),
            "template": _template(image, name, needs, workers),
        }
        for group, workers in layout.groups.items()
    ]
    return {
        "rayVersion": DoubleQuotedScalarString(image.ray_version),
        **({"authOptions": {"mode": "token"}} if image.needs_token else {}),
        "enableInTreeAutoscaling": True,
        "headGroupSpec": {"rayStartParams": layout.head_params, "template": _template(image, name, needs, None)},
        "workerGroupSpecs": groups,
    }


def _resource(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _config_of(import_path: str) -> str:
    application = {"name": "app", "import_path": DoubleQuotedScalarString(import_path), "route_prefix": "/"}
    return _yaml({"applications": [application]})


def _service(image: Deployable, config: str) -> dict[str, Any]:
    """A block keeps the config readable, but YAML does not carry every character in one."""
    is_kept = config.replace("\n", "").isprintable() and not config[:1].isspace()
    text = LiteralScalarString(config) if is_kept else DoubleQuotedScalarString(config)
    needs = image.serve_needs
    spec = {"rayClusterConfig": _cluster_spec(image, image.name, _Layout.of(needs.demands), needs)}
    return _resource("RayService", image.name, {"serveConfigV2": text, **spec})


def ray_job(image: Deployable, job: str) -> dict[str, Any]:
    """The RayJob of one of the image's jobs. It has a cluster of its own, which is removed after the job."""
    name, entrypoint = image.job_name(job), image.jobs[job]
    spec: dict[str, Any] = {
        "entrypoint": DoubleQuotedScalarString(entrypoint),
        "shutdownAfterJobFinishes": True,
        "ttlSecondsAfterFinished": 60,
    }
    if _PLAIN_WORDS.fullmatch(entrypoint):
        # KubeRay's default submitter has the head's image, but not the head's node selector or tolerations.
        size = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
        submitter = {"name": "ray-job-submitter", "image": image.reference, "resources": size}
        spec["submitterPodTemplate"] = _pod(image, name, {"restartPolicy": "Never", "containers": [submitter]})
    else:
        # A submitter's own shell would take the quotes, and run whatever follows `&&` outside the cluster.
        spec["submissionMode"] = "HTTPMode"
    spec["rayClusterSpec"] = _cluster_spec(image, name, _Layout.of(image.job_demands(job)))
    return _resource("RayJob", name, spec)


def _token_variables(image: Deployable) -> list[dict[str, Any]]:
    source = {"secretKeyRef": {"name": image.token_secret, "key": TOKEN_KEY}}
    return [{"name": "RAY_AUTH_MODE", "value": "token"}, {"name": "RAY_AUTH_TOKEN", "valueFrom": source}]


def _values(image: Deployable, layout: _Layout) -> dict[str, Any]:
    """The chart joins repository and tag with a colon, so the digest rides on the tag. It has no `authOptions`."""
    quoted = DoubleQuotedScalarString
    head = {
        "rayVersion": quoted(image.ray_version),
        "enableInTreeAutoscaling": True,
        **({"autoscalerOptions": {"env": _token_variables(image)}} if image.needs_token else {}),
        "rayStartParams": layout.head_params,
        "resources": _HEAD_SIZE,
    }
    groups = {
        group: {
            **_replicas(group, workers),
            **({"rayStartParams": _start_params(workers)} if workers.custom else {}),
            "resources": _size(workers),
            **_placement(image),
            **_membership(image, image.chart_name),
        }
        for group, workers in layout.groups.items()
    }
    return {
        "image": {"repository": quoted(image.repository), "tag": quoted(f"{image.tag}@{image.digest}")},
        **({"common": {"containerEnv": _token_variables(image)}} if image.needs_token else {}),
        "head": head | _placement(image) | _membership(image, image.chart_name),
        "worker": groups.pop(WORKER_GROUP),
        **({"additionalWorkerGroups": groups} if groups else {}),
    }


def _yaml(document: dict[str, Any]) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, out)
    return out.getvalue()


def _file(comment: list[str], document: dict[str, Any]) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in comment) + _yaml(document)


def _resource_file(
    image: Deployable, comment: list[str], resource: dict[str, Any], needs: ServeNeeds = _DEFAULT_PORTS
) -> str:
    """The policy comes first, so that it is there before any Pod is."""
    if not image.needs_network_policy:
        return _file(comment, resource)
    policy = _network_policy(image, resource["metadata"]["name"], needs)
    return f"{_file([*comment, '', *_ABOUT_THE_POLICY], policy)}---\n{_yaml(resource)}"


def _policy_file(image: Deployable, name: str) -> str:
    """The chart cannot hold a NetworkPolicy, so its values get one in a file of its own."""
    comment = [f"A NetworkPolicy for the cluster of {file_name('values', image)}.", ""]
    comment += [f"  kubectl apply --filename {shlex.quote(name)}", "", *_ABOUT_THE_POLICY]
    return _file(comment, _network_policy(image, image.chart_name))


def _values_file(image: Deployable, name: str) -> str:
    secret = f'kubectl create secret generic {image.token_secret} --from-literal={TOKEN_KEY}="$(openssl rand -hex 32)"'
    policy = f"kubectl apply --filename {shlex.quote(file_name('networkpolicy', image))}"
    comment = [
        "Values for KubeRay's ray-cluster chart.",
        "",
        "  helm repo add kuberay https://ray-project.github.io/kuberay-helm/",
        *([f"  {secret}"] if image.needs_token else []),
        *([f"  {policy}"] if image.needs_network_policy else []),
        f"  helm install {image.name} kuberay/ray-cluster --values {shlex.quote(name)}",
    ]
    layout = _Layout.of(image.all_demands, is_idle=True)
    return _file(comment + _about_size(image, layout, serve=True, jobs=list(image.jobs)), _values(image, layout))


def _cluster_file(image: Deployable, name: str) -> str:
    comment = ["A RayCluster for KubeRay.", "", f"  kubectl apply --filename {shlex.quote(name)}"]
    if image.needs_token:
        comment += [
            "",
            "KubeRay 1.5.1 or newer makes the token, and gives it to every node and to the autoscaler. To read it:",
            "",
            f"  kubectl get secret {image.cluster_name} -o jsonpath='{{.data.{TOKEN_KEY}}}' | base64 --decode",
        ]
    layout = _Layout.of(image.all_demands, is_idle=True)
    comment += _about_size(image, layout, serve=True, jobs=list(image.jobs))
    spec = _cluster_spec(image, image.cluster_name, layout)
    return _resource_file(image, comment, _resource("RayCluster", image.cluster_name, spec))


def _service_file(image: Deployable, config: str, name: str) -> str:
    needs = image.serve_needs
    comment = [
        "A RayService for KubeRay.",
        "",
        f"  kubectl apply --filename {shlex.quote(name)}",
        f"  kubectl wait --for condition=Ready --timeout 10m rayservice/{image.name}",
        f"  kubectl port-forward service/{image.name}-serve-svc {needs.port}",
    ]
    if image.needs_token:
        comment += ["", "KubeRay 1.5.1 or newer makes Ray's token, in a Secret named as the service's RayCluster."]
    comment += _about_size(image, _Layout.of(needs.demands), serve=True)
    return _resource_file(image, comment, _service(image, config), needs)


def _job_file(image: Deployable, job: str, name: str) -> str:
    comment = [
        "A RayJob for KubeRay. It runs once. To run it again, delete it first.",
        "",
        f"  kubectl apply --filename {shlex.quote(name)}",
        f"  kubectl get --watch rayjob/{image.job_name(job)}",
    ]
    if image.needs_token:
        comment += ["", "KubeRay 1.5.1 or newer makes Ray's token, in a Secret named as the job's RayCluster."]
    comment += _about_size(image, _Layout.of(image.job_demands(job)), jobs=[job])
    return _resource_file(image, comment, ray_job(image, job))


def file_name(what: str, image: Deployable) -> str:
    """The name of its `values`, `raycluster`, `rayservice` or `networkpolicy` file."""
    return f"{what}-{image.id}.yaml"


def job_file_name(job: str, image: Deployable) -> str:
    """The name of the file of one of its jobs."""
    return f"rayjob-{image.id}-{job}.yaml"


def files(image: Deployable) -> dict[str, str]:
    """The text of each file, by its name. None of them holds a token."""
    values, cluster, service = (file_name(what, image) for what in ("values", "raycluster", "rayservice"))
    made = {values: _values_file(image, values), cluster: _cluster_file(image, cluster)}
    if image.needs_network_policy:
        policy = file_name("networkpolicy", image)
        made[policy] = _policy_file(image, policy)
    if config := image.serve_config or (image.serve and _config_of(image.serve)):
        made[service] = _service_file(image, config, service)
    for job in image.jobs:
        name = job_file_name(job, image)
        made[name] = _job_file(image, job, name)
    return made
