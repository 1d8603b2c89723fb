"""Revisions: -rN never changes, and the plain tags follow the highest. Small images, and the real registry."""

import itertools
import json
from dataclasses import replace

import pytest

from buildkit import api
from buildkit.registry.registry import Registries
from buildkit.state.project import Project
from buildkit.state.store import Store
from tests.support import images
from tests.support.images import held, publish
from tests.support.outcomes import TWICE, assert_whole, at_revision, digests, inject, outcome
from tests.support.tools import cli, cli_json, crane_list, plan_of

PLAIN = ["2.61.0-py312-cpu", "2.61.0-py312", "2.61.0-cpu", "2.61.0"]


def spelt(suffix=""):
    return [f"{tag}{suffix}{arch}" for arch in ("", "-aarch64") for tag in PLAIN]


def everything(repository):
    return held(repository, [tag for tag in Registries().repository(repository).tags() if "proof" not in tag])


def test_plan_gives_each_exact_tag_its_revision_and_no_moving_one(tmp_path):
    (image,) = cli_json("plan", "-f", at_revision(tmp_path, 3))["images"]
    assert [tag for tag in image["tags"] + image["aarch64_tags"] if "-r3" in tag] == spelt("-r3")
    assert image["tags"][0] == "2.61.0-py312-cpu-r3"
    assert {*spelt(), "latest", "latest-aarch64"} <= {*image["tags"], *image["aarch64_tags"]}


def test_next_counts_up_and_moves_no_pin(tmp_path):
    path = at_revision(tmp_path, 0)
    lock = tmp_path / "checkout-0/dockerfiles/ray-2.61.0-py312-cpu/lock.json"
    before = json.loads(lock.read_text())
    for number in (1, 2):
        assert cli_json("lock", "--revision", "next", "-f", path)["revisions"] == {"ray-2.61.0-py312-cpu": number}
    after = json.loads(lock.read_text())
    revised = before["resolved"] | {"revision": 2, "revision_of": "2.61.0"}
    assert (after["lists"], after["resolved"]) == (before["lists"], revised)
    assert "whole number" in cli("lock", "--revision", "-1", "-f", path, status=2).stderr


def test_a_flavor_cannot_be_taken_for_a_revision():
    with pytest.raises(api.BadInput, match="would read as a revision"):
        plan_of("ray: {versions: 2.61.0, python: 3.12, flavors: {cpu: {}, r1: {}}}")


def test_plain_tags_follow_and_what_they_held_becomes_r0(store, tmp_path, prefix):
    first, second, third = (outcome(store, tmp_path, number, prefix) for number in range(3))
    repository = first.image.repository
    publish(store, first)
    old = held(repository, spelt())
    assert not [tag for tag in everything(repository) if "-r" in tag]

    assert publish(store, second)[0].problem is None
    assert list(held(repository, spelt("-r0")).values()) == list(old.values())
    assert crane_list(f"{repository}:2.61.0-r0") == digests(first)
    for tag in ("2.61.0", "2.61.0-r1", "latest"):
        assert crane_list(f"{repository}:{tag}") == digests(second)
    fixed = held(repository, spelt("-r0") + spelt("-r1"))

    publish(store, third)
    assert held(repository, fixed) == fixed
    assert crane_list(f"{repository}:2.61.0-aarch64") == {"arm64": digests(third)["arm64"]}
    assert publish(store, third)[0].written == []


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_stale_checkout_takes_no_tag_back(store, tmp_path, prefix, overwrite):
    outcomes = [outcome(store, tmp_path, number, prefix) for number in range(3)]
    for each in outcomes:
        publish(store, each)
    repository = outcomes[0].image.repository
    before = everything(repository)
    for number, stale in enumerate(outcomes[:2]):
        (again,) = publish(store, stale, overwrite=overwrite)
        assert (again.problem, again.written, again.digest) == (None, [], before[f"2.61.0-r{number}"])
        (other,) = publish(store, outcome(store, tmp_path, number, prefix), overwrite=overwrite)
        assert "a revision never changes" in other.problem
    assert everything(repository) == before


def test_rolling_back_is_a_new_revision_of_the_old_images(store, tmp_path, prefix):
    first, second, third, fourth = (outcome(store, tmp_path, number, prefix) for number in range(4))
    for each in (first, second, replace(third, receipts=first.receipts), replace(fourth, receipts=first.receipts)):
        publish(store, each)
    assert crane_list(f"{first.image.repository}:2.61.0") == digests(first)
    # Revision 3 changed no image, and still the plain tags know of it.
    assert len(set(held(first.image.repository, ["2.61.0", "2.61.0-r3"]).values())) == 1


def test_a_tag_of_another_image_or_tool_needs_overwrite(store, tmp_path, prefix):
    images.push(store, f"{prefix}/ray:2.61.0", images.make(store, "amd64", {"theirs": "1"}))
    assert "pass --overwrite" in publish(store, outcome(store, tmp_path, 1, prefix))[0].problem


def test_release_from_a_checkout_of_revision_0_leaves_revision_1_and_a_roll_back_needs_no_build(
    project, tmp_path, prefix
):
    cli("release")
    later = images.fill(Project(at_revision(tmp_path, 1, prefix)))
    later.file.path.write_text(later.file.path.read_text() + "  env: {PATCHED: 'yes'}\n")
    cli("render", "-f", later.file.path)
    images.fill(Project(later.file.path))
    cli("release", "-f", later.file.path)
    before = everything(f"{prefix}/ray")

    (image,) = cli_json("release", "-f", at_revision(tmp_path, 0, prefix))["images"]
    assert everything(f"{prefix}/ray") == before
    assert image["digest"] == before["2.61.0-r0"] != before["2.61.0"]

    cli("release", "-f", at_revision(tmp_path, 2, prefix))
    assert crane_list(f"{prefix}/ray:2.61.0") == crane_list(f"{prefix}/ray:2.61.0-r0")


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["reset", pytest.param("500", marks=pytest.mark.long)])
def test_cut_at_every_write_nothing_is_lost_and_a_rerun_converges(kind, tmp_path, proxy, prefix, report):
    cut_in_turn(kind, tmp_path, proxy, prefix, report, lambda request: request.command == "PUT")


@pytest.mark.long
def test_cut_at_every_request_nothing_is_lost_and_a_rerun_converges(tmp_path, proxy, prefix, report):
    cut_in_turn("reset", tmp_path, proxy, prefix, report, lambda request: True)


def cut_in_turn(kind, folder, proxy, prefix, report, counts):
    store, via = Store(folder / "store"), f"{proxy.host}/{prefix.partition('/')[2]}"
    exact = ("2.61.0", "2.61.0-aarch64")
    first, second = (outcome(store, folder, number, via) for number in range(2))

    def few_tags(each, cut):
        tags, aarch64 = (
            [tag for tag in own if "py312" not in tag and "cpu" not in tag]
            for own in (each.image.tags, each.image.aarch64_tags)
        )
        return replace(each, image=replace(each.image, repository=f"{via}/ray{cut}", tags=tags, aarch64_tags=aarch64))

    for cut in itertools.count(1):
        direct, old, new, counted = f"{prefix}/ray{cut}", few_tags(first, cut), few_tags(second, cut), []
        proxy.arm()
        publish(store, old)
        before = held(direct, exact)

        def fault(_, request, counted=counted, cut=cut):
            counted += [request] if counts(request) else []
            return len(counted) >= cut and inject(kind, proxy, request)

        proxy.arm(fault)
        (attempt,) = publish(store, new, retries=TWICE)
        proxy.arm()
        now = held(direct, [*exact, "2.61.0-r0", "2.61.0-r0-aarch64", "2.61.0-r1", "2.61.0-r1-aarch64"])
        if any(now[tag] != before[tag] for tag in exact):
            assert all(now.values())
        assert publish(store, old, overwrite=True)[0].problem is None
        assert held(direct, exact) == {tag: now[tag] for tag in exact}

        assert publish(store, new)[0].problem is None
        assert_whole(direct, new.image, digests(new), new.image.tag_platforms)
        assert list(held(direct, ["2.61.0-r0", "2.61.0-r0-aarch64"]).values()) == list(before.values())
        if len(counted) < cut:
            break
    assert attempt.problem is None
    assert cut > 10
    report(f"a revision was cut by '{kind}' at each of {cut - 1} requests")
