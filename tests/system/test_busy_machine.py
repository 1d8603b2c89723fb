"""What the machine or the emulator does is not held against the image."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from buildkit.checks.smoke import attempts, pressure
from buildkit.checks.smoke.suite import Definition, Run
from buildkit.commands import doctor
from buildkit.docker.engine import Engine, EngineError, Info
from buildkit.errors import NotReady
from buildkit.release import machine_checks
from buildkit.release.pipeline import Pipeline
from buildkit.results import Result, not_run
from buildkit.runtime.logs import last_words
from buildkit.util import tasks
from buildkit.util.progress import Progress
from tests.support.builds import RAY
from tests.support.tools import COMMAND, cli, run

CALM, STARVED = 0.5, 10.0


@contextmanager
def busy_loops(count, seconds):
    """Each in a session of its own: Linux may schedule a whole session as one task."""
    command = ["timeout", str(seconds), "sh", "-c", "while :; do :; done"]
    with ExitStack() as stack:
        for _ in range(count):
            loop = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(loop.terminate)
        yield


class Scene:
    """A suite whose `node-start` fails on cue, on a machine whose load is on cue."""

    def __init__(self, monkeypatch, *cues, native="amd64"):
        self.cues, self.tried, self.is_alone, self.load = list(cues), [], False, CALM
        monkeypatch.setattr(pressure, "now", lambda: self.load)
        monkeypatch.setattr(attempts, "CALM_DOWN_SECONDS", 0)
        self.loaded = [
            SimpleNamespace(target=arch, emulated=arch != native, scanned=SimpleNamespace(arch=arch))
            for arch in ("amd64", "arm64")
        ]

    def suite(self, given):
        self.load, failing = self.cues.pop(0)
        self.tried.append(("+".join(sorted(given.tested)), len(given.loaded), self.is_alone))
        for loaded in (loaded for loaded in given.loaded if loaded.target in given.tested):
            mode, fails = "emulated" if loaded.emulated else "native", loaded.target in failing
            yield Result(loaded.target, "node-start", "failed" if fails else "passed", mode, 1, "the raylet aborted")

    @contextmanager
    def alone(self):
        self.is_alone = True
        yield

    def judge(self):
        lab = SimpleNamespace(clear=lambda: None, keep_logs=lambda: None)
        given = Run(lab, self.loaded, {"amd64", "arm64"}, "standard", None, None, lambda _: None)
        definition = Definition(holds_ray=True, run=lambda given: list(self.suite(given)))
        self.results = attempts.judge(definition, given, self.alone, Progress())
        assert self.cues == []
        return [result.reason or result.status for result in sorted(self.results, key=lambda result: result.target)]


BOTH = ("amd64", "arm64")


@pytest.mark.parametrize(
    ("cues", "verdicts"),
    [
        ([(CALM, BOTH)], ["failed", "failed"]),
        ([(STARVED, ())], ["passed", "passed"]),
        ([(STARVED, BOTH), (CALM, ()), (CALM, ())], ["passed", "passed"]),
        ([(STARVED, BOTH), (CALM, ()), (CALM, BOTH)], ["passed", "failed"]),
        ([(STARVED, BOTH), (STARVED, BOTH)], ["could not run", "could not run"]),
        ([(STARVED, ["arm64"]), (STARVED, BOTH)], ["passed", "could not run"]),
    ],
)
def test_only_a_failure_on_a_calm_machine_stands(monkeypatch, cues, verdicts):
    scene = Scene(monkeypatch, *cues)
    assert scene.judge() == verdicts
    assert all("starved" in r.detail and "raylet aborted" in r.detail and r.remedy for r in not_run(scene.results))


def test_the_second_try_is_alone_and_an_emulated_worker_keeps_its_native_head(monkeypatch):
    scene = Scene(monkeypatch, (STARVED, BOTH), (CALM, ()), (CALM, ()))
    scene.judge()
    assert scene.tried == [("amd64+arm64", 2, False), ("amd64", 1, True), ("arm64", 2, True)]


@pytest.mark.parametrize(("load", "error"), [(CALM, EngineError), (STARVED, NotReady)])
def test_an_engine_that_times_out_on_a_starved_machine_is_not_ready(monkeypatch, load, error):
    def times_out(_):
        raise EngineError("the container is gone.")

    scene = Scene(monkeypatch)
    scene.suite = times_out
    monkeypatch.setattr(pressure.Gauge, "worst", load)
    with pytest.raises(error, match="container is gone"):
        scene.judge()


def test_on_an_arm64_host_an_amd64_ray_that_cannot_start_has_no_verdict(monkeypatch):
    scene = Scene(monkeypatch, (CALM, BOTH), native="arm64")
    assert scene.judge() == ["could not run", "failed"]
    assert "Rosetta" in scene.results[0].detail
    assert "release --stage" in scene.results[0].remedy


@pytest.mark.long  # brief, but it would starve the tests that run beside it
def test_busy_loops_are_measured_and_doctor_names_them(monkeypatch):
    monkeypatch.setattr(pressure, "_EVERY_SECONDS", 0.01)
    with busy_loops(8 * os.cpu_count(), 20), pressure.Gauge() as gauge:
        assert machine_checks.load.judge(None).status == "warned"
        assert tasks.poll(lambda: gauge.worst >= pressure.STARVED, 10)
    assert tasks.poll(lambda: machine_checks.load.judge(None).status == "passed", 10)


def test_the_fatal_line_is_quoted_and_not_the_stack_after_it():
    fatal = "[2026-01-05 10:00:00,123 C 77 77] (raylet) node_manager.cc:3500:  "
    boilerplate = (
        "An unexpected system state has occurred. You have likely discovered a bug in Ray. Please report this "
        "issue and we'll work with you to fix it. "
    )
    log = "Some Ray subprocesses exited\n--- ended with status 1\n{}Check failed: no port file\n*** StackTrace\nmain\n"
    assert last_words(log.format(fatal + boilerplate)) == f"{fatal}Check failed: no port file"
    assert last_words(log.format("")) == "Some Ray subprocesses exited"
    assert last_words("starting\npanic: no CRDs\n\ngoroutine 1:\nmain.main()\n\tmain.go:9\n") == "panic: no CRDs"


def engine_with(**changes):
    facts = {"version": "28.0", "arch": "amd64", "containerd_store": True, "cpus": 4, "memory": 8 << 30, "root": "/"}
    builder = {"driver": "docker-container", "buildx_version": "0.30.1", "driver_options": {}}
    builder |= {key: changes.pop(key) for key in list(changes) if key in builder}
    return SimpleNamespace(info=Info(**facts | changes), **builder)


@pytest.mark.parametrize(
    ("check", "trouble", "status", "mended"),
    [
        (machine_checks.memory, {"memory": 2 << 30}, "failed", {}),
        (machine_checks.memory, {"memory": 3 << 30}, "warned", {}),
        (machine_checks.user_ids, {"remapped": True}, "warned", {}),
        (machine_checks.limits, {"limits_cpu": False}, "warned", {}),
        (machine_checks.provenance, {}, "warned", {"driver_options": {"provenance-add-gha": "false"}}),
        (machine_checks.provenance, {}, "warned", {"buildx_version": "0.29.1-desktop.1"}),
        (machine_checks.provenance, {"buildx_version": "0.0.0+unknown"}, "warned", {"driver": "docker"}),
        (doctor.buildx, {"buildx_version": "0.0.0+unknown"}, "skipped", {}),
        (doctor.buildx, {"buildx_version": "0.12.1"}, "failed", {}),
        (doctor.emulated_ray, {"arch": "arm64"}, "warned", {}),
    ],
)
def test_doctor_names_what_an_engine_says_of_itself(check, trouble, status, mended, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert check.judge(engine_with(**trouble)).status == status
    assert check.run(engine_with(**mended), "machine", "static").remedy == ""


@pytest.mark.services
def test_too_little_memory_for_ray_stops_a_release_before_it_builds(project, monkeypatch):
    monkeypatch.setattr(Pipeline, "engine", engine_with(memory=2 << 30))
    assert "colima start --cpu 4 --memory 8" in cli("release", "--force", "--arch", "amd64", status=3).stderr


@pytest.mark.services
@pytest.mark.engine
def test_with_too_little_memory_level_quick_still_works(released, engine, native, tmp_path, monkeypatch):
    matrix = shutil.copytree(released.project.root, tmp_path / "copy") / "matrix.yaml"
    monkeypatch.setattr(Engine, "info", replace(engine.info, memory=2 << 30))
    smoke = ("smoke", RAY, "--force", "--arch", native, "-f", matrix)
    assert "--level quick" in cli(*smoke, status=3).stderr
    cli(*smoke, "--level", "quick")


@pytest.mark.services
@pytest.mark.engine
def test_a_builders_options_are_read(engine, tmp_path, monkeypatch):
    """It is never started, so no image is pulled for it."""
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path))
    run("docker", "buildx", "create", "--name", "ray", "--driver", "docker-container", "--driver-opt", "network=none")
    assert (Engine("ray").driver, Engine("ray").driver_options) == ("docker-container", {"network": "none"})


@pytest.mark.services
@pytest.mark.engine
@pytest.mark.long
def test_beside_20_busy_loops_a_sound_image_never_fails_and_a_broken_one_never_passes(released, native, tmp_path):
    sound = released.variant(native, Labels={})
    broken = released.variant(native, {"opt/ray/lib/python3.12/site-packages/ray/core/src/ray/raylet/.wh.raylet": ""})

    def smoke(image):
        folder = tmp_path / secrets.token_hex(4)
        folder.mkdir()
        return run(*COMMAND, "smoke", "--image", image, "--json", status=None, cwd=folder)

    with busy_loops(20, 3000):  # side by side, since one after the other they take half an hour
        *of_sound, of_broken = tasks.each(smoke, [sound, sound, sound, broken])
    for done in of_sound:
        assert done.returncode in (0, 3), json.loads(done.stdout)
    assert of_broken.returncode in (1, 3), json.loads(of_broken.stdout)
