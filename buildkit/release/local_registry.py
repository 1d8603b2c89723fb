"""A registry on this machine, started when the destination is a loopback port that nothing listens on."""

import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from buildkit.errors import BuildkitError, NotReady
from buildkit.matrix import DEFAULT_REGISTRY
from buildkit.registry.reference import is_loopback
from buildkit.registry.transport import RegistryError, Retries, Transport, is_transient
from buildkit.state.project import Project
from buildkit.util import tasks

if TYPE_CHECKING:
    from buildkit.docker.engine import Engine

NAME = "ray-buildkit-registry"
SPARE_PORTS = range(15000, 15010)
"""For the default registry, when another program has its port. scripts/sandbox has the same."""
_IMAGE = "registry:2"
_BRIEFLY = Retries(attempts=2, first_wait=0.2, timeout=(5, 10))


def host_of(registry: str) -> str:
    """The host and port of a prefix."""
    return registry.partition("/")[0]


def is_default(registry: str) -> bool:
    """Whether a prefix is on the default local registry."""
    return host_of(registry) == DEFAULT_REGISTRY


def listens(port: int, address: str = "127.0.0.1") -> bool:
    """Whether anything takes connections on a loopback port."""
    try:
        socket.create_connection((address, port), timeout=2).close()
    except OSError:
        return False
    return True


def is_vacant(host: str) -> bool:
    """Whether a host is a port of this machine that nothing listens on."""
    name, _, port = host.rpartition(":")
    return is_loopback(host) and port.isdecimal() and not listens(int(port), name.strip("[]"))


def stranger_at(host: str) -> str | None:
    """What a local program says that is no registry; None if there is a registry, or nothing."""
    if is_vacant(host):
        return None
    try:
        return Transport(host, _BRIEFLY).why_no_registry()
    except RegistryError as error:  # a certificate that is not trusted is still a registry's
        return "it does not answer HTTP" if is_transient(error) else None


def locate(project: Project) -> str | None:
    """If a stranger has the default registry's port, move the project to a spare one, and say why."""
    said = stranger_at(DEFAULT_REGISTRY) if is_default(project.matrix.registry) else None
    if said is None:
        return None
    spares = [f"localhost:{port}" for port in SPARE_PORTS]
    running = (host for host in spares if not (is_vacant(host) or stranger_at(host)))
    host = next(running, None) or next(filter(is_vacant, spares), None)
    why = f"{DEFAULT_REGISTRY} is no registry: {said}"
    if host is None:
        raise NotReady(f"{why}. No spare port is free.", "Name a free port with --registry localhost:PORT.")
    project.move_registry(host)
    return f"{why}. Using {host} instead"


def start(engine: "Engine", image: str, name: str, port: int, address: str = "127.0.0.1") -> None:
    """Its content is in a volume of the same name, and outlives the container."""
    engine.remove("container", [name])
    if engine.has_bridge:
        reach: dict[str, object] = {"publish": [(f"{address}:{port}", 5000)]}
    else:
        reach = {"networks": ["host"], "userns": "host", "envs": {"REGISTRY_HTTP_ADDR": f"{address}:{port}"}}
    if not engine.has_image(image):
        engine.pull(image)
    engine.start(name, image, [], volumes=[(name, "/var/lib/registry")], **reach)
    if not tasks.poll(lambda: listens(port, address.strip("[]")), 30):
        raise NotReady(f"the container {name} does not answer on port {port}.")


def _start_for(project: Project, engine: "Engine", host: str) -> None:
    address, _, port = host.replace("localhost", "127.0.0.1").rpartition(":")
    name = NAME if is_default(project.named_registry) else f"{NAME}-{port}"
    _ = engine.info
    project.progress.note(f"starting a registry on {host}; `docker rm -f {name}` stops it")
    try:
        start(engine, str(project.bases.find(_IMAGE).reference), name, int(port), address)
    except BuildkitError as error:
        cause = f"no registry answers on {host}, and none could be started: {error.cause}"
        raise NotReady(cause, "Start one there, or name another with --registry.") from None


def relocate(project: Project | None) -> None:
    """The same as `locate`, with the reason as a warning."""
    if project and (moved := locate(project)):
        project.progress.warn(f"{moved}.")


def ensure_running(project: Project, engine: Callable[[], "Engine"]) -> None:
    """Give the project a local registry, if its destination is on this machine and has none."""
    relocate(project)
    if is_vacant(host := host_of(project.matrix.registry)):
        _start_for(project, engine(), host)
