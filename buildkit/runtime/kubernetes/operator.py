"""The operator for the throwaway node: where its image and its charts are, and how it is installed."""

import json
from dataclasses import dataclass
from pathlib import Path

from buildkit.images.scanned import ImageSource
from buildkit.registry.reference import Reference
from buildkit.runtime.kubernetes.kubectl import Object
from buildkit.runtime.kubernetes.node import KubernetesNode
from buildkit.runtime.kubernetes.workloads import Workload

_IMAGE = Reference("ray-buildkit.invalid", "operator", "e2e")
_NAMESPACE = "ray-system"
_NAME = "operator"


@dataclass(frozen=True)
class Charts:
    """What a folder offers. An operator with no chart is started from its CRDs alone."""

    operator: Path | None = None
    cluster: Path | None = None
    crds: Path | None = None

    @classmethod
    def find(cls, folder: Path) -> "Charts":
        """In the operator's chart, in KubeRay's helm-chart, checkout or Go module, or in a folder of CRDs."""
        folder = folder.resolve()
        if (folder / "Chart.yaml").is_file():
            if (folder / "crds").is_dir():
                return cls(folder, _chart(folder.parent / "ray-cluster"))
            return cls(_chart(folder.parent / "kuberay-operator"), folder)
        for parent in (folder, folder / "helm-chart", folder.parent / "helm-chart"):
            if operator := _chart(parent / "kuberay-operator"):
                return cls(operator, _chart(parent / "ray-cluster"))
        holders = (each for each in (folder / "config/crd/bases", folder) if _holds_crds(each))
        return cls(crds=next(holders, None))


def _chart(folder: Path) -> Path | None:
    return folder if (folder / "Chart.yaml").is_file() else None


def _holds_crds(folder: Path) -> bool:
    return any(b"CustomResourceDefinition" in path.read_bytes() for path in folder.glob("*.y*ml"))


def _deployment() -> list[Object]:
    """As KubeRay's chart starts it, but with every right: the node is thrown away."""
    container = {
        "name": _NAME,
        "image": str(_IMAGE),
        "command": ["/manager"],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8082}, "periodSeconds": 1},
        "securityContext": {"runAsNonRoot": True, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}},
    }
    labels, named = {"app": _NAME}, {"metadata": {"name": _NAME}}
    template = {"metadata": {"labels": labels}, "spec": {"serviceAccountName": _NAME, "containers": [container]}}
    rights = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": _NAME, "namespace": _NAMESPACE}],
    }
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", **named},
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", **named, **rights},
        {"apiVersion": "apps/v1", "kind": "Deployment", **named, "spec": spec},
    ]


def install(node: KubernetesNode, image: ImageSource, charts: Charts) -> None:
    """Start the operator, and wait until it is ready."""
    kubectl = node.kubectl(_NAMESPACE)
    node.load(image.content, image.descriptor, _IMAGE)
    kubectl.require("create", "namespace", _NAMESPACE)
    if charts.operator:
        values = {"image": {"repository": _IMAGE.repository, "tag": _IMAGE.tag}}
        kubectl.install("kuberay-operator", node.copy(charts.operator, "/charts/operator"), json.dumps(values))
    elif charts.crds:
        kubectl.require("create", f"--filename={node.copy(charts.crds, '/charts/crds')}")
        kubectl.apply(*_deployment())
    for deployment in kubectl.get("deployments"):
        workload = Workload(kubectl, "Deployment", deployment["metadata"]["name"], ("deployments", "replicasets"))
        workload.wait("the operator did not become ready", lambda view: view.status.get("availableReplicas"), 180)
