"""`check`: manifests and Helm values."""

import pytest

from tests.support.ray_manifests import CLUSTER, beside_the_worker, findings, worker
from tests.support.tools import cli

VALUES = """\
image:
  repository: REPO
  tag: 2.58.2-py312
head: {rayVersion: 2.58.2}
worker: {replicas: 1}
additionalWorkerGroups:
  off: {disabled: true, image: {tag: 2.40.0}}
  arm:
    nodeSelector: {kubernetes.io/arch: amd64}
    image: {repository: REPO, tag: 2.58.2-py312-cpu}
"""
AFFINITY = (
    "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: "
    "[{matchExpressions: [{key: kubernetes.io/arch, operator: NotIn, values: [arm64]}]}]}}}"
)
V2 = "enableInTreeAutoscaling: true\n  autoscalerOptions: {version: v2}"


@pytest.mark.parametrize(
    "text",
    [
        CLUSTER,
        VALUES,
        CLUSTER.replace("2.58.2", "2.40.0"),
        CLUSTER.replace("2.58.2", "2.41.0").replace("enableInTreeAutoscaling: true", V2),
        CLUSTER.replace("2.58.2", "2.61.0").replace("  rayVersion", "  authOptions: {mode: token}\n  rayVersion"),
        CLUSTER.replace("replicas: 2", "replicas: 4").replace("true", "false"),
        beside_the_worker("  - {name: logs, image: 'shipper:3.2.1'}\n  - {name: istio-proxy, image: auto}"),
        "kind: RayJob\nspec: {clusterSelector: {ray.io/cluster: running}}",
        "image: {tag: 2.58.2}\nhead: {image: {repository: ray, tag: 2.57.0}}\nworker: {disabled: true}",
    ],
    ids=range(9),
)
def test_nothing_is_reported_on_a_sound_file(text):
    assert findings(text, "--offline", status=0) == {}


@pytest.mark.parametrize(
    ("text", "check", "line", "said", "status"),
    [
        (worker("2.58.2-py312-aarch64"), "image-architecture", 21, "Use the tag 2.58.2-py312.", 1),
        (
            worker("2.58.2-aarch64").replace("nodeSelector: {kubernetes.io/arch: amd64}", AFFINITY),
            "image-architecture",
            21,
            "amd64",
            1,
        ),
        (worker("2.57.0-py312"), "ray-mismatch", 21, "Ray 2.57.0, and the head 2.58.2", 1),
        (worker("2.58.2-py311"), "python-mismatch", 21, "Python 3.11, and the head 3.12", 1),
        (worker("{{ tag }}"), "image-absent", 21, "no usable image", 1),
        (CLUSTER.replace("rayVersion: 2.58.2", "rayVersion: 2.9.0"), "ray-version", 6, 'rayVersion: "2.58.2"', 1),
        (
            CLUSTER.replace("2.58.2", "2.40.0").replace("enableInTreeAutoscaling: true", V2),
            "autoscaler-v2-stall",
            13,
            "2.41.0",
            1,
        ),
        (CLUSTER.replace("2.58.2", "2.37.0"), "probe-hang", 12, "2.38.0", 0),
        (CLUSTER.replace("2.58.2", "2.61.0"), "token-required", 12, "RAY_AUTH_TOKEN", 1),
        (CLUSTER.replace("replicas: 2", "replicas: 4"), "replicas", 15, "down to 2", 0),
        (VALUES.replace("py312-cpu", "py312-aarch64"), "image-architecture", 10, "worker group arm", 1),
        (VALUES.replace("rayVersion: 2.58.2", "rayVersion: 2.40"), "ray-version", 4, "rayVersion is 2.40,", 1),
        (
            "image: {tag: 2.58.2}\nhead: {image: {repository: ray, tag: 2.57.0}}",
            "ray-mismatch",
            1,
            "2.58.2, and the head 2.57.0",
            1,
        ),
        ("worker: {image: {repository: ray, tag: 2.58.2}}", "image-absent", 1, "the head has the chart's default", 0),
        (beside_the_worker("  - {name: logs, image: 'x:1-aarch64'}"), "image-architecture", 22, "logs in the work", 1),
        (beside_the_worker("initContainers: [{image: 'x:1-aarch64'}]"), "image-architecture", 22, "group small", 1),
        (VALUES + "    sidecarContainers: [{image: 'x:1-aarch64'}]", "image-architecture", 11, "worker group arm", 1),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 22 else "",
)
def test_each_finding_has_its_line(text, check, line, said, status):
    found = findings(text, "--offline", status=status)
    assert list(found) == [(check, line)]
    assert said in found[check, line]


@pytest.mark.parametrize(("kind", "key"), [("RayJob", "rayClusterSpec"), ("RayService", "rayClusterConfig")])
def test_jobs_and_services_hold_clusters_too(kind, key):
    spec = worker("2.57.0-py312").partition("\nspec:\n")[2].splitlines()
    text = f"kind: {kind}\nspec:\n  {key}:\n" + "".join(f"  {line}\n" for line in spec)
    assert list(findings(text, "--offline", status=1)) == [("ray-mismatch", 19)]


@pytest.mark.parametrize(
    ("text", "line", "who"),
    [
        (CLUSTER.replace(": true", ": true\n  autoscalerOptions: {image: 'x:1-aarch64'}"), 8, "the autoscaler"),
        (
            "image: {tag: 2.58.2}\nhead: {enableInTreeAutoscaling: true, autoscalerOptions: {image: 'x:1-aarch64'}}",
            2,
            "the autoscaler",
        ),
        (
            "kind: RayJob\nspec:\n  submitterPodTemplate: {spec: {containers: [{name: cli, image: 'x:1-aarch64'}]}}\n"
            "  clusterSelector: {ray.io/cluster: running}",
            3,
            "cli in the job's submitter",
        ),
    ],
    ids=["autoscaler", "autoscaler in values", "submitter"],
)
def test_helpers_with_an_image_of_their_own_must_fit_the_node(text, line, who):
    found = findings(text, "--offline", "--arch", "amd64", status=1)
    assert list(found) == [("image-architecture", line)]
    assert f"{who} may run on amd64" in found["image-architecture", line]


def test_a_file_with_no_cluster_is_bad_input():
    assert "found no RayCluster" in cli("check", "-", input="kind: Pod\n---\n- 1\n", status=2).stderr
