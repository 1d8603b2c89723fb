"""Which failures of KubeRay's init container a busy machine can excuse."""

from unittest.mock import Mock

import pytest

from buildkit.checks.smoke.ray import init_checks


@pytest.mark.parametrize(
    ("said", "status", "timed_out"),
    [
        ("", 1, True),
        ("", 124, True),
        ("ray.exceptions.RpcError: Timed out while waiting for GCS to become available.", 1, True),
        ("ModuleNotFoundError: No module named 'click'", 1, False),
        ("", 139, False),
    ],
)
def test_only_a_late_health_check_counts_as_a_timeout(said, status, timed_out):
    member = Mock(**{"loaded.emulated": False, "loaded.patience.return_value": 1, "cluster.env": {}})
    container = member.cluster.lab.run.return_value
    container.finish.return_value.oom_killed = False
    container.logs.return_value = f"{said}\ncode={status} peak=1\n"
    found = init_checks._init_container(member, "head:6379", live=True)
    assert (found.status, found.timed_out) == ("failed", timed_out)
