"""Containers with no route out. A lab owns all that it starts, and removes it however the run ends."""

import copy
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from buildkit.docker.engine import Engine, EngineError
from buildkit.errors import NotReady
from buildkit.images.scanned import ScannedImage
from buildkit.kuberay import pods
from buildkit.registry.manifests import Content, Descriptor
from buildkit.results import Mode
from buildkit.runtime import emulator
from buildkit.runtime.logs import END_MARK, SHOW_FATAL
from buildkit.runtime.places import Container
from buildkit.state.archives import write_archive
from buildkit.util import files, tasks, versions
from buildkit.util.redact import redact

DEADLINE_LABEL = "io.ray-buildkit.deadline"
_FORKS_FROM = "2.61.0"
LIFETIME = 1800
LAST_TESTED = "ray-buildkit.invalid/last-tested"
"""Tagged by architecture. While it is in the engine, the next image's load passes over the layers that they share."""
# For work that may take what CPU the nodes leave over.
BACKGROUND: dict[str, Any] = {"cpu_shares": 256}
RESTRICTED = {"read_only": True, "cap_drop": ["ALL"], "security_options": ["no-new-privileges"]}
MAPPED_UID = 54321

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
    emulator_env: Mapping[str, str] = field(default_factory=dict)
    """What each of its containers tells QEMU."""
    forks: bool = False
    """Its nodes start their Python programs as forks. Such a node is quicker, and its failure decides nothing."""

    @property
    def may_fork(self) -> bool:
        """With forks, a task on Ray 2.58 hangs until its time is up. No other release before 2.61 has been tried."""
        return self.emulated and not versions.is_newer(_FORKS_FROM, self.scanned.ray_version or _FORKS_FROM)

    @property
    def target(self) -> str:
        return self.scanned.source.target

    @property
    def emulated(self) -> bool:
        return self.mode == "emulated"

    def patience(self, seconds: float) -> float:
        return seconds * (3 if self.forks else 6) if self.emulated else seconds

    def require_emulator(self, output: str) -> None:
        """The audit has shown that a program is for its platform, so if it cannot start, the machine is at fault."""
        if self.emulated and "exec format error" in output.lower():
            cause = f"this engine cannot run {self.scanned.arch} programs: QEMU is not registered."
            raise NotReady(cause, emulator.INSTALL_QEMU)


def _deadline(lifetime: int = LIFETIME) -> dict[str, str]:
    return {DEADLINE_LABEL: str(int(time.time()) + LIFETIME + lifetime)}


@contextmanager
def private_network(engine: Engine, *, route_out: bool = False) -> Iterator[str]:
    """Yield the name of a new network, which is removed when the block ends.

    What a killed run has left is removed first, once its time is up. Docker keeps a network that is still in use.
    """
    for kind in ("container", "network", "volume"):
        marked = engine.labelled(kind, DEADLINE_LABEL)
        engine.remove(kind, [name for name, end in marked.items() if end.isdecimal() and int(end) < time.time()])
    name = f"ray-buildkit-{secrets.token_hex(4)}"
    try:
        engine.create_network(name, _deadline(), route_out=route_out)
        yield name
    finally:
        engine.remove("network", [name])


@contextmanager
def temporary_image(engine: Engine, content: Content, image: Descriptor, purpose: str) -> Iterator[str]:
    """Put exactly this digest into the engine while the block runs, and yield its name, which no registry has."""
    name = f"ray-buildkit.invalid/{purpose}:{secrets.token_hex(6)}"
    try:
        with engine.loading() as archive:
            write_archive(content, image, name, archive)
        yield name
    finally:
        engine.remove_image(name)


class Lab:
    """A network with no route out, and all that is started on it."""

    def __init__(self, engine: Engine, logs: Path) -> None:
        self.engine = engine
        self.logs = logs
        self._labels = _deadline()
        self._containers: list[Container] = []
        self._volumes: list[str] = []
        self._parts: list[Lab] = []
        self.is_abandoned = False
        self._held = ExitStack()

    def __enter__(self) -> Self:
        self._name = self._held.enter_context(private_network(self.engine))
        return self

    def part(self, taken: Sequence[Container] = ()) -> "Lab":
        """Return a lab on the same network, whose containers can be removed by themselves. It starts with `taken`."""
        part = copy.copy(self)
        part._containers, part._parts = list(taken), []
        self._containers[:] = [container for container in self._containers if container not in taken]
        self._parts.append(part)
        return part

    def _with_parts(self) -> list["Lab"]:
        return [self, *(lab for part in self._parts for lab in part._with_parts())]

    def abandon(self) -> None:
        """Remove the containers, and start no more. Whatever still works here meets an `EngineError`."""
        for lab in self._with_parts():
            lab.is_abandoned = True
        self.clear()

    def clear(self) -> None:
        """Remove the containers so far."""
        for lab in self._with_parts():
            lab.remove(lab._containers.copy())

    def remove(self, containers: Sequence[Container]) -> None:
        """Remove containers whose logs are not needed."""
        self.engine.remove("container", [container.name for container in containers])
        for container in containers:
            with suppress(ValueError):  # Another thread may have abandoned this lab meanwhile.
                self._containers.remove(container)

    def __exit__(self, *_: object) -> None:
        with self._held:
            self.clear()
            self.engine.remove("volume", self._volumes)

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
        """Put the audited digest into the engine."""
        source = scanned.source
        image = self._held.enter_context(temporary_image(self.engine, source.content, source.descriptor, "smoke"))
        if scanned.arch == self.engine.info.arch:
            return LoadedImage(scanned, image, "native")
        program = next(filter(scanned.which, ("/bin/bash", "/manager")), None)
        env = emulator.cpu_env(self.engine, image, scanned.arch, program) if program else {}
        return LoadedImage(scanned, image, "emulated", env)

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
        options = {"networks": [self._name], "labels": self._labels, **options}
        if not self.is_abandoned:
            self.engine.start(container.name, image, command, **options)
        if self.is_abandoned:
            container.remove()
            raise EngineError(f"the {role} is no longer needed.")
        return container

    def supervise(
        self, role: str, image: str, command: Sequence[str], *, lifetime: int = LIFETIME, **options: Any
    ) -> Container:
        arguments = ["-c", _SUPERVISOR, "supervisor", str(lifetime), *command]
        return self.start(role, image, arguments, entrypoint="/bin/bash", **{"labels": _deadline(lifetime), **options})

    def run(
        self,
        loaded: LoadedImage,
        role: str,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Container:
        """Start a command in a Ray image, in place of its entrypoint, as KubeRay does."""
        env = {"RAY_USAGE_STATS_ENABLED": "0", **loaded.emulator_env, **(env or {})}
        arch = loaded.scanned.arch
        return self.supervise(f"{arch} {role}", loaded.image, command, envs=env, platform=f"linux/{arch}", **options)

    def idle(self, loaded: LoadedImage, role: str, env: Mapping[str, str] | None = None, **options: Any) -> Container:
        """Start a container of a Ray image that waits for commands, and leaves the CPU to the nodes."""
        return self.run(loaded, role, ["sleep", "infinity"], env, **BACKGROUND, **options)

    def keep_logs(self, folder: Path | None = None) -> None:
        for index, container in enumerate(each for lab in self._with_parts() for each in lab._containers):
            text = container.logs() + container.execute(["/bin/bash", "-c", _RAY_LOGS], 30).output
            files.write_atomic((folder or self.logs) / f"{index}-{container.role.replace(' ', '-')}.log", redact(text))
