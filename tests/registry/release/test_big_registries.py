"""A first release, a second one and `verify`, through the habits of each big registry."""

import json
import shutil
from dataclasses import replace

import pytest

from buildkit.registry.registry import Registries
from buildkit.registry.transport import RegistryError
from buildkit.release import destination
from buildkit.state.project import Project
from tests.support.habits import READER, REGISTRIES, STRANGER, WRITER, BigRegistry
from tests.support.images import operator_outcome, publish
from tests.support.servers import PASSWORD, USER
from tests.support.tools import cli, cli_json, crane_list

each_registry = pytest.mark.parametrize(
    "big",
    [pytest.param(name, marks=() if name == "Docker Hub" else pytest.mark.extended) for name in REGISTRIES],
    indirect=True,
)


@pytest.fixture
def big(request, registry, prefix, docker_config, monkeypatch):
    def log_in(user, password=PASSWORD):
        docker_config.write_text(json.dumps({"auths": {double.host: {"username": user, "password": password}}}))

    with BigRegistry(registry.host, REGISTRIES[request.param]) as double:
        double.prefix, double.log_in = f"{double.host}/{prefix.partition('/')[2]}", log_in
        monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", double.prefix)
        log_in(USER)
        yield double


def actions(record):
    return {change["action"] for change in record["images"][0]["changes"]}


@each_registry
def test_a_dry_run_the_first_release_a_second_and_verify(big, project, prefix):
    assert actions(cli_json("release", "--dry-run")) == {"new"}
    assert big.repositories == set()

    assert actions(cli_json("release")) == {"new"}
    digests = {receipt.image.arch: receipt.image.digest for receipt in project.receipts.all()}
    assert crane_list(f"{prefix}/ray:2.61.0") == digests
    assert set(Registries().repository(f"{prefix}/ray").tags()) == set(project.plan.images[0].tag_platforms)
    assert bool(big.late) == bool(big.habits.lag)

    shutil.rmtree(project.state)
    big.arm()
    assert actions(cli_json("release")) == {"unchanged"}
    big.log_in(READER)
    assert {result["status"] for result in cli_json("verify")["results"]} == {"passed"}
    assert big.writes == []


@each_registry
def test_a_new_version_moves_latest_and_an_old_tag_stays_guarded(big, store, prefix):
    big.habits = replace(big.habits, lag=0)
    assert publish(store, operator_outcome(store, big.prefix))[0].problem is None
    newer = publish(store, operator_outcome(store, big.prefix, "v2.0.0"))[0]
    assert (newer.problem, len(newer.written)) == (None, 4)
    assert crane_list(f"{prefix}/operator:latest") == crane_list(f"{prefix}/operator:v2.0.0")
    assert publish(store, operator_outcome(store, big.prefix), dry_run=True)[0].changes[0].action == "moving"


@each_registry
def test_a_wrong_password_is_named_and_is_no_absent_tag(big, project):
    big.log_in(USER, "wrong-horse")
    for command in (["release"], ["publish", "--dry-run"], ["verify"]):
        done = cli(*command, "--json", status=1)
        assert f"the password or token of {USER} is wrong" in done.stdout
        assert not any(word in done.output for word in ('"new"', "is missing", "wrong-horse"))
    assert big.writes == []


@each_registry
@pytest.mark.parametrize("user", [STRANGER, READER, WRITER])
def test_an_account_that_lacks_a_right_replaces_no_tag(big, store, prefix, user):
    publish(store, operator_outcome(store, prefix))
    before = crane_list(f"{prefix}/operator:v1.0.0")
    big.repositories.add(f"{prefix.partition('/')[2]}/operator")
    big.log_in(user)
    same, newer = (operator_outcome(store, big.prefix, version) for version in ("v1.0.0", "v2.0.0"))
    for outcome in publish(store, newer, *([] if user == READER else [same])):
        assert "docker login" in outcome.problem
    assert crane_list(f"{prefix}/operator:v1.0.0") == crane_list(f"{prefix}/operator:latest") == before


@pytest.mark.parametrize("big", ["Artifactory"], indirect=True)
def test_a_listed_tag_that_is_forbidden_is_not_absent(big, store, prefix):
    publish(store, operator_outcome(store, prefix))
    big.arm(lambda _, request: "/manifests/v1.0.0" in request.path and (request.answer(403) or True))
    assert "403" in publish(store, operator_outcome(store, big.prefix))[0].problem
    assert big.writes == []


@each_registry
def test_doctor_creates_no_repository_and_knows_a_wrong_account(big, project):
    def push_rights():
        return destination.push_rights.run(Project(project.file.path, {"registry": big.prefix}), "machine", "static")

    result = push_rights()
    assert (result.reason or result.status) == ("cannot tell" if big.habits.creates_on_token else "passed")
    assert big.repositories == set()
    cli("publish")
    assert push_rights().status == "passed"
    big.log_in(READER)
    with pytest.raises(RegistryError, match="docker login"):
        push_rights()


@pytest.mark.parametrize("big", ["GHCR"], indirect=True)
@pytest.mark.parametrize("has_receipts", [True, False])
def test_verify_waits_out_a_late_404(big, project, has_receipts):
    cli("publish", "--registry", project.matrix.registry)
    if not has_receipts:
        shutil.rmtree(project.state)
    left = {"manifests/2.61.0-py312-cpu": 3, "manifests/latest": 2, "manifests/sha256": 1, "blobs/": 1}

    def late(_, request):
        kind = next((kind for kind in left if kind in request.path and left[kind]), None)
        if kind and request.headers.get("Authorization") and (has_receipts or kind != "manifests/sha256"):
            left[kind] -= 1
            request.answer(404)
            return True
        return False

    big.arm(late)
    assert {result["status"] for result in cli_json("verify")["results"]} == {"passed"}
    assert left["manifests/latest"] == left["blobs/"] == 0
