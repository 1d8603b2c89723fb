"""One Ray node in a container, and the program in it that deploys Serve configs."""

import json
import queue
import secrets
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from packaging.version import Version

from buildkit.checks.smoke.ray import driver as smoke_driver
from buildkit.checks.smoke.ray import emulation
from buildkit.commands.local.container import LocalImage
from buildkit.errors import Failure
from buildkit.kuberay.pods import AGENT_PORT
from buildkit.kuberay.serve_config import Config
from buildkit.runtime.logs import SHOW_FATAL
from buildkit.util import tasks
from buildkit.util.progress import Progress

HTTP_PORT = 8000
DASHBOARD_PORT = 8265
LEAST_CPUS = 16
"""Ray's CPUs are only a count, and each deployment takes one unless it says otherwise."""

_FIRST_WITH_TOKENS = Version("2.52")
# The raylet waits only 15 s for each port that its agent chooses. In a Pod, KubeRay sets the port for metrics.
_EMULATED_PORTS = emulation.FIXED_PORTS | {"metrics-export-port": "52368"}
_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # as on a Mac, this makes the node's address 127.0.0.1
    "RAY_enable_worker_prestart": "0",  # or Ray starts a process for each of its CPUs
    "RAY_prestart_worker_first_driver": "0",
    "RAY_DEDUP_LOGS": "0",
    "PYTHONUNBUFFERED": "1",
}


def payload(name: str) -> str:
    """Return the text of a program in payloads/."""
    return Path(__file__).with_name("payloads").joinpath(f"{name}.py").read_text("utf-8")


def new_token(local: LocalImage) -> str | None:
    """Return a token for the node, or None if its Ray is too old to check one."""
    ray = local.target.image.ray
    return secrets.token_hex(32) if ray and Version(ray.version).release >= _FIRST_WITH_TOKENS.release else None


def _script(local: LocalImage) -> str:
    """The container's first process. It stays, so that something reaps Ray's processes."""
    cpus = max(local.engine.info.cpus, LEAST_CPUS)
    flags = ["--head", "--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1", f"--num-cpus={cpus}"]
    flags += [f"--dashboard-port={DASHBOARD_PORT}", f"--dashboard-agent-listen-port={AGENT_PORT}"]
    flags += [f"--{name}={port}" for name, port in _EMULATED_PORTS.items() if local.is_emulated]
    first = emulation.WRITE_PORT_FILE if local.is_emulated else ""
    start = f"ray start {' '.join(flags)} >/tmp/ray-start.log 2>&1 </dev/null"
    return f'{first}{start} || {{ cat /tmp/ray-start.log; {SHOW_FATAL}\nexit 1; }} >&2\npython -c "$1"; exit $?'


class Node:
    """Our end of the conversation with payloads/driver.py."""

    def __init__(self, process: "subprocess.Popen[bytes]", progress: Progress) -> None:
        self.has_reported = False
        self._process = process
        self._number = 0
        self._reports: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._last_lines: deque[str] = deque(maxlen=5)
        self._progress = progress
        self._logging = threading.Thread(target=self._pass_on_logs, daemon=True)
        self._logging.start()
        threading.Thread(target=self._read_reports, daemon=True).start()

    def _pass_on_logs(self) -> None:
        for line in self._process.stderr or ():
            self._last_lines.append(line.decode(errors="replace").rstrip())
            self._progress.note(self._last_lines[-1])

    def _read_reports(self) -> None:
        try:
            for line in self._process.stdout or ():
                with suppress(ValueError):  # a .pth file or sitecustomize may print before the driver starts
                    self._reports.put(json.loads(line))
        finally:
            self._reports.put(None)

    def deploy(self, config: Config) -> None:
        """Replace the applications. From now on, reports on earlier configs are dropped."""
        self._number += 1
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `report` says why the node has ended
            self._process.stdin.write(json.dumps({"number": self._number, "config": config}).encode() + b"\n")
            self._process.stdin.flush()

    def report(self) -> dict[str, Any] | None:
        """Wait a moment for news of the last config. Raises Failure if the node has ended."""
        tasks.checkpoint()
        try:
            report = self._reports.get(timeout=tasks.TICK)
        except queue.Empty:
            return None
        if report is None:
            self._logging.join(5)
            raise Failure(
                "\n".join(["the Ray node has ended.", *self._last_lines]),
                "If it ran out of memory, give Docker more. `ray-buildkit smoke` tests whether Ray works in the image.",
            )
        self.has_reported = True
        return report if report["number"] == self._number else None


@contextmanager
def started(
    local: LocalImage, env: Mapping[str, str], token: str | None, progress: Progress, *, offline: bool
) -> Iterator[Node]:
    """Start the node. No port of the container is published."""
    env = {**_ENV, **env, **({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if token else {})}
    driver = payload("driver")
    if local.is_emulated:
        env |= emulation.PATIENT | {emulation.NODE_ID: secrets.token_hex(28)}
        driver = smoke_driver.payload("usercustomize") + driver  # or QEMU hides the raylet from it
    options = ["--entrypoint=/bin/bash", *(["--network=none", "--hostname=localhost"] if offline else [])]
    command = ["-c", _script(local), "serve", driver]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with local.started(options, command, env, **pipes) as process:
        yield Node(process, progress)
