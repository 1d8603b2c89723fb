"""What KubeRay does inside a Ray image: how it starts a node, probes it, and waits for the head."""

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from buildkit.checks.smoke.ray.emulation import FIXED_PORTS, NODE_ID, PATIENT, QUIET, WRITE_PORT_FILE
from buildkit.kuberay import known_problems
from buildkit.kuberay.pods import AGENT_PORT, RAYLET_PROBE
from buildkit.runtime.lab import RESTRICTED, Container, Lab, LoadedImage
from buildkit.util import tasks

_FEW_PROCESSES = {"RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1"}  # not eight, to read one file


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

    def wait_for_agent(self, head: "Node") -> None:
        """Each emulated probe costs a second of the CPU that the agent needs to start, so a native head asks."""
        remote = RAYLET_PROBE.replace("localhost", self.container.address)
        tasks.poll(lambda: head.probe(remote, 0) or not self.container.state().running, 300, 2)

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
        self.env = {"RAY_AUTH_TOKEN": secrets.token_hex(32), **_FEW_PROCESSES, **(PATIENT | QUIET if patient else {})}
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
            *(f"--{name}={port}" for name, port in FIXED_PORTS.items() if loaded.emulated),
        ]
        line = f"ulimit -n 65536; ray start {' '.join(words)}"
        env = {**self.env, **(env or {})}
        if loaded.emulated:
            line, env[NODE_ID] = WRITE_PORT_FILE + line, secrets.token_hex(28)
        if restricted:
            options |= {**RESTRICTED, "user": f"{self.lab.arbitrary_uid}:0", "tmpfs": ["/tmp:exec,mode=1777"]}
        role, shell = ("head", "-lc") if is_head else ("worker", "-c")
        container = self.lab.run(loaded, role, ["/bin/bash", shell, "--", line], env, shm_size="512m", **options)
        node = Node(container, loaded, is_head, time.monotonic())
        self.head = self.head or node
        return node
