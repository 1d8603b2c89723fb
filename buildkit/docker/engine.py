"""The one gateway to Docker.

python-on-whales gives no call a timeout and no way to stop it, so calls that may take long go through its
command line prefix instead.
"""

import os
import re
import secrets
import subprocess
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from buildkit.errors import Failure, NotReady
from buildkit.util import arch, network, processes, tasks

INSTALL = (
    "Linux: install Docker Engine 25 or newer with buildx, start it, and join the docker group. "
    "Docker Desktop: start it. Colima: `colima start --cpu 4 --memory 8`."
)
INSTALL_BUILDX = (
    "Linux: install docker-buildx or docker-buildx-plugin. Docker Desktop: update it. "
    "Colima: `brew install docker-buildx`, then follow its note on cliPluginsExtraDirs."
)
_MTU = "com.docker.network.driver.mtu"


class EngineError(Failure):
    """Docker refused a call."""

    def __init__(self, cause: str, remedy: str = "", *, said: str = "") -> None:
        super().__init__(cause, remedy)
        self.said = said
        """Docker's own words."""


@dataclass(frozen=True)
class Info:
    """What the engine says of itself."""

    version: str
    arch: str
    containerd_store: bool
    cpus: int
    memory: int
    root: str
    remapped: bool = False
    """Rootless, or with userns-remap: containers have only 65,536 user ids."""
    limits_memory: bool = True
    limits_cpu: bool = True


@dataclass(frozen=True)
class BuildRequest:
    """One call of buildx."""

    folder: Path
    arch: str
    output: Mapping[str, str]
    arguments: Mapping[str, str]
    contexts: Mapping[str, Path] = field(default_factory=dict)
    secrets: Mapping[str, Path] = field(default_factory=dict)
    provenance: bool = False
    use_cache: bool = True
    cache_from: Mapping[str, str] | None = None
    cache_to: Mapping[str, str] | None = None
    stage: str | None = None
    """The stage to build, if not the last one."""
    uncached_stage: str | None = None
    """A stage whose steps run even if the builder's cache has them."""


@dataclass(frozen=True)
class CommandResult:
    """What a command did."""

    code: int | None
    """None if the deadline passed first."""
    output: str


@dataclass(frozen=True)
class ContainerState:
    """What `docker inspect` says of a container."""

    running: bool
    code: int
    oom_killed: bool
    address: str


def _csv(options: Mapping[str, str]) -> str:
    """buildx reads these options as CSV; quoting each field keeps a comma in a path from adding one."""
    return ",".join('"' + f"{key}={value}".replace('"', '""') + '"' for key, value in options.items())


@contextmanager
def _translated(doing: str) -> Iterator[None]:
    from python_on_whales.client_config import ClientNotFoundError
    from python_on_whales.exceptions import DockerException

    try:
        yield
    except ClientNotFoundError:
        raise NotReady("the docker command is not installed.", INSTALL) from None
    except DockerException as error:
        # The exception's own text holds the whole command line, and with it any secret.
        said = "\n".join((error.stderr or "").strip().splitlines()[:4])
        raise EngineError(f"Docker could not {doing}: {said}", "Run `ray-buildkit doctor`.", said=said) from None


class Engine:
    """The engine that the docker command reaches, and one of its builders."""

    def __init__(self, builder: str | None = None) -> None:
        from python_on_whales import DockerClient  # slow to import, and a run with nothing to do needs no engine

        self.builder = builder
        self._docker = DockerClient()

    def _command(self, *words: str) -> list[str]:
        with _translated("start"):
            return [*map(str, self._docker.docker_cmd), *words]

    def command_line(self, *words: str) -> list[str]:
        """Return a docker command, for a caller that must own its streams."""
        return self._command(*words)

    def _call(self, *words: str, timeout: float, stdin: bytes = b"", interruptible: bool = True) -> CommandResult:
        command = self._command(*words)
        done = processes.run(command, timeout=timeout, stdin=stdin, one_stream=True, interruptible=interruptible)
        return CommandResult(done.code, done.stdout)

    @cached_property
    def info(self) -> Info:
        ping = self._call("version", "--format", "{{.Server.Version}}", timeout=30)
        if ping.code != 0:
            raise NotReady(f"no Docker engine answers: {ping.output.strip() or 'it timed out'}", INSTALL)
        with _translated("describe itself"):
            info = self._docker.system.info()
        try:
            native = arch.normalize(info.architecture or "")
        except ValueError:
            raise NotReady(f"the engine runs on {info.architecture}.", "Use an amd64 or arm64 machine.") from None
        return Info(
            version=ping.output.strip(),
            arch=native,
            containerd_store="io.containerd.snapshotter" in str(info.driver_status),
            cpus=info.n_cpu or 1,
            memory=info.mem_total or 0,
            root=str(info.docker_root_dir),
            remapped=bool({"name=userns", "name=rootless"} & set(info.security_options or ())),
            limits_memory=info.memory_limit is not False,
            limits_cpu=info.cpu_cfs_quota is not False,
        )

    @cached_property
    def buildx_version(self) -> str:
        answer = self._call("buildx", "version", timeout=30)
        if answer.code != 0:
            raise NotReady("docker buildx is not installed.", INSTALL_BUILDX)
        return answer.output.split()[1].lstrip("v")

    @cached_property
    def _builder(self) -> dict[str, str]:
        answer = self._call("buildx", "inspect", *([self.builder] if self.builder else []), timeout=60)
        fields = dict(re.findall(r"^([\w ]+): +(.*)$", answer.output, re.M))
        if answer.code != 0 or "Driver" not in fields:
            raise NotReady(f"the builder cannot be used: {answer.output.strip()}", "`docker buildx ls` lists them.")
        return fields

    @cached_property
    def driver(self) -> str:
        return self._builder["Driver"].strip()

    @cached_property
    def driver_options(self) -> dict[str, str]:
        """What the builder was given with --driver-opt."""
        return dict(re.findall(r'(\S+?)="(.*?)"', self._builder.get("Driver Options", "")))

    @cached_property
    def runnable(self) -> set[str]:
        """The architectures that the builders say they can run, natively or emulated."""
        listing = self._call("buildx", "ls", timeout=60).output
        return {name for name in arch.ARCHITECTURES if f"linux/{name}" in listing}

    @property
    def exports_oci(self) -> bool:
        return self.driver != "docker" or self.info.containerd_store

    @cached_property
    def has_bridge(self) -> bool:
        return self._call("network", "inspect", "bridge", timeout=30).code == 0

    def _bridge_option(self, name: str) -> str:
        answer = self._call("network", "inspect", "--format", f'{{{{index .Options "{name}"}}}}', "bridge", timeout=30)
        return answer.output.strip() if answer.code == 0 else ""

    def _build_options(self, request: BuildRequest) -> Iterator[str]:
        steps_network = os.environ.get("RAY_BUILDKIT_BUILD_NETWORK")
        if steps_network is None and self.driver == "docker" and not self.has_bridge:
            steps_network = "host"
        single = {
            "builder": self.builder,
            "network": steps_network,
            "platform": f"linux/{request.arch}",
            "target": request.stage,
            "no-cache-filter": request.uncached_stage,
            "provenance": "mode=min" if request.provenance else "false",
            "output": _csv(request.output),
            "cache-from": _csv(request.cache_from or {}),
            "cache-to": _csv(request.cache_to or {}),
        }
        yield from (f"--{name}={value}" for name, value in single.items() if value)
        yield from (f"--build-arg={name}={value}" for name, value in request.arguments.items())
        yield from (f"--build-context={name}={path}" for name, path in request.contexts.items())
        for name, path in request.secrets.items():
            yield "--secret=" + _csv({"id": name, "src": str(path)})
        if not request.use_cache:
            yield "--no-cache"

    def _build_command(self, request: BuildRequest) -> list[str]:
        return self._command("buildx", "build", "--progress=plain", *self._build_options(request), str(request.folder))

    def build(self, request: BuildRequest) -> Generator[str, None, None]:
        """The lines of buildx's log; raises EngineError at their end if the build failed."""
        streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with processes.started(self._build_command(request), **streams) as process:
            assert process.stdout
            while line := tasks.abandonable(process.stdout.readline):
                yield line.decode(errors="replace")
            if processes.finish(process, 60) != 0:
                raise EngineError("Docker could not build.", "Run `ray-buildkit doctor`.")

    @contextmanager
    def _piped(self, *words: str, writing: bool) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as said:
            ends: Any = (subprocess.PIPE, said) if writing else (subprocess.DEVNULL, subprocess.PIPE)
            with processes.started(self._command(*words), stdin=ends[0], stdout=ends[1], stderr=said) as process:
                pipe = process.stdin or process.stdout
                assert pipe
                with suppress(BrokenPipeError), pipe:
                    yield pipe
                    while not writing and pipe.read(1 << 16):
                        pass
                code = processes.finish(process, 1800)
            said.seek(0)
            text = said.read().decode(errors="replace").strip()
            # A failure to unpack is reported with status 0.
            if code != 0 or "Error unpacking" in text:
                raise EngineError(f"docker {words[0]} failed: {text}", "Run `ray-buildkit doctor`.")

    def loading(self) -> AbstractContextManager[IO[bytes]]:
        return self._piped("load", "--quiet", writing=True)

    def saving(self, image: str) -> AbstractContextManager[IO[bytes]]:
        return self._piped("save", image, writing=False)

    def inside(self, container: str) -> list[str]:
        """The start of a command line that runs in a container."""
        return self._command("exec", "-i", container)

    def feeding(self, container: str, *command: str) -> AbstractContextManager[IO[bytes]]:
        """The standard input of a command in a container."""
        return self._piped("exec", "-i", container, *command, writing=True)

    def receiving(self, container: str, folder: str) -> AbstractContextManager[IO[bytes]]:
        """A stream for a tar, which the engine unpacks into a folder of a container."""
        return self._piped("cp", "-", f"{container}:{folder}", writing=True)

    def has_image(self, image: str) -> bool:
        return self._call("image", "inspect", "--format", "{{.Id}}", image, timeout=60).code == 0

    def pull(self, image: str) -> None:
        command = self._command("pull", "--quiet", image)
        done = network.run("Docker", lambda: processes.run(command, timeout=1800))
        if done.code != 0:
            raise EngineError(f"Docker could not pull {image}: {done.stderr.strip() or 'it timed out'}")

    def tag(self, image: str, name: str) -> None:
        done = self._call("image", "tag", image, name, timeout=60)
        if done.code != 0:
            raise EngineError(f"Docker could not tag {name}: {done.output.strip()}", "Run `ray-buildkit doctor`.")

    def remove_image(self, image: str) -> None:
        self._call("image", "rm", image, timeout=120, interruptible=False)

    def create_network(self, name: str, labels: Mapping[str, str], *, route_out: bool = False) -> None:
        """Create a network. With `route_out`, its containers reach what those on the default network reach."""
        options = [f"--label={key}={value}" for key, value in labels.items()]
        if not route_out:
            options.append("--internal")
        elif mtu := self._bridge_option(_MTU):  # The engine's own setting, which a VPN needs, is for that one alone.
            options.append(f"--opt={_MTU}={mtu}")
        made = self._call("network", "create", *options, name, timeout=60, interruptible=False)
        if made.code != 0:
            raise EngineError(f"Docker could not create a network: {made.output}", "Run `docker network prune`.")

    def create_volume(self, name: str, labels: Mapping[str, str]) -> None:
        with _translated("create a volume"):
            self._docker.volume.create(name, labels=dict(labels))

    def start(self, name: str, image: str, command: Sequence[str], **options: Any) -> None:
        """Start a container in the background. `options` are those of python-on-whales' `run`."""
        try:
            self._run(name, image, command, options)
        except EngineError as error:
            # With the containerd store, a loaded image has no hold on layers that it found unpacked: they go with
            # the image that brought them, even during this call. The next call unpacks them again, for good.
            if not re.search(r"parent snapshot \S+ does not exist", error.said):
                raise
            self._run(name, image, command, options)

    def _run(self, name: str, image: str, command: Sequence[str], options: Mapping[str, Any]) -> None:
        with _translated("start a container"):
            self._docker.run(image, list(command), name=name, detach=True, **{"pull": "never", **options})

    def run_offline(
        self, image: str, arch: str, command: Sequence[str], env: Mapping[str, str], timeout: float
    ) -> CommandResult:
        """Run a command to its end, in a container that has no network and is removed."""
        name = f"ray-buildkit-{secrets.token_hex(4)}"
        options = [f"--name={name}", "--rm", "--pull=never", "--network=none", f"--platform=linux/{arch}"]
        options += [f"--entrypoint={command[0]}", *(f"--env={key}={value}" for key, value in env.items())]
        try:
            return self._call("run", *options, image, *command[1:], timeout=timeout)
        finally:
            self.remove("container", [name])

    def execute(self, container: str, command: Sequence[str], timeout: float, stdin: bytes = b"") -> CommandResult:
        return self._call("exec", "-i", container, *command, timeout=timeout, stdin=stdin)

    def wait(self, container: str, timeout: float) -> None:
        self._call("wait", container, timeout=timeout)

    def state(self, container: str) -> ContainerState:
        shape = "{{.State.Running}} {{.State.ExitCode}} {{.State.OOMKilled}} "
        shape += "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        answer = self._call("container", "inspect", "--format", shape, container, timeout=60)
        if answer.code != 0:
            raise EngineError(f"the container {container} is gone.", "Did something else remove it?")
        running, code, oom_killed, *address = answer.output.split()
        return ContainerState(running == "true", int(code), oom_killed == "true", "".join(address))

    def logs(self, container: str) -> str:
        return self._call("logs", container, timeout=60).output

    def remove(self, kind: str, names: Sequence[str]) -> None:
        """Remove containers, networks or volumes; those that are gone already are no error."""
        if names:
            options = ["--force", "--volumes"] if kind == "container" else []
            self._call(kind, "rm", *options, *names, timeout=120, interruptible=False)

    def labelled(self, kind: str, label: str) -> dict[str, str]:
        """The value of a label, for each container, network or volume that has it."""
        shape = f'{{{{.{"Name" if kind == "volume" else "ID"}}}}} {{{{.Label "{label}"}}}}'
        everything = ["--all"] if kind == "container" else []
        answer = self._call(kind, "ls", *everything, "--filter", f"label={label}", "--format", shape, timeout=60)
        rows = [line.split() for line in answer.output.splitlines()] if answer.code == 0 else []
        return {row[0]: row[1] for row in rows if len(row) == 2}
