"""Two checkouts publish different content under the same new tags at the same time."""

import threading
from dataclasses import replace

import pytest

from buildkit.release.publish import claims
from buildkit.util import tasks
from tests.support import images
from tests.support.images import held, publish
from tests.support.outcomes import digests, outcome, with_provenance
from tests.support.tools import crane_list


def with_few_tags(each):
    """Leave out the spellings that name the Python, which only make the test slower."""
    plain, aarch64 = ([tag for tag in own if "py312" not in tag] for own in (each.image.tags, each.image.aarch64_tags))
    return replace(each, image=replace(each.image, tags=plain, aarch64_tags=aarch64))


def rivals_at(revision, store, folder, registry):
    return [with_few_tags(outcome(store, folder, revision, registry)) for _ in range(2)]


def assert_all_tags_hold(winner):
    image = winner.image
    assert crane_list(f"{image.repository}:{image.home_tag}").items() >= digests(winner).items()
    assert crane_list(f"{image.repository}:{image.aarch64_tags[0]}") == {"arm64": digests(winner)["arm64"]}
    assert len(set(held(image.repository, image.tags).values())) == 1
    assert len(set(held(image.repository, image.aarch64_tags).values())) == 1


def is_write_of(tag, request):
    return request.command == "PUT" and request.path.endswith(f"/manifests/{tag}")


def publish_in_step(store, proxy, rivals, monkeypatch):
    """Both runs see the first tag absent before either writes it, and both have written it when they read it back."""
    together = threading.Barrier(2, timeout=60)

    def hold(_, request):
        if is_write_of(rivals[0].image.home_tag, request):
            together.wait()

    proxy.arm(hold)
    monkeypatch.setattr(claims, "wait_for_rivals", lambda repository: together.wait())
    return tasks.each(lambda rival: publish(store, rival)[0], rivals)


@pytest.mark.parametrize("revision", [0, 1])
def test_of_two_runs_in_step_one_gets_every_tag_and_the_other_fails(store, tmp_path, proxy, via, revision, monkeypatch):
    done = publish_in_step(store, proxy, rivals_at(revision, store, tmp_path, via), monkeypatch)
    winner, loser = sorted(done, key=lambda each: bool(each.problem))
    assert (winner.problem, loser.written) == (None, [])
    assert "by someone else" in loser.problem
    assert_all_tags_hold(winner)


def test_two_runs_with_the_same_images_both_pass_and_leave_one_list(store, tmp_path, proxy, via, monkeypatch):
    same = rivals_at(1, store, tmp_path, via)[0]
    one, other = publish_in_step(store, proxy, [with_provenance(store, same) for _ in range(2)], monkeypatch)
    assert (one.problem, other.problem, one.digest) == (None, None, other.digest)
    assert_all_tags_hold(one)


@pytest.mark.parametrize("revision", [0, 1])
def test_a_claim_that_arrives_after_the_other_run_has_finished_is_given_back(store, tmp_path, proxy, via, revision):
    slow, quick = rivals_at(revision, store, tmp_path, via)
    finished = []

    def overtake(_, request):
        if is_write_of(slow.image.home_tag, request):
            proxy.arm()
            finished.extend(publish(store, quick))

    proxy.arm(overtake)
    assert "by someone else" in publish(store, slow)[0].problem
    assert finished[0].problem is None
    assert_all_tags_hold(quick)


@pytest.mark.parametrize("which", [0, 1])
def test_a_late_write_is_found_before_a_plain_tag_follows(store, tmp_path, proxy, via, prefix, which):
    ours = rivals_at(1, store, tmp_path, via)[0]
    before = held(ours.image.repository, ["2.61.0", "latest"])

    def interfere(_, request):
        if is_write_of("2.61.0-r1-aarch64", request):
            images.push(store, f"{prefix}/ray:{ours.image.tags[which]}", images.make(store, "amd64", {"late": ""}))

    proxy.arm(interfere)
    (done,) = publish(store, ours)
    if which == 0:  # only the claim was replaced, and its sender cannot go on
        assert done.problem is None
        assert_all_tags_hold(ours)
    else:
        assert "by someone else" in done.problem
        assert held(ours.image.repository, before) == before
