"""A real node takes Pods that were written for another cluster, with no edit. The Pods only sleep."""

import pytest

from buildkit.checks.e2e import manifest_checks
from buildkit.checks.e2e.manifests import ManifestBundle
from buildkit.matrix import Matrix
from buildkit.results import Rejected
from buildkit.runtime.kubernetes import node, sites
from buildkit.runtime.kubernetes.helper_images import HelperImages
from buildkit.runtime.kubernetes.operator import Charts
from buildkit.runtime.kubernetes.workloads import Workload
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors

DEPLOYMENT = """\
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: production}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {POD, containers: [{name: sleep, image: "ray-buildkit.invalid/pause:1", CONTAINER}]}
"""


def deployment(name, pod, container="env: []"):
    return DEPLOYMENT.replace("NAME", name).replace("POD", pod).replace("CONTAINER", container)


@pytest.fixture(scope="module")
def site(engine, tmp_path_factory):
    logs, matrix = tmp_path_factory.mktemp("logs"), Matrix()
    helpers = HelperImages(engine, matrix.base, Mirrors.choose(matrix.indexes), logs, Progress())
    with node.started(helpers) as running:
        yield sites.on_node(running, Charts())


def run(site, text, *names):
    (result,) = manifest_checks.run(site, ManifestBundle.parse(text, "file"))
    assert result.settles, result.detail
    for name in names:
        workload = Workload(site.kubectl, "Deployment", name, ("deployments", "replicasets"))
        workload.wait("it did not start", lambda view: view.status.get("availableReplicas"), 120)
    return result


def test_the_node_gets_what_the_pods_name(site):
    pod = "nodeSelector: {pool: gpu}, serviceAccountName: shop, priorityClassName: high, runtimeClassName: nvidia"
    key = "env: [{name: KEY, valueFrom: {secretKeyRef: {name: keys, key: k}}}]"
    unknown = "---\n{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {name: m}}"
    result = run(site, deployment("a", pod, key + ", resources: {limits: {nvidia.com/gpu: 1}}") + unknown, "a")
    assert result.status == "warned"
    for said in ("pool=gpu", "the Secret keys", "KEY got a random value", "no such device", "the PodMonitor m"):
        assert said in result.detail
    assert "ignores" not in result.detail


def test_pods_of_two_pools_both_start(site):
    text = deployment("b", "nodeSelector: {size: small}") + deployment("c", "nodeSelector: {size: large}")
    assert "it ignores them" in run(site, text, "b", "c").detail


def test_a_missing_config_map_ends_the_wait(site):
    with pytest.raises(Rejected, match=r'it did not start\. .*configmap "gone" not found'):
        run(
            site,
            deployment(
                "d", "volumes: [{name: v, configMap: {name: gone}}]", "volumeMounts: [{name: v, mountPath: /v}]"
            ),
            "d",
        )
