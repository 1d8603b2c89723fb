"""The default destination: a registry on this machine, started when none answers."""

import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from buildkit.build.project import Project
from buildkit.errors import BuildkitError, NotReady
from buildkit.matrix import DEFAULT_REGISTRY
from buildkit.util import tasks

if TYPE_CHECKING:
    from buildkit.docker.engine import Engine

NAME = "ray-buildkit-registry"
_IMAGE = "registry:2"


def is_default(registry: str) -> bool:
    """Whether a prefix is on the default local registry."""
    return registry.partition("/")[0] == DEFAULT_REGISTRY


def listens(port: int) -> bool:
    """Whether anything takes connections on a loopback port."""
    try:
        socket.create_connection(("127.0.0.1", port), timeout=2).close()
    except OSError:
        return False
    return True


def start(engine: "Engine", image: str, name: str, port: int) -> None:
    """Its content is in a volume of the same name, and outlives the container."""
    engine.remove("container", [name])
    if engine.has_bridge:
        reach: dict[str, object] = {"publish": [(f"127.0.0.1:{port}", 5000)]}
    else:
        reach = {"networks": ["host"], "envs": {"REGISTRY_HTTP_ADDR": f"127.0.0.1:{port}"}}
    engine.start(name, image, [], pull="missing", volumes=[(name, "/var/lib/registry")], **reach)
    if not tasks.poll(lambda: listens(port), 30):
        raise NotReady(f"the container {name} does not answer on port {port}.")


def ensure_running(project: Project, engine: Callable[[], "Engine"]) -> None:
    """Start the default registry, if it is the destination and nothing answers there."""
    port = int(DEFAULT_REGISTRY.rpartition(":")[2])
    if not is_default(project.matrix.registry) or listens(port):
        return
    _ = engine().info
    project.progress.note(f"starting a registry on {DEFAULT_REGISTRY}; `docker rm -f {NAME}` stops it")
    try:
        start(engine(), str(project.bases.find(_IMAGE).reference), NAME, port)
    except BuildkitError as error:
        cause = f"no registry answers on {DEFAULT_REGISTRY}, and none could be started: {error.cause}"
        raise NotReady(cause, "Start one there, or name another with --registry.") from None
