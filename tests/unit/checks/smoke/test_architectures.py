"""The native verdict comes first and may end the emulated test, and what fails with forks is decided without them."""

import threading
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from buildkit.checks.smoke.app import app_suite
from buildkit.checks.smoke.architectures import side_by_side
from buildkit.results import Check, failed, passed, too_slow
from buildkit.runtime.lab import Lab

CHECK = Check("task", "", passed)


@pytest.mark.parametrize(
    ("native", "notes", "emulated"),
    [
        (passed, ["amd64 has passed. arm64 is still being tested, under emulation."], "passed"),
        (failed, ["amd64 failed task, so the test of arm64 ends here."], "could not run"),
        (too_slow, [], "passed"),
    ],
)
def test_the_native_verdict_comes_first(native, notes, emulated):
    running, said, has_node, may_go_on = set(), [], threading.Event(), threading.Event()
    engine = SimpleNamespace(
        start=lambda name, image, *_, **__: running.add(name),
        remove=lambda kind, names: (running.difference_update(names), names and may_go_on.set()),
    )
    lab = Lab(engine, Path())
    lab._name = "lab"

    def test(own, loaded):
        if not loaded.emulated:
            has_node.wait()
            return [CHECK.result(native(""), loaded.target, loaded.mode)]
        own.part().start("node", "image", [])
        has_node.set()
        may_go_on.wait(30 if notes else 0.5)
        own.start("second node", "image", [])
        return [CHECK.run("", loaded.target, loaded.mode)]

    def note(text):
        said.append(text)
        if native is passed:
            may_go_on.set()

    both = [
        SimpleNamespace(target=target, mode=mode, emulated=mode == "emulated")
        for target, mode in (("amd64", "native"), ("arm64", "emulated"))
    ]
    first, second = side_by_side(lab, both, test, [CHECK], note)
    assert (said, first.status, second.reason or second.status) == (notes, native("").status, emulated)
    assert len(running) == (2 if second.settles else 0)
    lab.clear()
    assert running == set()


@pytest.mark.parametrize(
    ("broken", "again"),
    [(None, []), ("imports", ["imports"]), ("job-test-b", ["app-serves", "job-test-a", "job-test-b"])],
)
@pytest.mark.parametrize("fresh", [passed, failed])
def test_fresh_processes_decide_what_fails_with_forks(shell, tmp_path, monkeypatch, broken, again, fresh):
    jobs = "jobs: {a: {entrypoint: 'true', test: 'true'}, b: {entrypoint: 'true', test: 'true'}}"
    loaded = replace(shell(jobs).loaded, mode="emulated")

    def with_ray(cluster, of_imports, in_cluster, doing):
        def verdict(check):
            return (failed if check.name == broken else passed)("forks") if cluster.loaded.forks else fresh("fresh")

        return [check.result(verdict(check), "t", "emulated") for check in (*of_imports, *in_cluster)]

    monkeypatch.setattr(app_suite, "_with_ray", with_ray)
    lab = Lab(SimpleNamespace(remove=lambda *_: None), tmp_path / "logs")
    results = app_suite.run_one(lab, loaded, None, nullcontext)
    decided = {result.check: result.status for result in results if result.detail == "fresh"}
    assert (len(results), decided) == (5, dict.fromkeys(again, fresh("").status))
    assert {result.status for result in results if result.check not in again} == {"passed"}


@pytest.mark.parametrize(
    ("ray", "mode", "forks"),
    [
        ("2.58.2", "emulated", False),
        ("2.61.0", "emulated", True),
        ("2.100.0", "emulated", True),
        ("2.61.0", "native", False),
    ],
)
def test_only_a_ray_that_works_with_forks_gets_them(shell, ray, mode, forks):
    assert replace(shell().loaded, scanned=SimpleNamespace(ray_version=ray), mode=mode).may_fork == forks


@pytest.mark.parametrize("native", [passed, failed, too_slow])
def test_the_emulated_task_is_settled_only_by_a_native_pass(shell, tmp_path, monkeypatch, native):
    source = shell().loaded.scanned.source
    both = [
        SimpleNamespace(target=arch, mode=mode, emulated=mode == "emulated", scanned=SimpleNamespace(arch=arch))
        for arch, mode in (("amd64", "native"), ("arm64", "emulated"))
    ]
    both[0].scanned.source = source

    def run_one(lab, loaded, *_, with_task):
        return [CHECK.result(native(""), loaded.target, loaded.mode)] if with_task else []

    monkeypatch.setattr(app_suite, "run_one", run_one)
    lab = Lab(SimpleNamespace(remove=lambda *_: None), tmp_path / "logs")
    results = app_suite.run(lab, both, {"amd64", "arm64"}, nullcontext, lambda text: None)
    settled = [result.target for result in results if result.check == "task" and result.settles]
    assert settled == (["amd64", "arm64"] if native is passed else [])
