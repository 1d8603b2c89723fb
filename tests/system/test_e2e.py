"""`e2e` on a real node, under the example operator."""

import json
import secrets
import shutil

import pytest

from buildkit.registry.registry import Registries
from tests.support import images
from tests.support.builds import RAY
from tests.support.kubernetes import EXAMPLE, OPERATOR, TOKEN, manifest, outcomes
from tests.support.tools import cli_json, failed, run


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch, engine):
    monkeypatch.chdir(tmp_path)


def leftovers():
    listings = (("container", "ls", "--all"), ("volume", "ls"), ("network", "ls"))
    return [run("docker", *words, "--quiet", "--filter=name=ray-buildkit-").stdout for words in listings]


def test_a_built_image_runs_from_its_own_files(released, native):
    before = leftovers()
    done = run(released.command, "e2e", RAY, "--arch", native, "--json", cwd=released.project.root)
    results = json.loads(done.stdout)["results"]
    assert outcomes(results) == {
        **dict.fromkeys(("operator-ready", "cluster-ready", "task", "token-auth", "worker-replaced"), "passed"),
        **dict.fromkeys(
            ("cross-arch", "rayjob", "autoscaler", "rayservice", "app-jobs", "helm-values"), "does not apply"
        ),
    }
    assert {result["target"] for result in results} == {RAY}
    assert leftovers() == before


@pytest.mark.long
def test_an_emulated_worker_joins_the_native_head(released, foreign):
    results = cli_json("e2e", RAY, "-f", released.project.root / "matrix.yaml")["results"]
    (mixed,) = (result for result in results if result["check"] == "cross-arch")
    assert (mixed["status"], mixed["mode"]) == ("passed", "emulated")
    assert foreign in mixed["detail"]


@pytest.mark.long
def test_the_users_own_file_on_a_throwaway_node(released, tmp_path):
    registry = released.project.matrix.registry
    path = manifest(tmp_path, f"{registry}/ray:latest", TOKEN)
    chosen = ("--operator-image", f"{registry}/operator:v0.1.0", "--chart", EXAMPLE)
    results = cli_json("e2e", "--manifest", path, *chosen)["results"]
    assert outcomes(results) == dict.fromkeys(("operator-ready", "apply", "cluster-ready"), "passed")


@pytest.mark.long
def test_an_operator_that_crashes_is_the_only_result(released, native):
    broken = released.variant(native, {"manager": b"not a program"}, OPERATOR)
    matrix = released.project.root / "matrix.yaml"
    (result,) = cli_json("e2e", RAY, "-f", matrix, "--operator-image", broken, status=1)["results"]
    assert result["check"] == "operator-ready"
    assert "exec format error" in result["detail"]


@pytest.mark.parametrize("operator", ["crashing", pytest.param("sound", marks=pytest.mark.long)])
def test_release_lets_the_tags_wait_for_it(released, native, prefix, tmp_path, operator):
    matrix = shutil.copytree(released.project.root, tmp_path / "copy") / "matrix.yaml"
    broken = ["--operator-image", released.variant(native, {"manager": b"not a program"}, OPERATOR)]
    options, status = (broken, 1) if operator == "crashing" else ([], 0)
    (image,) = cli_json("release", "--e2e", RAY, "-f", matrix, "--registry", prefix, *options, status=status)["images"]
    assert outcomes(image["e2e"])["operator-ready"] == ("failed" if status else "passed")
    assert len(Registries().repository(f"{prefix}/ray").tags()) == (0 if status else 16)


def results_of(released, *halves):
    registry = released.project.matrix.registry
    image = images.push(released.project.store, f"{registry}/ray:{secrets.token_hex(4)}", *halves)
    chosen = ("--operator-image", f"{registry}/operator:v0.1.0", "--chart", EXAMPLE)
    return cli_json("e2e", "--image", image, *chosen, status=1)["results"]


def with_layer(released, arch, members):
    return images.make(released.project.store, arch, members, parent=released.half(arch))


@pytest.mark.long
def test_a_cluster_that_is_ready_but_runs_no_task_is_rejected(released, native):
    breaks_drivers = "import sys; sys.argv[1:] == ['cluster.task'] and sys.modules.update(ray=None)\n"
    results = results_of(released, with_layer(released, native, {f"{images.SITE}/broken.pth": breaks_drivers}))
    assert (outcomes(results)["cluster-ready"], list(failed(results))) == ("passed", ["task"])


@pytest.mark.long
def test_a_worker_that_cannot_join_or_come_back_is_rejected(released, native, foreign):
    launcher = released.read(native, "/opt/ray/bin/ray").decode()
    only_the_first_worker = """
    if "start" in sys.argv and (address := next((word[10:] for word in sys.argv if word.startswith("--address=")), "")):
        import ray
        if len(ray._raylet.GcsClient(address=address).get_all_node_info()) > 1:
            sys.exit("a worker has been here before")
    from ray.scripts"""
    own = with_layer(
        released, native, {"opt/ray/bin/ray": launcher.replace("\n    from ray.scripts", only_the_first_worker)}
    )
    other = with_layer(
        released, foreign, {"opt/ray/bin/ray": '#!/bin/sh\n[ "$1" = health-check ] || ! echo "Error: no raylet"\n'}
    )
    found = failed(results_of(released, own, other))
    assert found.keys() == {"cross-arch", "worker-replaced"}
    assert "no raylet" in found["cross-arch"]
    assert "a worker has been here before" in found["worker-replaced"]
