"""The RayService and the RayJobs that a release writes, and which image hands out what."""

from dataclasses import replace

import pytest
from hypothesis import given, strategies
from ruamel.yaml import YAML

from buildkit.checks.e2e.images import ImageUnderTest
from buildkit.kuberay import deploy
from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from buildkit.registry.reference import Reference
from buildkit.release import deploy_files
from tests.support.own_manifests import DIGEST
from tests.support.ray_manifests import APP
from tests.support.tools import plan_of

CONFIG = "applications:\n- import_path: shop:app   # odd spacing\n"


def service(config):
    text = deploy.files(replace(APP, serve=None, serve_config=config))["rayservice-app-fraud.yaml"]
    return YAML(typ="safe").load(text)["spec"]


@pytest.mark.extended
@given(strategies.sampled_from(["", "\n", "  # a\n", "---\n"]), strategies.text(" \n#", max_size=5))
def test_the_service_carries_the_config_unchanged(start, end):
    for config in (start + CONFIG + end, f"{start}{CONFIG}# é\t😀{end}"):
        assert service(config)["serveConfigV2"] == config


def test_the_workers_fit_the_config():
    options = "num_replicas: 6, ray_actor_options: {num_cpus: 2.5, num_gpus: 0.5}"
    cluster = service(f"{CONFIG}  deployments: [{{name: D, {options}}}]\nhttp_options: {{port: 9000}}")[
        "rayClusterConfig"
    ]
    (workers,) = cluster["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    assert container["resources"]["limits"] == {"cpu": "3", "memory": "6Gi", "nvidia.com/gpu": "1"}
    assert (workers["maxReplicas"], container["ports"]) == (6, [{"name": "serve", "containerPort": 9000}])


def test_each_job_gets_a_rayjob_that_passes_check():
    jobs = {"a_b": "embed --date today", "a-b": "python -c 'print(1)' && true", "long" * 20: "yes"}
    texts = [text for name, text in deploy.files(replace(APP, jobs=jobs)).items() if name.startswith("rayjob-")]
    made = [YAML(typ="safe").load(text) for text in texts]
    assert [each["spec"]["entrypoint"] for each in made] == list(jobs.values())
    assert [each["spec"].get("submissionMode") for each in made] == [None, "HTTPMode", None]
    assert len({each["metadata"]["name"] for each in made}) == 3
    assert [check_text(text, "job", Catalogue(None), None) for text in texts] == [(1, [])] * 3


def test_every_pod_of_two_architectures_tolerates_the_taint_of_gke():
    toleration = "{key: kubernetes.io/arch, operator: Equal, value: arm64, effect: NoSchedule}"
    job = deploy.ray_job(replace(APP, jobs={"a": "b"}), "a")["spec"]
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    values = YAML(typ="safe").load(deploy.files(APP)["values-app-fraud.yaml"])
    pods = [job["submitterPodTemplate"]["spec"], *(group["template"]["spec"] for group in groups)]
    for pod in (*pods, values["head"], values["worker"]):
        assert pod["tolerations"] == [YAML(typ="safe").load(toleration)]


@pytest.mark.parametrize(("extra", "has_serve"), [("all", True), ("serve-grpc", True), ("default", False)])
def test_e2e_runs_the_files_that_a_release_hands_out(extra, has_serve):
    (image,) = plan_of(f"ray: {{versions: 2.61.0, python: 3.12, extras: [{extra}]}}").images
    subject = ImageUnderTest(image.id, image.id, Reference.parse(image.repository), [], image, "2.61.0")
    handed_out = deploy_files.files_of(image, DIGEST, "2.61.0", {})
    assert deploy.files(subject.deployable(DIGEST)) == handed_out
    assert ("name: serve" in handed_out[f"raycluster-{image.id}.yaml"]) == has_serve
