"""A release on a machine that cannot run Ray."""

from buildkit.release.pipeline import Pipeline
from tests.support.machines import engine_with
from tests.support.tools import cli


def test_too_little_memory_for_ray_stops_a_release_before_it_builds(project, monkeypatch):
    monkeypatch.setattr(Pipeline, "engine", engine_with(memory=2 << 30))
    assert "colima start --cpu 4 --memory 8" in cli("release", "--force", "--arch", "amd64", status=3).stderr
