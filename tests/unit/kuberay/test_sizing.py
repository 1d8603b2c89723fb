"""The workers of the deploy files fit what Ray reported, or else what the Serve config says."""

import json
import shlex
from dataclasses import replace

import pytest
from ruamel.yaml import YAML

from buildkit.kuberay import deploy
from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from buildkit.kuberay.serve_config import demand_of, replica_needs
from buildkit.results import Demand
from buildkit.util import yamlfile
from tests.support.ray_manifests import APP, RAY

BIG = Demand(({"CPU": 2, "GPU": 1},), application="fraud")
REPORTED = replace(
    APP,
    jobs={"batch": "python batch.py"},
    demands={"app-serves": (BIG,), "job-test-batch": (Demand(({"CPU": 2},)),)},
)
SMALL, TWO_CPUS = {"cpu": "1", "memory": "2Gi"}, {"cpu": "2", "memory": "4Gi"}
WITH_GPU = TWO_CPUS | {"nvidia.com/gpu": "1"}
UNREPORTED = "Ray has not reported"


def text_of(image, kind):
    return next(text for name, text in deploy.files(image).items() if name.startswith(f"{kind}-"))


def cluster(image, kind="rayservice"):
    spec = YAML(typ="safe").load(text_of(image, kind))["spec"]
    return spec.get("rayClusterConfig") or spec.get("rayClusterSpec") or spec


def groups(image, kind="rayservice"):
    """The limits of each worker group, with its least and most workers."""
    return [
        (group["template"]["spec"]["containers"][0]["resources"]["limits"], group["minReplicas"], group["maxReplicas"])
        for group in cluster(image, kind)["workerGroupSpecs"]
    ]


def serving(*demands):
    return replace(APP, demands={"app-serves": demands})


def configured(*applications, **more):
    return replace(APP, serve=None, serve_config=f"applications: [{', '.join(applications)}]", **more)


def test_the_service_and_the_job_each_fit_what_they_asked_for():
    assert groups(REPORTED) == [(WITH_GPU, 1, 4)]
    assert groups(REPORTED, "rayjob") == [(TWO_CPUS, 1, 4)]
    assert not [name for name, text in deploy.files(REPORTED).items() if UNREPORTED in text]


def test_a_cluster_with_no_work_starts_small_and_can_grow_to_run_all_of_it():
    expected = [(SMALL, 1, 4), (TWO_CPUS, 0, 4), (WITH_GPU, 0, 4)]
    assert groups(REPORTED, "raycluster") == expected
    values = YAML(typ="safe").load(text_of(REPORTED, "values"))
    listed = [values["worker"], *values["additionalWorkerGroups"].values()]
    assert [(each["resources"]["limits"], each["minReplicas"], each["maxReplicas"]) for each in listed] == expected
    assert all(each["tolerations"] for each in listed)


def test_replicas_that_need_no_gpu_occupy_none():
    many = Demand(({"CPU": 0.5, "memory": 4 * 2**30},), 30, application="fraud")
    assert groups(serving(BIG, many)) == [({"cpu": "1", "memory": "7Gi"}, 1, 30), (WITH_GPU, 0, 4)]


def test_custom_resources_reach_ray_through_the_shell():
    image = serving(Demand(({"licence": 1.5, "accelerator_type:L4": 0.001, "TPU": 4},), application="fraud"))
    (group,) = cluster(image)["workerGroupSpecs"]
    written = group["rayStartParams"]["resources"]
    (word,) = shlex.split(written)
    # Ray's autoscaler drops the first and the last character, and takes only whole numbers.
    assert word == written[1:-1] == json.dumps({"accelerator_type:L4": 1, "licence": 2})
    assert groups(image)[0][0] == SMALL | {"google.com/tpu": "4"}
    assert "Give it a nodeSelector" in text_of(image, "rayservice")


def test_the_head_has_cpus_only_for_what_must_run_there():
    pinned = serving(Demand(({"CPU": 0.75, "node:__internal_head__": 0.01},), 2, application="fraud"))
    offered = [cluster(image)["headGroupSpec"]["rayStartParams"]["num-cpus"] for image in (pinned, REPORTED)]
    assert offered == ["2", "0"]


def test_the_files_say_what_was_not_reported():
    image = configured("{name: a, import_path: a:app}", "{name: fraud, import_path: b:app}", jobs={"x": "y"})
    image = replace(image, demands={"app-serves": (BIG,)})
    assert f"{UNREPORTED} what the code of the Serve application 'a' asks for" in text_of(image, "rayservice")
    assert f"{UNREPORTED} what the code of the job 'x' asks for" in text_of(image, "rayjob")
    assert "'a' and the job 'x'" in text_of(image, "values")
    assert UNREPORTED in text_of(APP, "rayservice")
    assert UNREPORTED not in text_of(replace(image, demands={"job-test-x": ()}), "rayjob") + text_of(RAY, "values")


@pytest.mark.parametrize(
    ("deployment", "most"),
    [("num_replicas: auto", 100), ("num_replicas: auto, autoscaling_config: {max_replicas: 7}", 7), ("", 4)],
)
def test_auto_means_up_to_a_hundred_replicas(deployment, most):
    assert groups(configured(f"{{import_path: a:app, deployments: [{{{deployment}}}]}}")) == [(SMALL, 1, most)]


@pytest.mark.parametrize(
    ("model", "gpus"),
    [
        ("model.yaml", ["1"]),
        ("{model_loading_config: {}}", ["1"]),
        ("{model_loading_config: {}, engine_kwargs: {tensor_parallel_size: 2, pipeline_parallel_size: 2}}", ["4"]),
        (
            "{model_loading_config: {}, placement_group_config: {bundles: [{GPU: 2}, {GPU: 2}], strategy: SPREAD}}",
            ["2"],
        ),
        ("{model_loading_config: {}, use_cpu: true}", []),
    ],
)
def test_a_language_model_gets_its_gpus(model, gpus):
    image = configured(f"{{import_path: 'ray.serve.llm:build_openai_app', args: {{llm_configs: [{model}]}}}}")
    assert [limits["nvidia.com/gpu"] for limits, _, _ in groups(image) if "nvidia.com/gpu" in limits] == gpus


@pytest.mark.parametrize(
    ("deployment", "needs"),
    [
        ("{num_replicas: 2}", [{}]),
        ("{ray_actor_options: {num_cpus: many, num_gpus: .nan, memory: 1000}}", [{"memory": 1000}]),
        ("{ray_actor_options: {num_cpus: 2, resources: {x: 1}}}", [{"CPU": 2, "x": 1}]),
        ("{ray_actor_options: {accelerator_type: L4}}", [{"accelerator_type:L4": 0.001}]),
        ("{placement_group_bundles: [{CPU: 1}, {CPU: 2}]}", [{"CPU": 1}, {"CPU": 2}]),
        ("{placement_group_bundles: [{CPU: 1}, {CPU: 2}], placement_group_strategy: STRICT_PACK}", [{"CPU": 3}]),
    ],
)
def test_a_replica_needs_the_same_whether_its_options_are_text_or_typed(deployment, needs):
    (written,) = yamlfile.parse(deployment, "deployment")
    assert replica_needs(written) == replica_needs(YAML(typ="safe").load(deployment)) == needs


def test_each_bundle_of_each_replica_may_get_a_worker():
    reported = {"autoscaling_config": {"min_replicas": 2, "initial_replicas": None, "max_replicas": 5}}
    demand = demand_of(reported | {"placement_group_bundles": [{"CPU": 2}] * 3}, "fraud")
    assert (demand.first, groups(serving(demand))) == (2, [(TWO_CPUS, 1, 15)])


def test_sized_files_pass_check():
    options = "ray_actor_options: {num_cpus: 3, num_gpus: 2, memory: 9000000000, resources: {x: 2, TPU: 1}}"
    written = configured(f"{{import_path: a:app, deployments: [{{name: A, {options}}}, {{name: B}}]}}")
    for image in (REPORTED, written):
        for name, text in deploy.files(image).items():
            assert check_text(text, name, Catalogue(None), None) == (1, [])
