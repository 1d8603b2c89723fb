"""Level full, against releases whose autoscalers are known to differ, and against autoscalers that misbehave."""

import pytest

from tests.support import images
from tests.support.builds import built
from tests.support.tools import cli_json, failed

pytestmark = pytest.mark.long
CONFIG = "/opt/ray/lib/python3.12/site-packages/ray/autoscaler/_private/kuberay/autoscaling_config.py"
MISCONFIGURED = b"""
import os
_sound = _node_type_from_group_spec

def _node_type_from_group_spec(group_spec, is_head):
    node_type = _sound(group_spec, is_head)
    if not is_head and os.environ["RAY_enable_autoscaler_v2"] == "0":
        node_type["min_workers"] = 0
    elif not is_head and node_type["min_workers"]:
        node_type["resources"]["CPU"] = 4
    return node_type
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, foreign):
    """The autoscaler of 2.40.0 is tested beside an emulated half, and that of 2.41.0 alone."""
    return built(
        tmp_path_factory.mktemp("autoscaler"),
        f"{{versions: [2.40.0, 2.41.0], python: 3.12, exclude: [{{ray: 2.41.0, arch: {foreign}}}]}}",
    )


def test_ray_2_40_stalls_on_v2_alone_and_2_41_passes(project):
    def full(version, status):
        return cli_json(
            "smoke", "--level", "full", "-f", project.root / "matrix.yaml", f"ray-{version}-*", status=status
        )["results"]

    found = failed(full("2.40.0", 1))
    assert list(found) == ["autoscaler-v2-scale-up"]
    assert "requests overwrite each other" in found["autoscaler-v2-scale-up"]
    assert "scale-v2" in next(project.logs.glob("ray-2.40.0-*/autoscaler/*autoscaler-v2.log")).read_text()
    assert [result["status"] for result in full("2.41.0", 0) if result["check"].startswith("autoscaler")] == [
        "passed"
    ] * 6


def test_an_autoscaler_that_ignores_min_replicas_or_overrates_its_workers(
    project, native, prefix, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    image = project.receipts.get(f"ray-2.41.0-py312-cpu-{native}").image
    source = images.read(project.store, image, CONFIG)
    broken = images.push(
        project.store,
        f"{prefix}/ray:broken",
        images.make(project.store, native, {CONFIG: source + MISCONFIGURED}, parent=image),
    )
    found = failed(cli_json("smoke", "--level", "full", "--image", broken, status=1)["results"])
    assert list(found) == ["autoscaler-v1-scale-down", "autoscaler-v2-infeasible-request"]
