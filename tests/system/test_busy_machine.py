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

from buildkit.checks.smoke import pressure
from buildkit.commands import doctor
from buildkit.docker.engine import Engine, Info
from buildkit.release import machine_checks
from buildkit.release.pipeline import Pipeline
from buildkit.util import tasks
from tests.support.builds import RAY
from tests.support.tools import COMMAND, cli, run


@contextmanager
def busy_loops(count, seconds):
    """Each in a session of its own: Linux may schedule a whole session as one task."""
    command = ["timeout", str(seconds), "sh", "-c", "while :; do :; done"]
    with ExitStack() as stack:
        for _ in range(count):
            loop = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(loop.terminate)
        yield


@pytest.mark.long  # brief, but it would starve the tests that run beside it
def test_busy_loops_are_measured_and_doctor_names_them(monkeypatch):
    monkeypatch.setattr(pressure, "_EVERY_SECONDS", 0.01)
    with busy_loops(8 * os.cpu_count(), 20), pressure.Gauge() as gauge:
        assert machine_checks.load.judge(None).status == "warned"
        assert tasks.poll(lambda: gauge.worst >= pressure.STARVED, 10)
    assert tasks.poll(lambda: machine_checks.load.judge(None).status == "passed", 10)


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
