"""`e2e --context`, with a node of our own as the user's cluster."""

import signal
import time

import pytest

from buildkit.checks.audit import lookup
from buildkit.runtime.kubernetes.operator import Charts
from buildkit.util import tasks
from tests.support.builds import need_sandbox
from tests.support.kubernetes import CONTEXT, EXAMPLE, OPERATOR, TOKEN, manifest, outcomes, own_cluster
from tests.support.tools import COMMAND, cli, cli_json, failed, interruptible


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch, engine):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def cluster(released, native, tmp_path_factory):
    need_sandbox()  # for a route from here to the node
    (source,) = lookup.in_store(released.project, f"{OPERATOR}-{native}")
    with own_cluster(released.project, tmp_path_factory.mktemp("cluster"), source, Charts.find(EXAMPLE)) as running:
        yield running


@pytest.fixture(scope="module")
def image(cluster, released):
    return cluster.offer(f"{released.project.matrix.registry}/ray:2.61.0")


def test_a_file_stays_in_its_namespace_and_nothing_is_left(cluster, image, tmp_path):
    before = cluster.contents()
    results = cli_json("e2e", "--context", CONTEXT, "--manifest", manifest(tmp_path, image, TOKEN))["results"]
    assert outcomes(results) == {"apply": "passed", "cluster-ready": "passed"}
    assert cluster.contents() == before


def test_a_cluster_with_no_token_is_rejected(cluster, image, tmp_path):
    path = manifest(tmp_path, image, "[]")
    said = failed(cli_json("e2e", "--context", CONTEXT, "--manifest", path, status=1)["results"])["cluster-ready"]
    assert "In the Pod mine-head, ray ended with status 1" in said
    assert "token" in said.partition("Log:")[2]
    (kept,) = tmp_path.glob(".ray-buildkit/logs/e2e-*/mine-head.log")
    assert "token" in kept.read_text()


def test_an_image_that_lacks_wget_is_rejected(cluster, released, native):
    name = released.variant(native, {"usr/bin/.wh.wget": ""})
    cluster.offer(name)
    results = cli_json("e2e", "--context", CONTEXT, "--image", name, status=1)["results"]
    assert "wget: command not found" in failed(results)["cluster-ready"]
    assert set(outcomes(results[1:]).values()) == {"could not run"}


def test_what_would_leave_the_namespace_is_refused(cluster, image, tmp_path):
    before = cluster.contents()
    role = "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: wide}}\n"
    said = cli("e2e", "--context", CONTEXT, "--manifest", manifest(tmp_path, image, TOKEN, role), status=2).stderr
    assert "ClusterRole wide" in said
    assert cluster.contents() == before


def test_an_unknown_context_is_bad_input(cluster, image):
    assert "no context other" in cli("e2e", "--context", "other", "--image", image, status=2).stderr


def test_ctrl_c_removes_the_namespace(cluster, image, tmp_path):
    before = cluster.namespaces()
    command = [*COMMAND, "e2e", "--context", CONTEXT, "--manifest", manifest(tmp_path, image, TOKEN)]
    with interruptible(command) as process:
        heads = ("get", "pods", "--all-namespaces", "--selector=ray.io/cluster=mine", "--output=name")
        assert tasks.poll(lambda: cluster.node.kubectl("default").require(*heads), 60)
        process.send_signal(signal.SIGINT)
        sent = time.monotonic()
        assert process.wait(30) == 130
    assert time.monotonic() - sent < 3
    assert {name: phase for name, phase in cluster.namespaces().items() if phase == "Active"} == before
