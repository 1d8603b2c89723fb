"""Start a Ray node in a container as KubeRay would, probe it, and wait for it."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from buildkit.kuberay import pods
from buildkit.kuberay.pods import AGENT_PORT, RAYLET_PROBE
from buildkit.runtime import emulator, forks, payload
from buildkit.runtime.lab import RESTRICTED, Lab, LoadedImage
from buildkit.runtime.places import Container
from buildkit.util import tasks

NO_IDLE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
"""Without these, Ray starts a process for each of its CPUs."""
_FEW_PROCESSES = {"RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1"}  # not eight, to read one file


def start_line(flags: Sequence[str], *, emulated: bool) -> str:
    """Return the script for bash that ends in `ray start`. An emulated node also needs `emulator.PATIENT`."""
    ports = {"dashboard-agent-listen-port": AGENT_PORT, **(emulator.FIXED_PORTS if emulated else {})}
    words = [*flags, *(f"--{name}={port}" for name, port in ports.items())]
    return f"{emulator.BEFORE_RAY_START if emulated else ''}ulimit -n 65536; ray start {' '.join(words)}"


def new_token() -> str:
    """Return a token for one cluster."""
    return secrets.token_hex(32)


def token_env(token: str) -> dict[str, str]:
    """Return the variables with which a node asks for this token, and a driver gives it."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}


@dataclass(frozen=True)
class RayNode:
    """A Ray node in a container."""

    container: Container
    loaded: LoadedImage
    is_head: bool

    def call(self, function: str, timeout: float, **arguments: Any) -> Any:
        """Call a function of payloads/ that drives Ray."""
        python = forks.python(self.loaded, "ray.serve" if function.startswith("applications.") else "ray")
        return payload.call(self.container, function, timeout, python=python, **arguments)

    def wait_until_started(self) -> bool:
        """A worker with forks joins its head only now, so wait for the head first."""
        if self.loaded.forks and not self.is_head:
            forks.let_start(self.container)

        def settled() -> bool:
            if "Ray runtime started" in self.container.logs():
                return True
            self.container.require_running()
            return False

        return tasks.poll(settled, self.loaded.patience(90), self._pause)

    def wait_for_agent(self, head: "RayNode") -> None:
        """Each emulated probe costs a second of the CPU that the agent needs to start, so a native head asks."""
        remote = RAYLET_PROBE.replace("localhost", self.container.address)
        tasks.poll(lambda: head.probe(remote, 0) or not self.container.state().running, 300, 2)

    def probe(self, command: str, seconds: float) -> float | None:
        """Wait for a probe to pass. Its best time, taken in the container; None if it never passes."""
        tries = 1 if self.loaded.emulated else 3  # Under emulation the time does not count.
        timed = 'a=$EPOCHREALTIME; bash -c "$1" >/dev/null || exit; echo $a $EPOCHREALTIME'
        script = f"for _ in {{1..{tries}}}; do {timed}; done"

        def attempt() -> list[float]:
            outcome = self.container.execute(["/bin/bash", "-c", script, "probe", command], 60)
            if outcome.code != 0:
                self.container.require_running()
                return []
            spans = (line.replace(",", ".").split() for line in outcome.output.splitlines()[-tries:])
            return [float(end) - float(start) for start, end in spans]

        return min(tasks.poll(attempt, seconds, self._pause), default=None)

    @property
    def _pause(self) -> float:
        return 3 if self.loaded.emulated and not self.loaded.forks else 1


class Cluster:
    """Nodes that share a token, if their Ray has one. With any emulated node it must be `patient`, from its head on."""

    def __init__(self, lab: Lab, *, patient: bool) -> None:
        self.lab = lab
        self.token = new_token()
        self.env = _FEW_PROCESSES | (emulator.PATIENT | emulator.QUIET if patient else {})
        self.head: RayNode | None = None

    @property
    def address(self) -> str:
        assert self.head
        return f"{self.head.container.address}:6379"

    def lend_head(self, native: LoadedImage, guest: LoadedImage, env: Mapping[str, str], *, dashboard: bool) -> RayNode:
        """A head is very slow under QEMU, so an emulated node gets a native one, which has no CPUs and is not judged.

        Only submitted jobs and the state API need its dashboard, which is a dozen processes.
        """
        flags = ["--include-dashboard=false"] if guest.forks and not dashboard else []
        env = {**NO_IDLE_WORKERS, **(forks.NO_JEMALLOC if guest.forks else {}), **env}
        return self.start(replace(native, forks=guest.forks), cpus=0, flags=flags, env=env)

    def start(
        self,
        loaded: LoadedImage,
        *,
        restricted: bool = False,
        cpus: int = 1,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> RayNode:
        """The first node is the head, under the login shell of KubeRay up to v1.3; workers get the later shell."""
        is_head = self.head is None
        if is_head and pods.has_token(loaded.scanned.ray_version or ""):
            self.env |= token_env(self.token)
        words = [
            *(["--head", "--dashboard-host=0.0.0.0"] if is_head else [f"--address={self.address}"]),
            *("--block", "--metrics-export-port=8080", f"--num-cpus={cpus}"),
            *("--memory=2000000000", "--object-store-memory=100000000", *flags),
        ]
        line, env = start_line(words, emulated=loaded.emulated), {**self.env, **(env or {})}
        if loaded.forks:
            line, env = forks.WAIT + line, forks.with_path(loaded, NO_IDLE_WORKERS | forks.CALM | env)
        if restricted:
            options |= {**RESTRICTED, "user": f"{self.lab.arbitrary_uid}:0", "tmpfs": ["/tmp:exec,mode=1777"]}
        is_lent = (
            loaded.forks and not loaded.emulated
        )  # A login shell's variables would need interpreters of their own.
        role, shell = "head" if is_head else "worker", "-lc" if is_head and not is_lent else "-c"
        container = self.lab.run(loaded, role, ["/bin/bash", shell, "--", line], env, shm_size="512m", **options)
        if loaded.forks:
            forks.install(container, start=is_head)
        node = RayNode(container, loaded, is_head)
        self.head = self.head or node
        return node
