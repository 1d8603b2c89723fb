"""Choose a target, build it if need be, and start it in a container that leaves nothing behind."""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from buildkit import lock
from buildkit.commands.local.kept_images import KeptImages
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput, Failure, NotReady, first_few
from buildkit.matrix.plan import by_image
from buildkit.matrix.plan.images import Image, Target
from buildkit.release import preflight, steps
from buildkit.release.pipeline import Pipeline
from buildkit.runtime import emulator
from buildkit.runtime.lab import private_network
from buildkit.runtime.places import Container
from buildkit.state import render
from buildkit.state.current import Build
from buildkit.state.project import Project
from buildkit.util import processes

LABEL = "io.ray-buildkit.local"
_LONGEST_LINE = 60_000  # Docker reads an env file in lines of at most 64 KiB.


def one_image(project: Project, name: str) -> Image:
    """Return the image that an app's name, an id or a glob stands for."""
    for image in project.plan.images:
        if image.application and image.application.name == name:
            return image
    images = [image for image, _ in by_image(project.plan.select([name]))]
    if len(images) > 1:
        raise BadInput(f"'{name}' matches {first_few([image.id for image in images])}.", "Name one image.")
    return images[0]


def one_target(pipeline: Pipeline, image: Image, name: str | None, arch: str | None) -> Target:
    """Return the target that was asked for by its id or architecture, or else the one that runs natively."""
    named = [target for target in image.targets if target.id == name] or image.targets
    targets = [target for target in named if arch in (None, target.arch)]
    if not targets:
        built_for = " and ".join(target.arch for target in named)
        raise BadInput(f"{name or image.id} is built for {built_for}, and not for {arch}.", "Leave --arch out.")
    return next((target for target in targets if target.arch == pipeline.engine.info.arch), targets[0])


def _current_build(pipeline: Pipeline, target: Target) -> Build:
    project, builds = pipeline.project, pipeline.builds
    lock.update(project, [target.image])
    render.write(project, [target.image])
    with suppress(Failure):  # a registry that cannot be reached is no reason to stop
        if build := builds.current(target):
            return build
    _, problems = steps.build(pipeline, [target])
    if problems:
        raise Failure("\n".join(problems.values()))
    return builds.require(target)


@dataclass(frozen=True)
class LocalImage:
    """A target's current build, in the engine under a name that no registry has."""

    engine: Engine
    target: Target
    digest: str
    name: str
    container: str
    """The name of the container that `started` makes."""

    @property
    def is_emulated(self) -> bool:
        return self.target.arch != self.engine.info.arch

    @property
    def place(self) -> Container:
        return Container(self.engine, self.container, "container")

    @contextmanager
    def started(
        self,
        options: Sequence[str],
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        offline: bool = False,
        **process_options: Any,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Run `docker run`, and remove the container when the block ends. No value of `env` is on a command line.

        Ray's processes run what they are sent, so the container shares its network with no other.
        """
        engine, target = self.engine, self.target
        with ExitStack() as stack:
            # An engine with no default network gives no container a route out.
            is_online = not offline and engine.has_bridge
            network = stack.enter_context(private_network(engine, route_out=True)) if is_online else "none"
            stack.callback(engine.remove, "container", [self.container])
            env = {**(emulator.cpu_env(engine, self.name, target.arch, "/bin/bash") if target.image.ray else {}), **env}
            # An env file cannot hold a line break. Docker takes a name with no value from its own environment.
            indirect = {name: value for name, value in env.items() if not _fits_a_line(value)}
            env_file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="ray-buildkit-"))
            lines = [name if name in indirect else f"{name}={value}" for name, value in env.items()]
            env_file.write(os.fsencode("".join(f"{line}\n" for line in lines)))
            env_file.flush()
            # Ray keeps its objects in /dev/shm, and wants about a third of the memory for them.
            shared_memory = f"--shm-size={max(self.engine.info.memory // 3, 512 << 20)}"
            words = [
                *(f"--name={self.container}", f"--label={LABEL}={target.id}", f"--platform=linux/{target.arch}"),
                *("--rm", "--pull=never", "--interactive", f"--network={network}", shared_memory),
                *(f"--env-file={env_file.name}", *options, self.name, *command),
            ]
            process = stack.enter_context(
                processes.started(engine.command_line("run", *words), env={**os.environ, **indirect}, **process_options)
            )
            try:
                yield process
            finally:
                # With its container gone, the docker command ends by itself and restores the terminal.
                self.engine.remove("container", [self.container])
                processes.finish(process, 5, interruptible=False)


def _fits_a_line(value: str) -> bool:
    return "\n" not in value and "\r" not in value and len(os.fsencode(value)) < _LONGEST_LINE


@contextmanager
def loaded(pipeline: Pipeline, target: Target) -> Iterator[LocalImage]:
    """Lock, render and build what is not current, and put the image into the engine."""
    project, engine = pipeline.project, pipeline.engine
    if target.arch != engine.info.arch:
        qemu = preflight.examine(preflight.qemu, engine)
        if qemu.status == "failed":
            raise NotReady(f"{qemu.detail}.", qemu.remedy)
    with ExitStack() as stack:
        with project.exclusive():  # other commands may use the project while the container runs
            build = _current_build(pipeline, target)
            name = stack.enter_context(KeptImages(project).loaded(engine, build))
        yield LocalImage(engine, target, build.receipt.image.digest, name, f"ray-buildkit-local-{secrets.token_hex(4)}")
