"""Publishing and verifying, against the real registry."""

import json
import shutil
from dataclasses import replace

import pytest
import requests

from buildkit.registry import manifests
from buildkit.registry.registry import Registries
from buildkit.registry.transport import Retries
from buildkit.release.verifying import verify
from buildkit.results import Result
from buildkit.state.fingerprint import inputs_of
from buildkit.util import tasks
from tests.support import images
from tests.support.images import held, operator_outcome, publish
from tests.support.outcomes import with_provenance
from tests.support.tools import COMMAND, cli, cli_json, crane_list, program, run

TAGS = ["v1.0.0", "v1.0.0-aarch64", "latest", "latest-aarch64"]
ARM = "ray-2.61.0-py312-cpu-arm64"


def actions(outcome):
    return {change.tag: change.action for change in outcome.changes}


def test_content_goes_first_then_exact_tags_then_latest_each_once(store, proxy, via):
    outcome = operator_outcome(store, via)
    assert publish(store, outcome)[0].problem is None
    names = [path.rpartition("/")[2] for _, path in proxy.writes]
    assert names[-4:] == TAGS
    assert not set(names[:-4]) & set(TAGS)
    digests = {arch: receipt.image.digest for arch, receipt in outcome.receipts.items()}
    assert crane_list(f"{via}/operator:v1.0.0") == digests
    assert crane_list(f"{via}/operator:latest-aarch64") == {"arm64": digests["arm64"]}

    proxy.arm()
    assert set(actions(publish(store, outcome)[0]).values()) == {"unchanged"}
    assert proxy.writes == []


def test_a_dry_run_shows_each_tag_and_writes_nothing(store, proxy, via):
    publish(store, operator_outcome(store, via))
    proxy.arm()
    planned = publish(store, operator_outcome(store, via, "v2.0.0"), dry_run=True)[0]
    assert actions(planned) == {
        "v2.0.0": "new",
        "v2.0.0-aarch64": "new",
        "latest": "moving",
        "latest-aarch64": "moving",
    }
    assert proxy.writes == []


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_conflict_on_a_version_tag_holds_back_that_image_alone(store, proxy, via, dry_run):
    publish(store, operator_outcome(store, via))
    changed, innocent = operator_outcome(store, via), operator_outcome(store, via, repository="other")
    proxy.arm()
    other, refused = publish(store, innocent, changed, dry_run=dry_run)
    assert "--overwrite" in refused.problem
    assert [change.tag for change in refused.changes if change.to_json().get("conflict")] == TAGS[:2]
    assert (other.problem, other.written) == (None, [] if dry_run else TAGS)
    assert [path for _, path in proxy.writes if "/other/" not in path] == []
    assert sorted(publish(store, changed, overwrite=True)[0].written) == sorted(TAGS)


def test_other_provenance_is_no_change_and_a_lost_tag_rejoins_its_siblings(store, prefix):
    outcome = operator_outcome(store, prefix)
    first = with_provenance(store, outcome)
    publish(store, replace(first, image=replace(first.image, tags=("v1.0.0",))))
    assert publish(store, with_provenance(store, outcome))[0].written == ["latest"]
    assert len(set(held(f"{prefix}/operator", ["v1.0.0", "latest"]).values())) == 1


@pytest.mark.parametrize("lost", ["manifests", "blobs"])
def test_a_list_that_has_lost_its_provenance_is_not_unchanged_and_overwrite_repairs_it(store, prefix, lost):
    outcome = operator_outcome(store, prefix)
    first, again = with_provenance(store, outcome), with_provenance(store, outcome)
    publish(store, first)
    entry = first.receipts["amd64"].attachments["provenance"]
    gone = entry if lost == "manifests" else manifests.Manifest.read(store, entry).layers[0]
    requests.delete(
        f"http://{prefix.replace('/', '/v2/')}/operator/{lost}/{gone.digest}", timeout=10
    ).raise_for_status()
    assert "--overwrite" in publish(store, again)[0].problem
    assert publish(store, again, overwrite=True)[0].written == ["v1.0.0", "latest"]
    assert {status for status, _ in verified(again).values()} == {"passed"}


def test_latest_never_moves_back(store, prefix):
    publish(store, operator_outcome(store, prefix, "v1.10.0"))
    before = held(f"{prefix}/operator", ["latest"])
    older = publish(store, operator_outcome(store, prefix, "v1.9.0"), overwrite=True)[0]
    assert (actions(older)["latest"], older.written) == ("kept", ["v1.9.0", "v1.9.0-aarch64"])
    assert held(f"{prefix}/operator", ["latest"]) == before


def test_latest_of_another_tool_is_read_from_its_labels(store, prefix):
    images.push(
        store, f"{prefix}/operator:latest", images.make(store, "amd64", {}, Labels={"io.ray.ray-version": "3.0.0"})
    )
    assert actions(publish(store, operator_outcome(store, prefix))[0])["latest"] == "kept"


def test_one_images_failure_does_not_stop_the_others(store, proxy, via):
    proxy.arm(
        lambda _, request: "/locked/" in request.path and request.command == "POST" and (request.answer(403) or True)
    )
    locked, other = publish(store, operator_outcome(store, via, repository="locked"), operator_outcome(store, via))
    assert "docker login" in locked.problem
    assert (locked.written, other.problem, len(other.written)) == ([], None, 4)


def test_a_blob_that_a_neighbour_has_is_mounted(store, proxy, via):
    first = operator_outcome(store, via)
    second = replace(operator_outcome(store, via, repository="other"), receipts=first.receipts)
    publish(store, first, second)
    assert len([path for method, path in proxy.writes if method == "PUT" and "/blobs/" in path]) == 4
    assert crane_list(f"{via}/other:latest") == crane_list(f"{via}/operator:latest")


def test_racing_publishers_leave_only_complete_lists(store, prefix):
    for _ in range(5):
        rivals = [operator_outcome(store, prefix) for _ in range(2)]
        tasks.each(lambda rival: publish(store, rival, overwrite=True), rivals)
        whole = [{arch: receipt.image.digest for arch, receipt in rival.receipts.items()} for rival in rivals]
        for tag in ("v1.0.0", "latest"):
            assert crane_list(f"{prefix}/operator:{tag}") in whole
    run("crane", "validate", "--remote", f"{prefix}/operator:latest")


def _failing(receipt):
    return replace(receipt, smoke=replace(receipt.smoke, results=(Result(ARM, "task", "failed", "emulated", 1, "no"),)))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (_failing, "failed task"),
        (lambda r: replace(r, smoke=None), "is untested"),
        (lambda r: replace(r, smoke=replace(r.smoke, digest="sha256:other")), "is untested"),
        (lambda r: replace(r, smoke=replace(r.smoke, results=())), "is untested"),
        (lambda r: replace(r, smoke=replace(r.smoke, results=r.smoke.results[:-1])), "was tested"),
        (
            lambda r: replace(r, smoke=replace(r.smoke, versions=r.smoke.versions | {"task": "0"})),
            "was tested with other checks",
        ),
        (lambda r: replace(r, smoke=replace(r.smoke, suite="older", versions={})), "was tested with other checks"),
        (lambda r: replace(r, fingerprint="other"), "was built from other inputs"),
        (lambda r: None, "is not built"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unproven_architecture_moves_no_tag_even_when_not_selected(project, prefix, spoil, said):
    spoilt = spoil(project.receipts.get(ARM))
    project.receipts.forget_passes(set())
    project.save(spoilt) if spoilt else project.receipts.remove(ARM)
    assert f"{ARM} {said}" in cli("publish", "--arch", "amd64", status=1).stderr
    assert Registries().repository(f"{prefix}/ray").tags() == []


def test_a_final_job_needs_only_receipts_and_a_complete_set(project, prefix, tmp_path):
    cli("publish", "--stage")
    assert Registries().repository(f"{prefix}/ray").tags() == []
    given = project.receipts.folder.rename(tmp_path / "given")
    cli("prune", "--all")
    (given / f"{ARM}.json").rename(tmp_path / "aside")
    assert f"{ARM} has no receipt" in cli("publish", "--receipts", given, status=1).stderr
    (tmp_path / "aside").rename(given / f"{ARM}.json")
    cli("publish", "--receipts", given)
    assert len(cli_json("verify", "--receipts", given)["results"]) == 16


@pytest.mark.parametrize("damage", ["moved", "deleted", "one architecture", "child lost", "blob lost"])
def test_verify_names_each_tag_that_is_off(project, prefix, registry, damage, monkeypatch):
    monkeypatch.setattr(Retries, "patience", 0.1)
    cli("publish")
    assert {result["status"] for result in cli_json("verify")["results"]} == {"passed"}
    amd, arm = (project.receipts.get(target.id) for target in project.plan.select())
    image, api = project.plan.images[0], f"http://{prefix.replace('/', '/v2/')}/ray"
    wrong = ["2.61.0-aarch64"]
    if damage == "moved":
        images.push(project.store, f"{prefix}/ray:2.61.0-aarch64", images.make(project.store, "arm64", {"a": "b"}))
    elif damage == "one architecture":
        wrong = ["2.61.0"]
        images.push(project.store, f"{prefix}/ray:2.61.0", arm.image)
    elif damage == "deleted":
        next(
            registry.folder.glob(f"**/{prefix.partition('/')[2]}/ray/_manifests/tags/2.61.0-aarch64/current/link")
        ).unlink()
    else:
        wrong = list(image.tags)
        gone = f"manifests/{amd.image.digest}" if damage == "child lost" else f"blobs/{amd.layers[0].digest}"
        requests.delete(f"{api}/{gone}", timeout=10).raise_for_status()
    results = cli_json("verify", status=1)["results"]
    assert [r["target"] for r in results if r["status"] == "failed"] == [f"{prefix}/ray:{tag}" for tag in wrong]
    cli("publish", "--overwrite")
    cli("verify")


def test_lists_are_signed_by_digest_once(project, prefix, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    run(program("cosign"), "generate-key-pair")
    arguments = ["publish", "--sign", "--sign-key", "cosign.key", "--no-transparency-log"]
    digest = cli_json(*arguments)["images"][0]["digest"]
    for tag in ("2.61.0", "latest-aarch64"):
        verified = run(
            "cosign",
            "verify",
            "--key=cosign.pub",
            "--insecure-ignore-tlog",
            "--new-bundle-format=false",
            f"{prefix}/ray:{tag}",
        )
        assert (json.loads(verified.stdout)[0]["critical"]["image"]["docker-manifest-digest"] == digest) == (
            tag == "2.61.0"
        )
    signature = [digest.replace(":", "-") + ".sig"]
    before = held(f"{prefix}/ray", signature)
    cli(*arguments)
    assert held(f"{prefix}/ray", signature) == before


@pytest.mark.parametrize("version", ["4815162", "v1.7.0-1"])
def test_a_real_release_takes_latest_back_from_what_was_no_release(store, prefix, version):
    mistaken = operator_outcome(store, prefix, version)
    assert "latest" not in mistaken.image.tags
    publish(store, replace(mistaken, image=replace(mistaken.image, tags=(version, "latest"))))
    assert "latest" in publish(store, operator_outcome(store, prefix, "v1.7.0"))[0].written


def for_amd64_alone(outcome):
    image = replace(outcome.image, architectures=("amd64",), aarch64_tags=())
    return replace(outcome, image=image, receipts={"amd64": outcome.receipts["amd64"]})


def verified(outcome):
    tested = {arch: receipt.image.digest for arch, receipt in outcome.receipts.items()}
    results = verify(Registries().repository(outcome.image.repository), outcome.image, tested)
    return {result.target.rpartition(":")[2]: (result.status, result.detail) for result in results}


def test_latest_aarch64_is_not_written_for_an_older_version_than_latest(store, prefix):
    publish(store, for_amd64_alone(operator_outcome(store, prefix, "v2.0.0")))
    older = operator_outcome(store, prefix)
    assert publish(store, older)[0].written == TAGS[:2]
    assert held(f"{prefix}/operator", ["latest-aarch64"]) == {"latest-aarch64": None}
    assert verified(older)["latest-aarch64"] == (
        "skipped",
        "it is not written, since latest holds the newer version v2.0.0",
    )


def test_an_aarch64_tag_that_cannot_follow_is_named(store, prefix):
    publish(store, operator_outcome(store, prefix))
    newer = for_amd64_alone(operator_outcome(store, prefix, "v2.0.0"))
    publish(store, newer)
    status, detail = verified(newer)["latest"]
    assert (status, "latest-aarch64 is still v1.0.0" in detail) == ("warned", True)


@pytest.mark.parametrize("tag", TAGS[:2])
def test_a_version_tag_that_a_rival_takes_during_the_upload_is_left_alone(store, proxy, via, prefix, tag):
    rival, taken = images.make(store, "arm64", {"rival": ""}), {}

    def interfere(_, request):
        if request.command == "PUT" and not taken:
            taken[tag] = None
            images.push(store, f"{prefix}/operator:{tag}", rival)
            taken.update(held(f"{prefix}/operator", [tag]))

    proxy.arm(interfere)
    outcome = publish(store, operator_outcome(store, via))[0]
    assert "by someone else" in outcome.problem
    assert held(f"{prefix}/operator", TAGS) == dict.fromkeys(TAGS) | taken


def test_unrelated_images_under_the_tags_fail_verify_with_no_state(project, prefix):
    image = project.plan.images[0]
    strangers = {arch: images.make(project.store, arch, {"other": ""}) for arch in image.architectures}
    for tag, architectures in image.tag_platforms.items():
        images.push(project.store, f"{prefix}/ray:{tag}", *map(strangers.get, architectures))
    shutil.rmtree(project.state)
    assert {result["status"] for result in cli_json("verify", status=1)["results"]} == {"failed"}


def test_inputs_that_change_no_digest_reach_the_registry_and_move_no_tag(project, prefix, tmp_path):
    cli("publish")
    tags = held(f"{prefix}/ray", project.plan.images[0].tag_platforms)
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/ray.Dockerfile.j2").write_text(
        '{% extends "ray-buildkit/ray.Dockerfile.j2" %}{% block user %}# a comment\n{% endblock %}'
    )
    cli("render")
    for target in project.plan.select():
        fingerprint = inputs_of(project, target.image).fingerprint(target.arch)
        assert fingerprint != project.receipts.get(target.id).fingerprint
        project.save(replace(project.receipts.get(target.id), fingerprint=fingerprint))
    cli("publish")
    assert held(f"{prefix}/ray", tags) == tags

    shutil.rmtree(project.state)
    assert {result["status"] for result in cli_json("verify")["results"]} == {"passed"}
    said = run(*COMMAND, "release", env={"DOCKER_HOST": f"unix://{tmp_path}/none"}).stderr
    assert "built and tested already" in said


@pytest.mark.parametrize("path", ["matrix.yaml/summary.md", "/proc/summary.md"])
def test_a_summary_that_cannot_be_written_is_refused_before_any_tag_moves(project, prefix, path):
    assert "--summary" in cli("publish", "--summary", path, status=2).stderr
    assert Registries().repository(f"{prefix}/ray").tags() == []
