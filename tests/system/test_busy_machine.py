"""What the machine or the emulator does is not held against the image."""

import json
import secrets
import shutil
from dataclasses import replace

import pytest

from buildkit.docker.engine import Engine
from buildkit.util import tasks
from tests.support.builds import RAY
from tests.support.machines import busy_loops
from tests.support.tools import COMMAND, cli, run


def test_with_too_little_memory_level_quick_still_works(released, engine, native, tmp_path, monkeypatch):
    matrix = shutil.copytree(released.project.root, tmp_path / "copy") / "matrix.yaml"
    monkeypatch.setattr(Engine, "info", replace(engine.info, memory=2 << 30))
    smoke = ("smoke", RAY, "--force", "--arch", native, "-f", matrix)
    assert "--level quick" in cli(*smoke, status=3).stderr
    cli(*smoke, "--level", "quick")


def test_a_builders_options_are_read(engine, tmp_path, monkeypatch):
    """It is never started, so no image is pulled for it."""
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path))
    run("docker", "buildx", "create", "--name", "ray", "--driver", "docker-container", "--driver-opt", "network=none")
    assert (Engine("ray").driver, Engine("ray").driver_options) == ("docker-container", {"network": "none"})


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
