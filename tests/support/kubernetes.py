"""A throwaway node that plays the user's own cluster, and what the tests of `e2e` share."""

import json
import os
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from buildkit.checks.audit import lookup
from buildkit.checks.e2e.images import ImageUnderTest
from buildkit.docker.engine import Engine
from buildkit.matrix.model import Contents
from buildkit.registry.reference import Reference
from buildkit.registry.registry import Registries
from buildkit.runtime.kubernetes import node, operator
from buildkit.runtime.kubernetes.helper_images import HelperImages
from tests.support.tools import ROOT, run

CONTEXT = "node"
OPERATOR = "operator-v0.1.0"
EXAMPLE = ROOT / "examples/operator"
CLUSTER = """\
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: mine, namespace: default}
spec:
  headGroupSpec:
    template: {spec: {containers: [{name: ray, image: "IMAGE", env: ENV}]}}
"""
TOKEN = "[{name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: my-token, key: token}}}]"


def outcomes(results):
    return {result["check"]: result.get("reason") or result["status"] for result in results}


def manifest(folder, image, env, more=""):
    path = folder / "cluster.yaml"
    path.write_text(CLUSTER.replace("IMAGE", image).replace("ENV", env) + more)
    return path


@dataclass
class OwnCluster:
    node: node.KubernetesNode

    def offer(self, name):
        """Stand in for a pull from the registry, which the node cannot reach. The image's pinned name."""
        reference = Reference.parse(name)
        subject = ImageUnderTest(name, "ray", reference, lookup.in_registry(name, Contents(), Registries()))
        pinned = f"{name}@{subject.published_digest(Registries())}"
        source = subject.source(self.node.engine.info.arch)
        self.node.load(source.content, source.descriptor, Reference.parse(pinned))
        return pinned

    def namespaces(self):
        """name -> phase"""
        return {each["metadata"]["name"]: each["status"]["phase"] for each in self.node.kubectl("default").get("ns")}

    def contents(self):
        """What a test that kept to its namespace has not changed."""
        kinds = "namespaces,crds,clusterroles,clusterrolebindings,rayclusters,pods,secrets,services,configmaps"
        listing = self.node.kubectl("default").require("get", kinds, "--all-namespaces", "--output=json")
        return {each["metadata"]["uid"]: each["metadata"].get("generation") for each in json.loads(listing)["items"]}


@contextmanager
def own_cluster(project, folder, operator_source, charts):
    """A node with an operator. Its kubectl and helm are on PATH, and KUBECONFIG leads to it alone."""
    helpers = HelperImages(Engine(), project.matrix.base, project.mirrors, folder, project.progress)
    with node.started(helpers) as running, pytest.MonkeyPatch.context() as patch:
        operator.install(running, operator_source, charts)
        for path in ("/usr/local/bin/kubectl", "/usr/local/bin/helm", "/var/lib/node/kubeconfig"):
            run("docker", "cp", f"{running.container.name}:{path}", folder)
        address = running.container.address
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        patch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        patch.setenv("NO_PROXY", f"{address},localhost,127.0.0.1,{os.environ.get('NO_PROXY', '')}")
        run(
            "kubectl",
            "config",
            "set-cluster",
            "node",
            f"--server=https://{address}:6443",
            "--tls-server-name=kubernetes",
        )
        yield OwnCluster(running)
