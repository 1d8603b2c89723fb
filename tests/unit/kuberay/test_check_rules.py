"""`check` against KubeRay's own rules: each rule, with a file that it refuses and the nearest one that it takes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.kuberay.check import check_text
from buildkit.kuberay.check.images import Catalogue
from tests.support.tools import cli, cli_json

OLD, NEW = "registry.example/ray:2.58.2", "registry.example/ray:2.61.0"
TOKEN = {"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": {"name": "ray", "key": "token"}}}
TOKEN_MODE, NO_AUTH = ({"name": "RAY_AUTH_MODE", "value": mode} for mode in ("token", "disabled"))
V2_VARIABLE = {"name": "RAY_enable_autoscaler_v2", "value": "1"}
REDIS = {"name": "RAY_REDIS_ADDRESS", "value": "redis:6379"}
SCALING = {"enableInTreeAutoscaling": True}
V2 = SCALING | {"autoscalerOptions": {"version": "v2"}}
AUTH = {"authOptions": {"mode": "token"}, "rayVersion": "2.61.0"}
K8S_AUTH = {"rayVersion": "2.58.2", "authOptions": {"mode": "token", "enableK8sTokenAuth": True}}
SELECTS = {"clusterSelector": {"ray.io/cluster": "running"}, "rayClusterSpec": None}
SHUTS_DOWN = {"shutdownAfterJobFinishes": True}


def group(image=OLD, *, env=(), pod=None, memory=None, **settings):
    container = {"name": "main", "image": image, "env": list(env), "resources": {"limits": {"memory": memory}}}
    return {"template": {"spec": {"containers": [container], **(pod or {})}}, **settings}


def worker(image=OLD, **settings):
    return group(image, **{"groupName": "small", **settings})


def spec(head=None, *workers, **settings):
    return {"headGroupSpec": head or group(), "workerGroupSpecs": list(workers), **settings}


def resource(kind, body, name="demo", annotations=None):
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "spec": body}


def cluster(*groups, name="demo", annotations=None, **settings):
    return resource("RayCluster", spec(*groups, **settings), name, annotations)


def job(own=None, name="demo", **settings):
    return resource("RayJob", {"entrypoint": "true", "rayClusterSpec": own or spec(), **settings}, name)


def cron_job(own=None, **settings):
    return resource("RayCronJob", {"schedule": "0 3 * * *", "jobTemplate": job(own)["spec"], **settings})


def service(own=None, **settings):
    return resource("RayService", {"rayClusterConfig": own or spec(), **settings})


def values(tag="2.58.2", **settings):
    return {"image": {"repository": "registry.example/ray", "tag": tag}, **settings}


def on(label, value, image=OLD):
    return cluster(None, worker(image, pod={"nodeSelector": {label: value}}))


def results(document):
    return check_text(json.dumps(document, indent=1), "file", Catalogue(None), None)[1]


def found(document):
    return sorted({(result.check, result.status) for result in results(document)})


REFUSED = [
    ("name", cluster(name="ray-2.61"), cluster(name="ray-2-61")),
    ("name", cluster(name="a" * 54), cluster(name="a" * 53)),
    ("name", job(name="a" * 48), job(name="a" * 47)),
    ("group-name", cluster(None, worker(), worker()), cluster(None, worker(), worker(groupName="big"))),
    ("group-name", cluster(None, group()), cluster(None, worker())),
    ("replica-limits", cluster(None, worker(minReplicas=3, maxReplicas=2)), cluster(None, worker(minReplicas=3))),
    ("replica-limits", cluster(None, worker(minReplicas=-1)), cluster(None, worker(minReplicas=0, maxReplicas=0))),
    ("replica-limits", values(worker={"minReplicas": 6}), values(worker={"minReplicas": 6, "maxReplicas": 0})),
    (
        "start-params",
        cluster(group(rayStartParams={"num-cpus": "0"}, resources={"CPU": "1"})),
        cluster(group(rayStartParams={"port": "6379"}, resources={"CPU": "1"})),
    ),
    ("start-params", values(worker={"rayStartParams": {"labels": "a=b"}}), values(worker={"labels": {"a": "b"}})),
    ("autoscaler-options", cluster(group(env=[V2_VARIABLE])), cluster(group(env=[V2_VARIABLE]), **SCALING)),
    ("autoscaler-options", cluster(group(env=[V2_VARIABLE]), **V2), cluster(**V2)),
    (
        "autoscaler-options",
        cluster(group(pod={"restartPolicy": "Always"}), **V2),
        cluster(group(pod={"restartPolicy": "Always"}), **SCALING),
    ),
    ("autoscaler-options", cluster(None, worker(suspend=True), **SCALING), cluster(None, worker(suspend=True))),
    (
        "autoscaler-options",
        cluster(None, worker(idleTimeoutSeconds=5), **SCALING),
        cluster(None, worker(idleTimeoutSeconds=5), **V2),
    ),
    ("autoscaler-options", cluster(None, worker(idleTimeoutSeconds=-1), **V2), cluster(None, worker(), **V2)),
    (
        "autoscaler-options",
        cluster(None, worker(priority=1), **V2),
        cluster(None, worker(priority=1), rayVersion="2.58.2", **V2),
    ),
    (
        "fault-tolerance",
        cluster(group(env=[REDIS])),
        cluster(group(env=[REDIS]), annotations={"ray.io/ft-enabled": "true"}),
    ),
    (
        "fault-tolerance",
        values(gcsFaultTolerance={"enabled": True}, head={"rayStartParams": {"redis-password": "x"}}),
        values(gcsFaultTolerance={"enabled": True}),
    ),
    ("auth-options", cluster(group(NEW), authOptions={"mode": "token"}), cluster(group(NEW), **AUTH)),
    (
        "auth-options",
        cluster(group("ray:2.51.0"), **AUTH | {"rayVersion": "2.51.0"}),
        cluster(group("ray:2.52.0"), **AUTH | {"rayVersion": "2.52.0"}),
    ),
    ("auth-options", cluster(authOptions={"mode": "none"}), cluster(authOptions={"mode": "disabled"})),
    ("auth-options", job(spec(**K8S_AUTH)), cluster(**K8S_AUTH)),
    (
        "token-required",
        cluster(group(NEW), authOptions={"mode": "disabled"}),
        cluster(group(NEW, env=[NO_AUTH]), authOptions={"mode": "disabled"}),
    ),
    (
        "token-without-mode",
        cluster(group("registry.example/ray:2.60.1", env=[TOKEN])),
        cluster(group("registry.example/ray:2.60.1", env=[TOKEN, TOKEN_MODE])),
    ),
    ("token-required", cluster(group(NEW, env=[TOKEN]), worker(NEW)), cluster(group(NEW), worker(NEW), **AUTH)),
    (
        "token-required",
        cluster(group(env=[TOKEN_MODE])),
        cluster(group(env=[TOKEN_MODE, {"name": "RAY_ENABLE_K8S_TOKEN_AUTH", "value": "true"}])),
    ),
    ("token-required", cluster(group("shop/ranker:1.4.0"), rayVersion="2.61.0"), cluster(group("ranker:1"), **AUTH)),
    (
        "token-autoscaler",
        cluster(group(NEW, env=[TOKEN]), **SCALING),
        cluster(group(NEW, env=[TOKEN]), autoscalerOptions={"env": [TOKEN]}, **SCALING),
    ),
    (
        "token-autoscaler",
        values("2.61.0", common={"containerEnv": [TOKEN]}, head=SCALING),
        values("2.61.0", common={"containerEnv": [TOKEN]}),
    ),
    ("token-operator", service(spec(group(NEW, env=[TOKEN]))), service(spec(group(NEW), **AUTH))),
    ("job-spec", job(rayClusterSpec=None), job(**SELECTS)),
    ("job-spec", job(clusterSelector={"name": "running"}), job(**SELECTS)),
    ("job-spec", job(ttlSecondsAfterFinished=60), job(ttlSecondsAfterFinished=60, **SHUTS_DOWN)),
    ("job-spec", job(suspend=True), job(suspend=True, **SHUTS_DOWN)),
    ("job-spec", job(backoffLimit=1, **SELECTS), job(backoffLimit=1)),
    ("job-spec", job(submissionMode="SidecarMode", **SELECTS), job(submissionMode="SidecarMode")),
    ("job-spec", job(activeDeadlineSeconds=0), job(activeDeadlineSeconds=1)),
    ("job-spec", job(runtimeEnvYAML="pip: [requests"), job(runtimeEnvYAML="pip: [requests]")),
    ("schedule", cron_job(schedule="0 3 * * 7"), cron_job(schedule="*/90 3 * jan MON-FRI")),
    ("schedule", cron_job(schedule="TZ=UTC 0 3 * * *"), cron_job(schedule="@daily")),
    ("ray-mismatch", cron_job(spec(None, worker("ray:2.52.0"))), cron_job(spec(None, worker()))),
    ("service-spec", service(rayClusterConfig=None), service()),
    ("service-spec", service(spec(group(headService={"metadata": {"name": "mine"}}))), service()),
    ("service-spec", service(upgradeStrategy={"type": "Recreate"}), service(upgradeStrategy={"type": "None"})),
    ("service-spec", service(serveConfigV2="app.py"), service(serveConfigV2="applications: []")),
    ("node-selector", on("kubernetes.io/arch", "aarch64"), on("kubernetes.io/arch", "s390x")),
    ("node-selector", on("kubernetes.io/arch", "x86_64"), on("kubernetes.io/arch", "amd64")),
    (
        "node-selector",
        cluster(group(pod={"nodeSelector": {"kubernetes.io/arch": "amd64", "cloud.google.com/machine-family": "t2a"}})),
        cluster(group(pod={"nodeSelector": {"kubernetes.io/arch": "amd64", "cloud.google.com/machine-family": "t2d"}})),
    ),
    (
        "container-order",
        cluster(group(pod={"containers": [{"name": "logs", "image": "ship:1"}, {"name": "ray", "image": OLD}]})),
        cluster(group(pod={"containers": [{"name": "ray", "image": OLD}, {"name": "logs", "image": "ship:1"}]})),
    ),
    (
        "image-absent",
        values(worker={"image": {"tag": "2.58.2"}}),
        values(worker={"image": {"repository": "ray", "tag": "2.58.2"}}),
    ),
]


@pytest.mark.parametrize(("check", "refused", "taken"), REFUSED, ids=[row[0] for row in REFUSED])
def test_what_kuberay_refuses_fails(check, refused, taken):
    assert [name for name, status in found(refused) if status != "skipped"] == [check]
    assert (check, "failed") in found(refused)
    assert all(result.remedy for result in results(refused) if result.status == "failed")
    assert found(taken) == []


@pytest.mark.parametrize(
    ("check", "doubtful", "sound"),
    [
        ("head-memory", cluster(group("ray:2.52.0", memory="2G")), cluster(group("ray:2.52.0", memory="2.5Gi"))),
        ("head-memory", cluster(group(memory="2048Mi")), cluster(group("ray:2.46.0", memory="2G"))),
        ("replicas", values(worker={"replicas": 8}), values(worker={"replicas": 8, "maxReplicas": 8})),
        ("replicas", values(head=SCALING, worker={"minReplicas": 0}), values(head=SCALING)),
        ("values-ignored", values(rayVersion="2.58.2"), values(head={"rayVersion": "2.58.2"})),
        (
            "values-ignored",
            values(additionalWorkerGroups={"smallGroup": {"image": {"tag": "not read"}}}),
            values(additionalWorkerGroups={"smallGroup": {"disabled": False}}),
        ),
    ],
)
def test_warnings(check, doubtful, sound):
    assert (found(doubtful), found(sound)) == ([(check, "warned")], [])


def test_the_remedy_for_helm_names_keys_that_the_chart_reads():
    said = {result.check: result for result in results(values("2.61.0", head=AUTH))}
    assert said["token-required"].status == "failed"
    assert "common.containerEnv" in said["token-required"].remedy
    assert "head.authOptions" in said["values-ignored"].detail


@pytest.mark.parametrize(
    "settings",
    [
        {"head": {"authOptions": {"mode": "token"}}},
        {"image": {"registry": "registry.example", "repository": "ray", "tag": "2.58.2"}},
        {"image": {"repository": "registry.example/ray", "tag": "2.58.2", "digest": "sha256:" + "0" * 64}},
    ],
)
def test_an_ignored_value_fails_if_the_head_is_open_or_another_image_runs(settings):
    assert found(values(worker={"replicas": 1}, **settings)) == [("values-ignored", "failed")]


def test_values_with_no_tag_are_read():
    document = {"head": SCALING, "worker": {"replicas": 4, "minReplicas": 0}}
    assert found(document) == [("image-absent", "skipped"), ("replicas", "warned")]


@pytest.mark.parametrize("image", ["shop/ranker:1.4.0", "shop/ranker:2.61.0", "shop/ray:1.4.0"])
def test_an_applications_tag_is_not_a_ray_version(image):
    assert found(cluster(group(image), worker(image), rayVersion="2.58.2")) == []
    (result,) = results(cluster(group(image), worker(image)))
    assert (result.check, result.status, result.reason) == ("ray-version", "skipped", "cannot tell")
    assert found(cluster(group(), worker(image))) == [("ray-mismatch", "skipped")]


@pytest.mark.parametrize(
    ("label", "arm64", "amd64"),
    [
        ("node.kubernetes.io/instance-type", "m7g.2xlarge", "m7i-flex.large"),
        ("node.kubernetes.io/instance-type", "g5g.xlarge", "g4dn.xlarge"),
        ("node.kubernetes.io/instance-type", "a1.metal", "c5a.large"),
        ("node.kubernetes.io/instance-type", "c4a-standard-4", "c4-highmem-8"),
        ("node.kubernetes.io/instance-type", "Standard_D4ps_v5", "Standard_NP10s"),
        ("karpenter.k8s.aws/instance-family", "c7gn", "g6e"),
        ("cloud.google.com/machine-family", "t2a", "n2d"),
    ],
)
def test_an_instance_type_tells_the_architecture(label, arm64, amd64):
    image = f"{OLD}-aarch64"
    assert found(on(label, arm64, image)) == found(on(label, "our-own-kind", image)) == []
    assert found(on(label, arm64)) == [("image-architecture", "skipped")]  # offline, it may lack arm64
    assert found(on(label, amd64, image)) == [("image-architecture", "failed")]


@pytest.mark.parametrize(
    ("line", "advice"), [("name: {{.Name}}", "helm template"), ("{{- if .x }}", "helm"), ("a: [${B}]", "envsubst")]
)
def test_a_template_is_named_as_one(line, advice):
    said = cli("check", "--offline", "-", input=f"kind: RayCluster\nmetadata:\n  {line}\n  b: c\n", status=2).stderr
    assert "<stdin>:3: this is a template" in said
    assert advice in said


def test_a_variable_is_named_as_one():
    said = results(cluster(group("${RAY_IMAGE}"), name="$NAME", **AUTH | {"rayVersion": "${RAY}"}))
    statuses = {result.check: result.status for result in said}
    assert statuses == {"image-absent": "failed", "name": "skipped", "auth-options": "skipped"}
    assert all("envsubst" in result.remedy for result in said)


@pytest.mark.parametrize(
    "document",
    [
        resource("RayPipeline", spec()),
        {"kind": "HelmRelease", "spec": {"chart": {"spec": {"chart": "ray-cluster"}}, "valuesFrom": [{"name": "v"}]}},
    ],
)
def test_what_was_not_read_is_said(document):
    (result,) = cli_json("check", "--offline", "-", input=json.dumps(document))["results"]
    assert (result["check"], result["reason"]) == ("not-read", "cannot tell")


def test_a_ray_resource_with_no_spec_fails():
    (result,) = cli_json("check", "--offline", "-", input=json.dumps(resource("RayCluster", {})), status=1)["results"]
    assert (result["check"], result["status"]) == ("not-read", "failed")


def test_a_resource_inside_a_wrapper_is_read():
    pointer = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "demo"}
    wrapper = {"kind": "AppWrapper", "spec": {"target": pointer, "components": [{"template": cluster(group(NEW))}]}}
    assert found(wrapper) == [("token-required", "failed")]


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


@pytest.mark.extended
@given(st.data())
def test_a_value_of_the_wrong_type_is_no_crash(data):
    for _, document, _ in REFUSED:
        copy = json.loads(json.dumps(document))
        owner, key = data.draw(st.sampled_from(list(places(copy))))
        owner[key] = data.draw(st.sampled_from([None, "", "x", -1, [], [None], [[]], {}, {"a": {}}]))
        assert all(result.detail for result in results(copy))
