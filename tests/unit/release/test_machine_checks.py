"""What `doctor` says of a busy or small machine."""

import os

import pytest

from buildkit.checks.smoke import pressure
from buildkit.commands import doctor
from buildkit.release import machine_checks
from buildkit.util import tasks
from tests.support.machines import busy_loops, engine_with


@pytest.mark.long  # brief, but it would starve the tests that run beside it
def test_busy_loops_are_measured_and_doctor_names_them(monkeypatch):
    monkeypatch.setattr(pressure, "_EVERY_SECONDS", 0.01)
    with busy_loops(8 * os.cpu_count(), 20), pressure.Gauge() as gauge:
        assert machine_checks.load.judge(None).status == "warned"
        assert tasks.poll(lambda: gauge.worst >= pressure.STARVED, 10)
    assert tasks.poll(lambda: machine_checks.load.judge(None).status == "passed", 10)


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
