"""Ending a command by a signal."""

import json
import signal
import subprocess
import time

import psutil

from buildkit.util import tasks
from tests.support.tools import COMMAND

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
