"""`check` compares a Serve config with its Ray's version, its Pods and its image."""

import json
from dataclasses import replace

import pytest

from buildkit.kuberay import deploy
from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from buildkit.registry.reference import Reference
from tests.support import images
from tests.support.ray_manifests import APP, job

IMAGE = "r.example/ray:2.58.2"
SMALL = {"resources": {"limits": {"cpu": "2", "memory": "4Gi"}}}


def group(image=IMAGE, container=SMALL, sidecars=(), **settings):
    return {"template": {"spec": {"containers": [{"name": "ray", "image": image, **container}, *sidecars]}}, **settings}


def limits(**more):
    return group(container={"resources": {"limits": {"cpu": "2", "memory": "4Gi", **more}}})


def service(deployment=None, *, head=None, worker=None, application=None, **top):
    deployments = [{"name": "D", **(deployment or {})}]
    config = {"applications": [{"import_path": "main.app", "deployments": deployments, **(application or {})}], **top}
    workers = [{"groupName": "w", **worker}] if worker else []
    cluster = {"headGroupSpec": head or group(), "workerGroupSpecs": workers}
    return json.dumps(
        {"kind": "RayService", "spec": {"serveConfigV2": json.dumps(config), "rayClusterConfig": cluster}}
    )


def found(text, check, catalogue=None):
    results = check_text(text, "f", catalogue or Catalogue(None), None)[1]
    return [f"{each.status}: {each.detail} {each.remedy}" for each in results if each.check == check]


def asks(**options):
    return {"ray_actor_options": options}


TWO_BUNDLES = {"placement_group_bundles": [{"CPU": 2}, {"CPU": 1}]}


@pytest.mark.parametrize(
    ("deployment", "worker", "fits"),
    [
        (asks(num_cpus=2), None, True),
        (asks(num_cpus=2.5), group(), False),
        (asks(num_cpus=3), limits(cpu="2500m"), True),
        (asks(num_cpus=3), group(rayStartParams={"num-cpus": "4"}), True),
        (asks(num_cpus=3), limits(cpu="8") | {"rayStartParams": {"num-cpus": "0"}}, False),
        (asks(num_cpus=3), group(rayStartParams={"num-cpus": "$CPUS"}), True),
        (asks(num_cpus=3), group(resources={"CPU": "4"}), True),
        (asks(num_cpus=3), group(container={}), True),
        (asks(num_cpus=3), group(container={"resources": {"requests": {"cpu": "1"}}}), False),
        (asks(num_cpus=3), limits(cpu="4") | {"replicas": 0, "maxReplicas": 2}, True),
        (asks(num_cpus=3), limits(cpu="4") | {"maxReplicas": 0}, False),
        (asks(num_gpus=0.25), group(), False),
        (asks(num_gpus=1), limits(**{"nvidia.com/gpu": 1}), True),
        (asks(num_gpus=1), limits(**{"nvidia.com/mig-1g.5gb": 1}), True),
        (asks(num_gpus=2), limits(**{"amd.com/gpu": 1}), False),
        (asks(num_cpus=2, num_gpus=1), limits(cpu="1", **{"nvidia.com/gpu": 1}), False),
        (asks(num_gpus=1), group(container={"resources": {"claims": [{"name": "gpu"}]}}), True),
        (asks(memory=5e9), group(), False),
        (asks(memory=4e9), group(), True),
        (asks(resources={"widget": 1}), group(), False),
        (asks(resources={"widget": 1}), group(rayStartParams={"resources": """'{"widget": 1}'"""}), True),
        (asks(resources={"widget": 2}), group(resources={"widget": "1"}), False),
        (asks(resources={"TPU": 4}), limits(**{"google.com/tpu": 4}), True),
        (asks(accelerator_type="L4"), limits(**{"nvidia.com/gpu": 1}), True),
        (asks(accelerator_type="L4"), group(), False),
        (TWO_BUNDLES, None, True),
        (TWO_BUNDLES | {"placement_group_strategy": "STRICT_PACK"}, None, False),
    ],
)
def test_a_replica_must_fit_one_pod(deployment, worker, fits):
    said = found(service(deployment, worker=worker), "replica-fit")
    assert [each.startswith("failed") for each in said] == ([] if fits else [True])


@pytest.mark.parametrize(
    "deployment",
    [
        asks(num_cpus=2.5, num_gpus=1.5, memory=2e10),
        asks(resources={"widget": 2, "it's": 1, "TPU": 4}),
        asks(num_gpus=1, accelerator_type="L4"),
        TWO_BUNDLES | {"placement_group_strategy": "STRICT_PACK"},
    ],
)
def test_our_own_files_pass(deployment):
    config = json.loads(service(deployment, http_options={"port": 9001}))["spec"]["serveConfigV2"]
    written = deploy.files(replace(APP, serve=None, serve_config=config))
    assert "rayservice-app-fraud.yaml" in written
    for name, text in written.items():
        assert check_text(text, name, Catalogue(None), None) == (1, [])


def port(number, name="serve", **more):
    return {"ports": [{"name": name, "containerPort": number}], **more}


@pytest.mark.parametrize(
    ("listens", "head", "worker", "said"),
    [
        (None, port(8000), {}, None),
        (9000, port(9000), port(9000), None),
        (None, port(9000), {}, "the head at 9000"),
        (9000, {}, port(9000), "the head at 8000"),
        (9000, port(9000), {}, "the worker group w at 8000"),
        (9000, port(9000), {"readinessProbe": {"tcpSocket": {"port": 9000}}}, None),
        (None, port(6379, "gcs"), {}, "no Service"),
        ("$PORT", port(9000), {}, None),
    ],
)
def test_kuberay_must_ask_the_port_that_serve_opens(listens, head, worker, said):
    text = service(head=group(container=head), worker=group(container=worker), http_options={"port": listens})
    assert [said in each for each in found(text, "serve-port")] == ([True] if said else [])


def test_a_sidecar_may_relay_the_port():
    head = group(container=port(9000), sidecars=[{"name": "proxy", "image": "r.example/proxy:1", **port(9000, "in")}])
    assert found(service(head=head), "serve-port") == []


@pytest.mark.parametrize(
    ("key", "ray", "said"),
    [
        ("max_concurrent_queries", "2.9.3", None),
        ("max_concurrent_queries", "2.32.0", None),
        ("max_concurrent_queries", "2.33.0", "Write max_ongoing_requests"),
        ("max_concurrent_queries", "latest", "skipped: only Ray 2.32 or older"),
        ("max_ongoing_requests", "2.9.3", "Write max_concurrent_queries"),
        ("max_ongoing_requests", "2.10.0", None),
        ("maxOngoingRequests", "2.9.3", "Remove it"),
        ("route_prefix", "2.38.0", None),
        ("route_prefix", "2.39.0", "Move it to an application"),
        ("max_surge_percent", "2.58.2", "Ray 2.60 or newer"),
        ("something_new", "2.58.2", "warned"),
        ("something_new", "2.70.0", "skipped"),
    ],
)
def test_keys_go_by_the_version(key, ray, said):
    text = service({key: 1}, head=group(f"r.example/ray:{ray}"))
    assert [said in each for each in found(text, "serve-config-key")] == ([True] if said else [])


@pytest.mark.parametrize(
    ("head", "worker", "is_one"),
    [
        ("r.example/shop", "r.example/shop:latest", True),
        ("team/shop:1", "docker.io/team/shop:1", True),
        (f"r.example/shop:1@sha256:{'a' * 64}", f"r.example/shop@sha256:{'a' * 64}", True),
        ("r.example/shop", "r.example/shop:1", False),
    ],
)
def test_two_spellings_are_one_image(head, worker, is_one):
    assert (found(service(head=group(head), worker=group(worker)), "ray-mismatch") == []) == is_one


def catalogue_with(store, files):
    catalogue = Catalogue(None)
    image = images.make(store, "amd64", images.ray_layer("amd64") | dict.fromkeys(files, ""), Env=["PATH=/usr/bin"])
    catalogue.add(Reference.parse(IMAGE), store, {"amd64": image})
    return catalogue


GIT = "tool @ git+https://git.example/tool.git"


@pytest.mark.parametrize(
    ("runtime_env", "said", "file"),
    [
        ({"working_dir": "s3://b/c.zip", "pip": ["boto3"]}, "pip: [boto3]", f"{images.SITE}/boto3/__init__.py"),
        ({"py_modules": ["gs://b/c.zip"]}, "google-cloud-storage", f"{images.SITE}/google/cloud/storage/__init__.py"),
        ({"pip": [GIT]}, "apt: [git]", "usr/bin/git"),
        ({"uv": {"packages": ["git+ssh://git.example/tool.git"]}}, "apt: [git]", "usr/bin/git"),
    ],
)
def test_the_image_must_be_able_to_fetch_a_runtime_env(store, runtime_env, said, file):
    lacking, having = catalogue_with(store, []), catalogue_with(store, [file])
    of_job = job("exit 0", json.dumps(runtime_env)).replace("IMAGE", IMAGE)
    for text in (service(application={"runtime_env": runtime_env}), service(asks(runtime_env=runtime_env)), of_job):
        assert [said in each for each in found(text, "runtime-env", lacking)] == [True]
        assert found(text, "runtime-env", having) == []
    on_other_workers = service(asks(runtime_env=runtime_env), worker=group("r.example/other:1"))
    assert found(on_other_workers, "runtime-env", lacking) == []
