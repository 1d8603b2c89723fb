"""One Ray node in a container, and the program in it that deploys Serve configs."""

import queue
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from buildkit.commands.local.container import LocalImage
from buildkit.errors import Failure
from buildkit.kuberay import pods
from buildkit.kuberay.serve_config import Config
from buildkit.runtime import emulator, nodes, payload
from buildkit.runtime.logs import SHOW_FATAL
from buildkit.util import tasks
from buildkit.util.progress import Progress

HTTP_PORT = 8000
DASHBOARD_PORT = 8265
LEAST_CPUS = 16
"""Ray's CPUs are only a count, and each deployment takes one unless it says otherwise."""

_METRICS_PORT = 52368  # KubeRay's is 8080, which an app may want.
_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # as on a Mac, this makes the node's address 127.0.0.1
    **nodes.NO_IDLE_WORKERS,
    "RAY_DEDUP_LOGS": "0",
    "PYTHONUNBUFFERED": "1",
}


def new_token(local: LocalImage) -> str | None:
    """Return a token for the node, or None if its Ray is too old to check one."""
    ray = local.target.image.ray
    return nodes.new_token() if ray and pods.has_token(ray.ray_version) else None


def _script(local: LocalImage) -> str:
    """The container's first process. It stays, so that something reaps Ray's processes."""
    cpus = max(local.engine.info.cpus, LEAST_CPUS)
    flags = ["--head", "--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1", f"--num-cpus={cpus}"]
    flags += [f"--dashboard-port={DASHBOARD_PORT}", f"--metrics-export-port={_METRICS_PORT}"]
    start = f"{{ {nodes.start_line(flags, emulated=local.is_emulated)}; }} >/tmp/ray-start.log 2>&1 </dev/null"
    return f'{start} || {{ cat /tmp/ray-start.log; {SHOW_FATAL}\nexit 1; }} >&2\n"$@"; exit $?'


class ServeNode:
    """Our end of the conversation with `follow_orders` in payloads/applications.py."""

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
        self._write(payload.opening())

    def _pass_on_logs(self) -> None:
        for line in self._process.stderr or ():
            self._last_lines.append(line.decode(errors="replace").rstrip())
            self._progress.note(self._last_lines[-1])

    def _read_reports(self) -> None:
        try:
            for report in payload.answers(line.decode(errors="replace") for line in self._process.stdout or ()):
                self._reports.put(report)
        finally:
            self._reports.put(None)

    def _write(self, message: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `report` says why the node has ended
            self._process.stdin.write(message)
            self._process.stdin.flush()

    def deploy(self, config: Config) -> None:
        """Replace the applications. From now on, reports on earlier configs are dropped."""
        self._number += 1
        self._write(payload.message({"number": self._number, "config": config}))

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
) -> Iterator[ServeNode]:
    """Start the node. No port of the container is published."""
    env = {
        **_ENV,
        **env,
        **(nodes.token_env(token) if token else {}),
        **(emulator.PATIENT if local.is_emulated else {}),
    }
    options = ["--entrypoint=/bin/bash", *(["--hostname=localhost"] if offline else [])]
    command = ["-c", _script(local), "serve", *payload.command("applications.follow_orders")]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with local.started(options, command, env, offline=offline, **pipes) as process:
        yield ServeNode(process, progress)
