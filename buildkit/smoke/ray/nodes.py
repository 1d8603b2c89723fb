"""What KubeRay does inside a Ray image: how it starts a node, probes it, and waits for the head."""

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from buildkit.kuberay import known_problems
from buildkit.kuberay.pods import AGENT_PORT
from buildkit.smoke.lab import RESTRICTED, Container, Lab, LoadedImage
from buildkit.util import tasks

# Under QEMU, Python is over ten times slower than Ray's timeouts allow for. These go to containers only.
_PATIENT = {
    "RAY_agent_register_timeout_ms": "900000",
    "RAY_worker_register_timeout_seconds": "900",
    "RAY_health_check_timeout_ms": "60000",
    "RAY_raylet_start_wait_time_s": "600",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "900",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "900",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "600",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "600",
}
# An idle node looks for new log files ten times a second, and reports its statistics every few seconds. That
# takes much of a small machine when the node is emulated, or one of a dozen.
QUIET = {
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "30",
    "REPORTER_UPDATE_INTERVAL_MS": "30000",
}
_FEW_PROCESSES = {"RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1"}  # not eight, to read one file
# The raylet waits a fixed 15 s for its agent's port file, and then aborts. So the file is written for it.
_PORT_FILE = f"""(until session=$(compgen -G '/tmp/ray/session_2*'); do sleep 1; done
printf {AGENT_PORT} >"$session/dashboard_agent_listen_port_$RAY_OVERRIDE_NODE_ID_FOR_TESTING") & """
_FIXED_PORTS = ("--dashboard-agent-grpc-port=52366", "--runtime-env-agent-port=52367")


@dataclass(frozen=True)
class Node:
    """A Ray node in a container."""

    container: Container
    loaded: LoadedImage
    is_head: bool
    launched: float

    def wait_until_started(self) -> bool:
        def settled() -> bool:
            if "Ray runtime started" in self.container.logs():
                return True
            self.container.require_running()
            return False

        return tasks.poll(settled, self.loaded.patience(90), 3 if self.loaded.emulated else 1)

    def probe(self, command: str, seconds: float) -> float | None:
        """Wait for a probe to pass. Its best time of three, taken in the container; None if it never passes."""
        script = 'for _ in 1 2 3; do a=$EPOCHREALTIME; bash -c "$1" >/dev/null || exit; echo $a $EPOCHREALTIME; done'

        def attempt() -> list[float]:
            outcome = self.container.execute(["/bin/bash", "-c", script, "probe", command], 60)
            if outcome.code != 0:
                self.container.require_running()
                return []
            spans = (line.replace(",", ".").split() for line in outcome.output.splitlines()[-3:])
            return [float(end) - float(start) for start, end in spans]

        return min(tasks.poll(attempt, seconds, 3 if self.loaded.emulated else 1), default=None)


class Cluster:
    """Nodes that share a token. `patient` is for a cluster with any emulated node: the head sets its timeouts."""

    def __init__(self, lab: Lab, *, patient: bool) -> None:
        self.lab = lab
        self.env = {"RAY_AUTH_TOKEN": secrets.token_hex(32), **_FEW_PROCESSES, **(_PATIENT | QUIET if patient else {})}
        self.head: Node | None = None

    @property
    def address(self) -> str:
        assert self.head
        return f"{self.head.container.address}:6379"

    def start(
        self,
        loaded: LoadedImage,
        *,
        restricted: bool = False,
        cpus: int = 1,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Node:
        """The first node is the head, under the login shell of KubeRay up to v1.3; workers get the later shell."""
        is_head = self.head is None
        if is_head and any(each.when == "no-mode" for each in known_problems.of(loaded.scanned.ray_version or "")):
            self.env["RAY_AUTH_MODE"] = "token"
        words = [
            *(["--head", "--dashboard-host=0.0.0.0"] if is_head else [f"--address={self.address}"]),
            *("--block", f"--dashboard-agent-listen-port={AGENT_PORT}", "--metrics-export-port=8080"),
            *(f"--num-cpus={cpus}", "--memory=2000000000", "--object-store-memory=100000000", *flags),
            *(_FIXED_PORTS if loaded.emulated else ()),
        ]
        line = f"ulimit -n 65536; ray start {' '.join(words)}"
        env = {**self.env, **(env or {})}
        if loaded.emulated:
            line, env["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = _PORT_FILE + line, secrets.token_hex(28)
        if restricted:
            options |= {**RESTRICTED, "user": f"{self.lab.arbitrary_uid}:0", "tmpfs": ["/tmp:exec,mode=1777"]}
        role, shell = ("head", "-lc") if is_head else ("worker", "-c")
        container = self.lab.run(loaded, role, ["/bin/bash", shell, "--", line], env, shm_size="512m", **options)
        node = Node(container, loaded, is_head, time.monotonic())
        self.head = self.head or node
        return node
