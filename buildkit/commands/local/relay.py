"""Reach a container's loopback from this machine's loopback, through `docker exec`.

Docker cannot publish a port of a container that has no network, nor one that listens on loopback alone.
"""

import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from buildkit.errors import NotReady
from buildkit.util import processes, tasks

HOST = "127.0.0.1"
_MOST_CONNECTIONS = 64
# It ends when either side closes.
_PIPE = 'exec 3<>"/dev/tcp/127.0.0.1/$1" || exit; cat <&0 >&3 & cat <&3 & wait -n; kill $(jobs -p)'


def listen(port: int) -> socket.socket:
    """Take a port on loopback. With 0, the system chooses a free one."""
    try:
        return socket.create_server((HOST, port), backlog=256)
    except OSError as error:
        raise NotReady(
            f"cannot listen on {HOST}:{port}: {error.strerror}.", "Give another --port, or --port 0 for any free one."
        ) from None


def url_of(listener: socket.socket) -> str:
    """Return the address at which a browser reaches the listener."""
    return f"http://{HOST}:{listener.getsockname()[1]}"


@contextmanager
def relaying(listener: socket.socket, inside: Sequence[str], port: int) -> Iterator[None]:
    """Pass each connection on to a port in the container. `inside` starts a command line that runs there."""
    command = [*inside, "/bin/bash", "-c", _PIPE, "relay", str(port)]
    ended = threading.Event()
    carriers: list[threading.Thread] = []

    def carry(connection: socket.socket) -> None:
        ends = {"stdin": connection, "stdout": connection, "stderr": subprocess.DEVNULL}
        with connection, processes.started(command, terminal=False, **ends) as process:
            while not ended.is_set() and processes.finish(process, tasks.TICK, interruptible=False) is None:
                pass

    def accept() -> None:
        while not ended.is_set():
            carriers[:] = [thread for thread in carriers if thread.is_alive()]
            if len(carriers) >= _MOST_CONNECTIONS:
                ended.wait(tasks.TICK)
                continue
            with suppress(TimeoutError, ConnectionError):
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                carriers.append(threading.Thread(target=carry, args=[connection], daemon=True))
                carriers[-1].start()

    listener.settimeout(tasks.TICK)
    acceptor = threading.Thread(target=accept, daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        ended.set()
        acceptor.join()
        for thread in carriers:
            thread.join()
