"""What `e2e` makes of a team's own manifests before it applies them, and what it says while it waits."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from buildkit.checks.e2e import answers, image_checks, own_manifests
from buildkit.checks.e2e.image_checks import Deployment
from buildkit.checks.e2e.manifests import ManifestBundle
from buildkit.matrix.model import Job, Request
from buildkit.registry.reference import Reference
from buildkit.results import Rejected
from buildkit.runtime.kubernetes import diagnosis, other_arch, scheduling
from buildkit.runtime.kubernetes.stand_ins import StandIns
from buildkit.runtime.kubernetes.view import View
from tests.support import servers
from tests.support.own_manifests import JOB, SERVICE, with_deploy
from tests.support.places import ThisMachine
from tests.support.ray_manifests import APP
from tests.support.tools import ROOT, plan_of, program

BUILT = Reference.parse("r.example/ray:2.61.0@sha256:" + "a" * 64)


def test_files_are_applied_together_unless_they_define_the_same_object(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "job.yaml": JOB,
        "prod.yaml": SERVICE,
        "staging.yaml": SERVICE.replace("IMAGE", "IMAGE:old"),
        "shared.yaml": "kind: ConfigMap\nmetadata: {name: a}\n---\nkind: Namespace\nmetadata: {name: b}",
        "values.yaml": "image: {repository: IMAGE, tag: old}",
    }
    (image,) = plan_of("registry: r.example\nray: {versions: 2.61.0, python: 3.12}").images
    sets = own_manifests.read(with_deploy(image, tmp_path, files), BUILT)
    assert {each.name: [item["kind"] for item in each.objects] for each in sets} == {
        "job.yaml, prod.yaml": ["RayJob", "RayService", "ConfigMap"],
        "staging.yaml": ["RayService", "ConfigMap"],
        "values.yaml": ["ConfigMap"],
    }
    assert [each.images for each in sets] == [[str(BUILT)]] * 3


def test_the_example_renders_and_carries_its_serve_config():
    program("kustomize")
    manifest = ManifestBundle.read(ROOT / "examples/embedder/deploy")
    (service,) = (item for item in manifest.objects if item["kind"] == "RayService")
    assert service["spec"]["serveConfigV2"] == (ROOT / "examples/embedder/serve.yaml").read_text()
    assert (manifest.images, manifest.has_findings) == (["localhost:5000/embedder"], False)


def test_stand_ins_take_their_values_from_test_env():
    def variable(name, secret, key, **more):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key, **more}}}

    env = [variable("API_KEY", "a", "key"), variable("OTHER", "a", "other"), variable("X", "a", "x", optional=True)]
    container = {
        "env": [*env, variable("HELD", "held", "k")],
        "envFrom": [{"secretRef": {"name": "b"}, "prefix": "API_"}],
    }
    volume = {"secret": {"secretName": "c", "items": [{"key": "API_KEY", "path": "p"}]}}
    pod = {"serviceAccountName": "shop", "containers": [container], "volumes": [volume]}
    made = StandIns.of([pod], [{"kind": "Secret", "metadata": {"name": "held"}}], {"API_KEY": "s3cret"}, {})
    assert made.secrets["a"].pop("other")
    assert made.secrets == {"a": {"key": "s3cret"}, "b": {"KEY": "s3cret"}, "c": {"API_KEY": "s3cret"}}
    assert (made.accounts, made.invented) == (["shop"], ["OTHER"])
    assert "s3cret" not in " ".join(made.notes)


def affinity(*rules):
    terms = {"nodeSelectorTerms": [{"matchExpressions": list(rules)}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


@pytest.mark.parametrize(
    ("pods", "labels", "is_accepted"),
    [
        ([{}, {"nodeSelector": {"pool": "a", "arch": "amd64"}}], {"pool": "a"}, True),
        (
            [{"nodeSelector": {"p": "b"}}, affinity({"key": "p", "operator": "In", "values": ["a", "b"]})],
            {"p": "b"},
            True,
        ),
        ([affinity({"key": "gpu", "operator": "Exists"})], {"gpu": "true"}, True),
        ([{"nodeSelector": {"pool": "a"}}, {"nodeSelector": {"pool": "b"}}], {"pool": "a"}, False),
        ([{"nodeSelector": {"arch": "arm64"}}], {}, False),
    ],
)
def test_the_node_is_labelled_for_the_selectors(pods, labels, is_accepted):
    assert scheduling.labels_for(pods, {"arch": "amd64"}) == (labels, is_accepted)


@pytest.mark.parametrize(
    ("spec", "ready", "counts"),
    [
        ({"taints": [{"key": "kubernetes.io/arch", "effect": "NoSchedule"}]}, "True", True),
        ({"taints": [{"key": "gpu", "effect": "PreferNoSchedule"}]}, "True", True),
        ({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, "True", False),
        ({"unschedulable": True}, "True", False),
        ({}, "Unknown", False),
    ],
)
def test_only_nodes_that_a_worker_can_use_count(spec, ready, counts):
    def node(arch, spec, ready):
        metadata = {"name": arch, "labels": {"kubernetes.io/arch": arch}}
        return {"metadata": metadata, "spec": spec, "status": {"conditions": [{"type": "Ready", "status": ready}]}}

    kubectl = SimpleNamespace(get=lambda kind: [node("amd64", {}, "True"), node("arm64", spec, ready)])
    assert other_arch.other_architectures(kubectl, {"spec": {"nodeName": "amd64"}}) == ({"arm64"} if counts else set())


def test_the_progress_line_names_the_pod_and_the_reason():
    pod = {"metadata": {"name": "w", "uid": "1"}, "spec": {}}
    event = {"involvedObject": {"uid": "1"}, "message": "untolerated taint"}
    assert (
        diagnosis.awaited(View({"kind": "RayCluster"}, [], [pod], [event]))
        == "a node for the Pod w (untolerated taint)"
    )


@pytest.mark.parametrize(("second", "status"), [((404, "no page"), "passed"), ((500, "broken"), "failed")])
@pytest.mark.parametrize("first", [(200, "a vector"), (404, "a vector"), (200, "nothing")])
def test_every_application_is_called_and_a_wrong_answer_fails(tmp_path, first, second, status):
    config = (
        "applications: [{name: a, import_path: a.a, route_prefix: /a}, {name: b, import_path: b.b, route_prefix: /b}]"
    )
    sent = {("/a/x", '"hi"'): first, ("/b", None): second}

    def answer(request):
        status, text = sent.pop((request.path, request.body.decode() or None))
        request.answer(status, text.encode())

    with servers.Server(answer) as server:
        host, _, port = server.host.partition(":")
        service = json.dumps({"spec": {"ports": [{"port": int(port)}]}})
        kubectl = SimpleNamespace(call=lambda *words: SimpleNamespace(code=0), require=lambda *words: service)
        workload = SimpleNamespace(
            kind="RayService", name="s", kubectl=kubectl, say=str, in_head=lambda: ThisMachine(tmp_path)
        )
        resource = {"spec": {"serveConfigV2": config, "serveService": {"metadata": {"name": host}}}}
        verdict = answers.judge(workload, resource, [Request(path="/a/x", body='"hi"', contains="vector")])
    assert (verdict.status, sent) == (status if first == (200, "a vector") else "failed", {})


def test_helm_values_get_stand_ins_and_labels_too():
    values = """
    image: {repository: r.example/ray, tag: "2.58.2"}
    common: {containerEnv: [{name: KEY, valueFrom: {secretKeyRef: {name: keys, key: k}}}]}
    worker: {nodeSelector: {pool: a}, serviceAccountName: shop}
    """
    specs = ManifestBundle.parse(values, "values.yaml").specs
    made = StandIns.of(specs, [], {"KEY": "s3cret"}, {})
    assert (made.secrets, made.accounts) == ({"keys": {"k": "s3cret"}}, ["shop"])
    assert scheduling.labels_for(scheduling.pod_specs(specs), {}) == ({"pool": "a"}, True)


def test_a_handed_out_file_gets_test_env_from_a_secret():
    applied = []
    site = SimpleNamespace(kubectl=SimpleNamespace(apply=lambda *documents: applied.extend(documents)))
    deployment = Deployment(site, APP, {}, env={"KEY": "s3cret"})
    deployment.apply(deployment.file("rayservice"))
    secret, service = applied
    assert secret["stringData"] == {"KEY": "s3cret"}
    sources = [pod["containers"][0].pop("envFrom") for pod in scheduling.pod_specs(service)]
    assert sources == [[{"secretRef": secret["metadata"]}]] * 2
    assert service == YAML(typ="safe").load(deployment.file("rayservice"))


@pytest.mark.parametrize(
    ("check", "serve", "kinds"),
    [
        (image_checks.cluster_ready, None, ["NetworkPolicy", "RayCluster"]),
        (image_checks.ray_service, "a:b", ["NetworkPolicy", "RayService"]),
        (image_checks.ray_service, None, ["ConfigMap", "NetworkPolicy", "RayService"]),
        (image_checks.app_jobs, None, ["NetworkPolicy", "RayJob"]),
    ],
)
@pytest.mark.parametrize("env", [{}, {"KEY": "s3cret"}])
def test_no_cluster_of_an_older_ray_starts_without_its_network_policy(check, serve, kinds, env):
    applied = []

    def apply(*documents, dry_run=False):
        for each in () if dry_run else documents:
            applied.extend(YAML(typ="safe").load_all(each) if isinstance(each, str) else [each])

    def workload(*names):
        raise Rejected("no operator runs here")

    site = SimpleNamespace(kubectl=SimpleNamespace(apply=apply), knows=bool, workload=workload, node=None)
    image = replace(APP, ray_version="2.48.0", has_serve=True, serve=serve, serve_config=None, jobs={"a": "b"})
    application = SimpleNamespace(jobs={"a": Job(entrypoint="b", test="c")}, requests=())
    check.run(Deployment(site, image, {}, application, env), "t", "native")
    assert [each["kind"] for each in applied if each["kind"] != "Secret"] == kinds
