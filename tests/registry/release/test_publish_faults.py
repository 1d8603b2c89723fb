"""Publishing through a proxy that breaks each request in turn, in front of the real registry."""

import itertools
import json
import subprocess

import pytest

from buildkit.registry import manifests
from buildkit.registry.registry import Registries
from buildkit.state.project import Project
from buildkit.state.store import Store
from tests.support import images
from tests.support.images import held, operator_outcome, publish
from tests.support.outcomes import TWICE, assert_whole, digests, inject
from tests.support.tools import COMMAND, cli, locked_project

KINDS = ["reset", "500", "429", "expired token"]


@pytest.fixture
def setting(tmp_path, proxy, prefix):
    proxy.demand_new_token()
    return Store(tmp_path), f"{proxy.host}/{prefix.partition('/')[2]}", f"{prefix}/operator"


@pytest.mark.extended
@pytest.mark.parametrize(
    "kind", ["reset", *(pytest.param(each, marks=pytest.mark.long) for each in ("500", "429", "expired token"))]
)
def test_cut_at_every_request_tags_are_old_or_whole_and_a_rerun_converges(kind, setting, proxy, report):
    store, via, direct = setting
    before = publish(store, operator_outcome(store, via))[0]
    for cut in itertools.count(1):
        old = {change.tag: change.digest for change in before.changes}
        new = operator_outcome(store, via)
        proxy.arm(lambda number, request, cut=cut: number >= cut and inject(kind, proxy, request))
        attempt = publish(store, new, overwrite=True, retries=TWICE)[0]
        if len(proxy.seen) < cut:
            break
        assert attempt.problem
        proxy.arm()
        moved = [tag for tag, digest in held(direct, old).items() if digest != old[tag]]
        if moved:
            assert_whole(direct, new.image, digests(new), moved)
        before = publish(store, new, overwrite=True)[0]
        assert before.problem is None
        assert_whole(direct, new.image, digests(new), old)
    assert attempt.problem is None
    assert cut > 30
    report(f"publishing was cut by '{kind}' at each of {cut - 1} requests")


@pytest.mark.extended
def test_one_passing_fault_at_any_request_is_ridden_out(setting, proxy, report):
    store, via, direct = setting
    for at, kind in enumerate(itertools.cycle(KINDS), 1):
        new = operator_outcome(store, via)
        proxy.arm(lambda number, request, at=at, kind=kind: number == at and inject(kind, proxy, request))
        assert publish(store, new, overwrite=True)[0].problem is None, (at, kind)
        assert_whole(direct, new.image, digests(new), new.image.tag_platforms)
        if len(proxy.seen) < at:
            break
    report(f"publishing rode out one fault at each of {at - 1} requests")


@pytest.mark.parametrize("kind", KINDS)
def test_one_fault_of_the_token_server_is_ridden_out(kind, setting, proxy):
    """Requests run side by side, so a fault placed by number meets a token request only now and then."""
    store, via, _ = setting
    left = [kind]
    proxy.arm(lambda _, request: request.path.startswith("/token") and left and inject(left.pop(), proxy, request))
    assert (publish(store, operator_outcome(store, via))[0].problem, left) == (None, [])


@pytest.mark.parametrize(
    "write", [14, *(pytest.param(each, marks=pytest.mark.extended) for each in (1, 4, 9, 13, 21, 27))]
)
def test_a_killed_process_is_finished_by_a_rerun(write, tmp_path, setting, proxy, prefix, registry, monkeypatch):
    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
    monkeypatch.chdir(tmp_path)
    project = images.fill(Project(locked_project(tmp_path, registry=setting[1])))
    image = project.plan.images[0]
    tested = {target.arch: project.receipts.get(target.id).image.digest for target in image.targets}

    proxy.arm(lambda number, request: len(proxy.writes) >= write and process.kill())
    process = subprocess.Popen([*COMMAND, "publish"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert process.wait(60) == -9
    proxy.arm()
    assert_whole(f"{prefix}/ray", image, tested, Registries().repository(f"{prefix}/ray").tags())
    cli("publish")
    assert_whole(f"{prefix}/ray", image, tested, image.tag_platforms)


def test_a_write_once_registry_takes_a_lost_answer_and_a_rerun(setting, proxy):
    store, via, direct = setting
    proxy.token, lost = None, []

    def write_once(_, request):
        if request.command != "PUT" or "/manifests/" not in request.path:
            return False
        del request.headers["Accept"]
        request.headers["Accept"] = request.headers["Content-Type"]
        if proxy.forward(request, "HEAD")[0] == 200:
            request.answer(400, json.dumps({"errors": [{"code": "TAG_INVALID", "message": "immutable"}]}).encode())
            return True
        lost.append(request.path)
        return inject("reset", proxy, request)

    proxy.arm(write_once)
    outcome = operator_outcome(store, via)
    assert [publish(store, outcome)[0].problem for _ in range(2)] == [None, None]
    assert len(lost) == 6
    assert_whole(direct, outcome.image, digests(outcome), outcome.image.tag_platforms)
    assert "immutable" in publish(store, operator_outcome(store, via), overwrite=True)[0].problem


def test_a_registry_that_is_slow_to_see_new_content_is_waited_for(setting, proxy):
    store, via, _ = setting
    refusal, left = json.dumps({"errors": [{"code": "MANIFEST_BLOB_UNKNOWN"}]}).encode(), [1, 1]

    def not_yet(_, request):
        is_list = request.headers.get("Content-Type") == manifests.INDEX
        return is_list and left and left.pop() and (request.answer(400, refusal) or True)

    proxy.arm(not_yet)
    assert (publish(store, operator_outcome(store, via))[0].problem, left) == (None, [])
