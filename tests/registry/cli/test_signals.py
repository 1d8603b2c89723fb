"""A signal ends any command at once, with its JSON document and without a child."""

import json
import signal
import subprocess
import threading
import time

import psutil
import pytest

from buildkit.util import tasks
from tests.support.builds import tiny_operator
from tests.support.tools import COMMAND, cli, cli_json

# What is waited out here takes minutes. The limit is wide, so that a busy machine does not fail the test.
PATIENCE = 10


def interrupt(arguments, is_busy, report, ending=signal.SIGTERM):
    process = subprocess.Popen([*COMMAND, *arguments, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        assert tasks.poll(is_busy, 240, 0.1)
        children, started = psutil.Process(process.pid).children(recursive=True), time.monotonic()
        process.send_signal(ending)
        document = json.loads(process.communicate(timeout=PATIENCE)[0])
    finally:
        process.kill()
    report(f"{arguments[0]} ended {time.monotonic() - started:.1f} s after the signal")
    assert (process.returncode, document["error"]["status"]) == (130, 130)
    assert [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE] == []
    return children


@pytest.mark.services
@pytest.mark.parametrize("trouble", ["retries", "silence"])
def test_during_a_registrys_trouble(project, proxy, via, report, trouble):
    over = threading.Event()

    def hold_up(_, request):
        return over.wait(120) if trouble == "silence" else request.answer(503, headers={"Retry-After": "100"}) or True

    proxy.arm(hold_up)
    try:
        interrupt(
            ["publish", "--registry", via], lambda: len(proxy.seen) > 1 or (trouble == "silence" and proxy.seen), report
        )
    finally:
        over.set()


@pytest.mark.services
@pytest.mark.engine
def test_during_a_build(tmp_path, monkeypatch, engine, report):
    monkeypatch.chdir(tmp_path)
    tiny_operator(tmp_path, "localhost:5000")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/operator.Dockerfile.j2").write_text(
        "ARG BASE\nFROM --platform=$BUILDPLATFORM ${BASE}\nRUN echo sleeping now && sleep 600\n"
    )
    cli("lock")
    cli("render")
    log = tmp_path / ".ray-buildkit/logs/operator-v1.0.0-amd64.build.log"
    assert interrupt(["build"], lambda: log.exists() and "sleeping now\n" in log.read_text(), report)


@pytest.mark.parametrize("arguments", [["plan", "--absent"], ["absent"], ["lock", "--check", "--upgrade"], ["audit"]])
def test_a_usage_error_is_one_json_document(arguments):
    assert cli_json(*arguments, status=2)["error"]["status"] == 2
