"""Containers with no route out. A lab owns all that it starts, and removes it however the run ends."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from buildkit.docker.engine import ContainerState, Engine, EngineError, Outcome
from buildkit.images.scanned import ScannedImage
from buildkit.kuberay import pods
from buildkit.results import Mode, Rejected
from buildkit.runtime.logs import END_MARK, SHOW_FATAL
from buildkit.runtime.logs import last_words as last_words
from buildkit.state.store import write_archive
from buildkit.util import files, tasks
from buildkit.util.redact import redact

DEADLINE_LABEL = "io.ray-buildkit.deadline"
LIFETIME = 1800
LAST_TESTED = "ray-buildkit.invalid/last-tested"
"""Tagged by architecture. While it is in the engine, the next image's load passes over the layers that they share."""
# For work that may take what CPU the nodes leave over.
BACKGROUND: dict[str, Any] = {"cpu_shares": 256}
RESTRICTED = {"read_only": True, "cap_drop": ["ALL"], "security_options": ["no-new-privileges"]}
MAPPED_UID = 54321
# Graviton2's CPU is much faster to emulate than QEMU's default, and the oldest that users run.
ARM_CPU = "neoverse-n1"

# The first process of a container that has bash. It ends at the deadline even if this program is killed,
# and it shows Ray's own logs when the command ends.
_SUPERVISOR = f"""
"${{@:2}}" & sleep "$1" & wait -n; code=$?
echo "{END_MARK} $code"
{SHOW_FATAL}
tail -n 15 /tmp/ray/session_latest/logs/{{raylet.err,gcs_server.err,dashboard_agent.log}} 2>/dev/null
exit $code
"""
_RAY_LOGS = "tail -n 200 /tmp/ray/session_latest/logs/{*.{err,log,out},serve/*.log} 2>/dev/null"


@dataclass(frozen=True)
class LoadedImage:
    """One architecture of an image that is loaded into the engine."""

    scanned: ScannedImage
    image: str
    mode: Mode
    cpu: str | None = None
    """The CPU model to ask of QEMU."""

    @property
    def target(self) -> str:
        return self.scanned.source.target

    @property
    def emulated(self) -> bool:
        return self.mode == "emulated"

    def patience(self, seconds: float) -> float:
        return seconds * 6 if self.emulated else seconds


@dataclass(frozen=True)
class Container:
    """A container of a lab."""

    engine: Engine
    name: str
    role: str

    def execute(self, command: Sequence[str], timeout: float, stdin: bytes = b"") -> Outcome:
        return self.engine.execute(self.name, command, timeout, stdin)

    def require(self, command: Sequence[str], timeout: float, what: str, stdin: bytes = b"") -> str:
        """The output of a command that must succeed."""
        return self.require_success(self.execute(command, timeout, stdin), timeout, what)

    def require_success(self, outcome: Outcome, timeout: float, what: str) -> str:
        if outcome.code != 0:
            self.require_running()
            how = f"took more than {timeout:.0f} s" if outcome.code is None else f"ended with status {outcome.code}"
            raise Rejected(f"{what} {how}: {last_words(outcome.output)}")
        return outcome.output

    def state(self) -> ContainerState:
        return self.engine.state(self.name)

    def require_running(self) -> None:
        if not (state := self.state()).running:
            how = "was OOM-killed" if state.oom_killed else f"ended with status {state.code}"
            raise Rejected(f"the {self.role} {how}: {last_words(self.logs(), 5)}")

    def logs(self) -> str:
        return self.engine.logs(self.name)

    def cause(self) -> str:
        """Why Ray does not come up in a container that still runs."""
        return last_words(f"{self.logs()}\n{END_MARK}\n{self.execute(['/bin/bash', '-c', SHOW_FATAL], 30).output}")

    def finish(self, timeout: float) -> ContainerState:
        self.engine.wait(self.name, timeout)
        return self.state()

    def remove(self) -> None:
        self.engine.remove("container", [self.name])

    @cached_property
    def address(self) -> str:
        return self.state().address


class Lab:
    """A network with no route out, and all that is started on it."""

    def __init__(self, engine: Engine, logs: Path) -> None:
        self.engine = engine
        self.logs = logs
        self._name = f"ray-buildkit-{secrets.token_hex(4)}"
        self._labels = {DEADLINE_LABEL: str(int(time.time()) + 2 * LIFETIME)}
        self._containers: list[Container] = []
        self._volumes: list[str] = []
        self._images: list[str] = []

    def __enter__(self) -> Self:
        for kind in ("container", "network", "volume"):  # what a killed run left, once its time is up
            marked = self.engine.labelled(kind, DEADLINE_LABEL)
            self.engine.remove(kind, [n for n, end in marked.items() if end.isdecimal() and int(end) < time.time()])
        try:
            self.engine.create_network(self._name, self._labels)
        except BaseException:
            self.engine.remove("network", [self._name])
            raise
        return self

    def clear(self) -> None:
        """Remove the containers so far."""
        self.remove(self._containers.copy())

    def remove(self, containers: Sequence[Container]) -> None:
        """Remove containers whose logs are not needed."""
        self.engine.remove("container", [container.name for container in containers])
        for container in containers:
            self._containers.remove(container)

    def __exit__(self, *_: object) -> None:
        self.clear()
        self.engine.remove("network", [self._name])
        self.engine.remove("volume", self._volumes)
        for image in self._images:
            self.engine.remove_image(image)

    @contextmanager
    def keeping(self, all_loaded: Sequence[LoadedImage]) -> Iterator[None]:
        """These become the last tested. Removing those before them takes a while, so the block runs meanwhile."""
        names = {f"{LAST_TESTED}:{loaded.scanned.arch}": loaded.image for loaded in all_loaded}
        with ThreadPoolExecutor(1) as pool:
            pool.map(self.engine.remove_image, names)
            yield
        for name, image in names.items():
            self.engine.tag(image, name)

    def load(self, scanned: ScannedImage) -> LoadedImage:
        """Put exactly the audited digest into the engine, under a name that no registry has."""
        image = f"ray-buildkit.invalid/smoke:{self._name}-{secrets.token_hex(3)}"
        self._images.append(image)
        with self.engine.loading() as archive:
            write_archive(scanned.source.content, scanned.source.descriptor, image, archive)
        if scanned.arch == self.engine.info.arch:
            return LoadedImage(scanned, image, "native")
        has_model = scanned.arch == "arm64" and ARM_CPU in self._cpu_models(scanned, image)
        return LoadedImage(scanned, image, "emulated", ARM_CPU if has_model else None)

    def _cpu_models(self, scanned: ScannedImage, image: str) -> list[str]:
        """Asked for the model `help`, QEMU lists its models in place of running the program."""
        program = next(filter(scanned.which, ("/bin/bash", "/manager")), None)
        if program is None:
            return []
        options = {"entrypoint": program, "envs": {"QEMU_CPU": "help"}, "platform": f"linux/{scanned.arch}"}
        try:
            container = self.start("emulator", image, ["--help"], **options)
        except EngineError:  # the image's own checks will say why it cannot start
            return []
        container.finish(60)
        said = container.logs()
        self.remove([container])
        return said.split()

    @property
    def arbitrary_uid(self) -> int:
        """A uid that no image knows: OpenShift's kind, or else one that a remapped engine can start."""
        return MAPPED_UID if self.engine.info.remapped else pods.ARBITRARY_UID

    def volume(self, role: str) -> str:
        name = f"{self._name}-{role}"
        self._volumes.append(name)
        self.engine.create_volume(name, self._labels)
        return name

    def start(self, role: str, image: str, command: Sequence[str], **options: Any) -> Container:
        tasks.checkpoint()
        container = Container(self.engine, f"{self._name}-{secrets.token_hex(3)}", role)
        self._containers.append(container)
        self.engine.start(
            container.name, image, command, **{"networks": [self._name], "labels": self._labels, **options}
        )
        return container

    def supervise(self, role: str, image: str, command: Sequence[str], **options: Any) -> Container:
        arguments = ["-c", _SUPERVISOR, "supervisor", str(LIFETIME), *command]
        return self.start(role, image, arguments, entrypoint="/bin/bash", **options)

    def run(
        self,
        loaded: LoadedImage,
        role: str,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Container:
        """Start a command in a Ray image, in place of its entrypoint, as KubeRay does."""
        env = {"RAY_USAGE_STATS_ENABLED": "0", **emulator_env(loaded), **(env or {})}
        arch = loaded.scanned.arch
        return self.supervise(f"{arch} {role}", loaded.image, command, envs=env, platform=f"linux/{arch}", **options)

    def keep_logs(self) -> None:
        for index, container in enumerate(self._containers):
            text = container.logs() + container.execute(["/bin/bash", "-c", _RAY_LOGS], 30).output
            files.write_atomic(self.logs / f"{index}-{container.role.replace(' ', '-')}.log", redact(text))


def emulator_env(loaded: LoadedImage) -> dict[str, str]:
    """What the emulator is told."""
    return {"QEMU_CPU": loaded.cpu} if loaded.cpu else {}
