"""The files that deploy an image on KubeRay: Helm values, a RayCluster and, for a Serve application, a RayService."""

import io
import re
import shlex
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from buildkit.kuberay import known_problems
from buildkit.util.files import hash_value

TOKEN_KEY = "auth_token"
"""The key of the token in a Secret, as KubeRay names it."""
SERVE_PORT = 8000
_LONGEST_NAME = 40  # with "-cluster", or the chart's "-kuberay", below the 50 at which KubeRay cuts a Secret's name
WORKER_GROUP = "workers"
_REPLICAS = {"replicas": 1, "minReplicas": 1, "maxReplicas": 4}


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

    @property
    def name(self) -> str:
        """Its id, as a name that KubeRay accepts."""
        name = re.sub(r"[^a-z0-9]+", "-", self.id.lower()).strip("-")
        name = name if name[:1].isalpha() else f"ray-{name}".rstrip("-")
        if len(name) > _LONGEST_NAME:
            return f"{name[: _LONGEST_NAME - 7].rstrip('-')}-{hash_value(self.id)[:6]}"
        return name

    @property
    def cluster_name(self) -> str:
        """The name of its RayCluster. Its RayService has the plain name, and the two would share a Service."""
        return f"{self.name}-cluster"

    @property
    def reference(self) -> str:
        """Its name, pinned by digest."""
        return f"{self.repository}:{self.tag}@{self.digest}"

    @property
    def needs_token(self) -> bool:
        """Whether its Ray refuses to start without one."""
        return any(problem.when == "no-token" for problem in known_problems.of(self.ray_version))

    @property
    def token_secret(self) -> str:
        """The Secret that its Helm values take the token from."""
        return f"{self.name}-token"


def _resources(*, is_head: bool) -> dict[str, Any]:
    memory, most_cpus = ("5Gi", "2") if is_head else ("2Gi", "1")
    return {"requests": {"cpu": "1", "memory": memory}, "limits": {"cpu": most_cpus, "memory": memory}}


def _placement(image: Deployable) -> dict[str, Any]:
    """An image of one architecture keeps to the nodes that have it."""
    if len(image.architectures) == 1:
        return {"nodeSelector": {"kubernetes.io/arch": image.architectures[0]}}
    return {}


def _template(image: Deployable, *, is_head: bool) -> dict[str, Any]:
    name = "ray-head" if is_head else "ray-worker"
    container: dict[str, Any] = {"name": name, "image": image.reference, "resources": _resources(is_head=is_head)}
    if is_head:
        ports = {"gcs-server": 6379, "dashboard": 8265, "client": 10001}
        ports |= {"serve": SERVE_PORT} if image.has_serve or image.serve else {}
        container["ports"] = [{"name": name, "containerPort": port} for name, port in ports.items()]
    return {"spec": {**_placement(image), "containers": [container]}}


def _cluster_spec(image: Deployable) -> dict[str, Any]:
    workers = {
        "groupName": WORKER_GROUP,
        **_REPLICAS,
        "rayStartParams": {},
        "template": _template(image, is_head=False),
    }
    return {
        "rayVersion": DoubleQuotedScalarString(image.ray_version),
        **({"authOptions": {"mode": "token"}} if image.needs_token else {}),
        "enableInTreeAutoscaling": True,
        "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": _template(image, is_head=True)},
        "workerGroupSpecs": [workers],
    }


def _resource(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def ray_service(image: Deployable, import_path: str) -> dict[str, Any]:
    """A RayService that serves one application at `/`."""
    application = {"name": "app", "import_path": DoubleQuotedScalarString(import_path), "route_prefix": "/"}
    config = LiteralScalarString(_yaml({"applications": [application]}))
    return _resource("RayService", image.name, {"serveConfigV2": config, "rayClusterConfig": _cluster_spec(image)})


def _token_variables(image: Deployable) -> list[dict[str, Any]]:
    source = {"secretKeyRef": {"name": image.token_secret, "key": TOKEN_KEY}}
    return [{"name": "RAY_AUTH_MODE", "value": "token"}, {"name": "RAY_AUTH_TOKEN", "valueFrom": source}]


def _values(image: Deployable) -> dict[str, Any]:
    """The chart joins repository and tag with a colon, so the digest rides on the tag. It has no `authOptions`."""
    quoted = DoubleQuotedScalarString
    head = {
        "rayVersion": quoted(image.ray_version),
        "enableInTreeAutoscaling": True,
        **({"autoscalerOptions": {"env": _token_variables(image)}} if image.needs_token else {}),
        "rayStartParams": {"num-cpus": "0"},
        "resources": _resources(is_head=True),
    }
    return {
        "image": {"repository": quoted(image.repository), "tag": quoted(f"{image.tag}@{image.digest}")},
        **({"common": {"containerEnv": _token_variables(image)}} if image.needs_token else {}),
        "head": head | _placement(image),
        "worker": {**_REPLICAS, "resources": _resources(is_head=False), **_placement(image)},
    }


def _yaml(document: dict[str, Any]) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, out)
    return out.getvalue()


def _file(comment: list[str], document: dict[str, Any]) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in comment) + _yaml(document)


def _values_file(image: Deployable, name: str) -> str:
    secret = f'kubectl create secret generic {image.token_secret} --from-literal={TOKEN_KEY}="$(openssl rand -hex 32)"'
    comment = [
        "Values for KubeRay's ray-cluster chart.",
        "",
        "  helm repo add kuberay https://ray-project.github.io/kuberay-helm/",
        *([f"  {secret}"] if image.needs_token else []),
        f"  helm install {image.name} kuberay/ray-cluster --values {shlex.quote(name)}",
    ]
    return _file(comment, _values(image))


def _cluster_file(image: Deployable, name: str) -> str:
    comment = ["A RayCluster for KubeRay.", "", f"  kubectl apply --filename {shlex.quote(name)}"]
    if image.needs_token:
        comment += [
            "",
            "KubeRay 1.5.1 or newer makes the token, and gives it to every node and to the autoscaler. To read it:",
            "",
            f"  kubectl get secret {image.cluster_name} -o jsonpath='{{.data.{TOKEN_KEY}}}' | base64 --decode",
        ]
    return _file(comment, _resource("RayCluster", image.cluster_name, _cluster_spec(image)))


def _service_file(image: Deployable, import_path: str, name: str) -> str:
    comment = [
        "A RayService for KubeRay.",
        "",
        f"  kubectl apply --filename {shlex.quote(name)}",
        f"  kubectl wait --for condition=Ready --timeout 10m rayservice/{image.name}",
        f"  kubectl port-forward service/{image.name}-serve-svc {SERVE_PORT}",
    ]
    if image.needs_token:
        comment += ["", "KubeRay 1.5.1 or newer makes Ray's token, in a Secret named as the service's RayCluster."]
    return _file(comment, ray_service(image, import_path))


def file_name(what: str, image: Deployable) -> str:
    """The name of its `values`, `raycluster` or `rayservice` file."""
    return f"{what}-{image.id}.yaml"


def files(image: Deployable) -> dict[str, str]:
    """The text of each file, by its name. None of them holds a token."""
    values, cluster, service = (file_name(what, image) for what in ("values", "raycluster", "rayservice"))
    made = {values: _values_file(image, values), cluster: _cluster_file(image, cluster)}
    if image.serve:
        made[service] = _service_file(image, image.serve, service)
    return made
