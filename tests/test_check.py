"""`check`: manifests and Helm values."""

import pytest

from buildkit.store import Store
from tests.support import images
from tests.support.tools import cli, cli_json

CLUSTER = """\
apiVersion: v1
kind: ConfigMap
---
kind: RayCluster
spec:
  rayVersion: 2.58.2
  enableInTreeAutoscaling: true
  headGroupSpec:
    template:
      spec:
        containers:
          - image: REPO:2.58.2-py312
  workerGroupSpecs:
    - groupName: small
      replicas: 2
      minReplicas: 2
      template:
        spec:
          nodeSelector: {kubernetes.io/arch: amd64}
          containers:
            - image: REPO:2.58.2-py312 # worker
"""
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
    image: {tag: 2.58.2-py312-cpu}
"""
AFFINITY = (
    "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: "
    "[{matchExpressions: [{key: kubernetes.io/arch, operator: NotIn, values: [arm64]}]}]}}}"
)
V2 = "enableInTreeAutoscaling: true\n  autoscalerOptions: {version: v2}"


def findings(text, *options, repository="ray", status):
    results = cli_json("check", "-", *options, input=text.replace("REPO", repository), status=status)["results"]
    return {(r["check"], int(r["target"].removeprefix("<stdin>:"))): f"{r['detail']} {r['remedy']}" for r in results}


def worker(tag):
    return CLUSTER.replace("2.58.2-py312 # worker", tag)


@pytest.mark.parametrize(
    "text",
    [
        CLUSTER,
        VALUES,
        CLUSTER.replace("2.58.2", "2.40.0"),
        CLUSTER.replace("2.58.2", "2.41.0").replace("enableInTreeAutoscaling: true", V2),
        CLUSTER.replace("2.58.2", "2.61.0").replace("  rayVersion", "  authOptions: {mode: token}\n  rayVersion"),
        CLUSTER.replace("replicas: 2", "replicas: 4").replace("true", "false"),
    ],
    ids=range(6),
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


def test_a_file_with_no_cluster_is_bad_input():
    assert "found no RayCluster" in cli("check", "-", input="kind: Pod\n---\n- 1\n", status=2).stderr


@pytest.mark.services
def test_images_are_looked_up_in_the_registry(prefix, tmp_path):
    store, ray = Store(tmp_path), f"{prefix}/ray"

    def half(arch, python):
        return images.make(store, arch, {}, Labels={"io.ray.ray-version": "2.58.2", "io.ray-buildkit.python": python})

    images.push(store, f"{ray}:2.58.2-py312", half("amd64", "3.12.13"))
    images.push(store, f"{ray}:2.58.2-py312-aarch64", half("arm64", "3.12.13"))
    images.push(store, f"{ray}:mine", half("amd64", "3.12.15"))

    assert findings(CLUSTER, repository=ray, status=0) == {}
    assert (
        "Use the tag 2.58.2-py312-aarch64."
        in findings(CLUSTER, "--arch", "arm64", repository=ray, status=1)["image-architecture", 12]
    )
    assert (
        "Use the tag 2.58.2-py312."
        in findings(worker("2.58.2-py312-gpu"), repository=ray, status=1)["image-absent", 21]
    )
    assert "3.12.15, and the head 3.12.13" in findings(worker("mine"), repository=ray, status=1)["python-mismatch", 21]
