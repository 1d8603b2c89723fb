"""Count the bytes that go to and from the registry, and watch the disk and the memory."""

import os
import shutil
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_CHUNK = 1 << 20


class Relay(socketserver.ThreadingTCPServer):
    """Stands before a port on loopback. It counts bytes, and can limit how fast they come back."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.host = f"localhost:{self.server_address[1]}"
        self.uploaded = self.downloaded = 0
        self.bytes_per_second: float | None = None
        self._port = port
        self._counting = threading.Lock()
        self._free_at = 0.0

    def __enter__(self) -> "Relay":
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *details: object) -> None:
        self.shutdown()
        self.server_close()

    def reset(self) -> None:
        self.uploaded = self.downloaded = 0

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with socket.create_connection(("127.0.0.1", self._port)) as upstream:
            threading.Thread(target=self._copy, args=(request, upstream, True), daemon=True).start()
            self._copy(upstream, request, False)

    def _copy(self, source: socket.socket, destination: socket.socket, is_upload: bool) -> None:
        with suppress(OSError):
            while chunk := source.recv(_CHUNK):
                time.sleep(self._count(len(chunk), is_upload))
                destination.sendall(chunk)
            destination.shutdown(socket.SHUT_WR)

    def _count(self, size: int, is_upload: bool) -> float:
        """Return how long to wait, so that all connections together keep to the limit."""
        with self._counting:
            if is_upload:
                self.uploaded += size
                return 0
            self.downloaded += size
            if self.bytes_per_second is None:
                return 0
            now = time.monotonic()
            # A short credit makes up for sleeps that took longer than they should.
            self._free_at = max(self._free_at, now - 0.05) + size / self.bytes_per_second
            return max(self._free_at - now, 0)


@dataclass
class Peak:
    bytes: int = 0


@contextmanager
def peak_of(measure: Callable[[], int], every: float) -> Iterator[Peak]:
    """The highest value that `measure` has during the block, asked `every` so many seconds."""
    peak, done = Peak(), threading.Event()

    def watch() -> None:
        while not done.wait(every):
            peak.bytes = max(peak.bytes, measure())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def _bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def disk_peak(without: Path) -> AbstractContextManager[Peak]:
    """The most that a folder's file system grows by, less what that folder grows by."""

    def used() -> int:
        return shutil.disk_usage(without).used - _bytes_under(without)

    start = used()
    return peak_of(lambda: used() - start, 1)


def memory_peak() -> AbstractContextManager[Peak]:
    """The most resident memory that the processes started in the block have together, docker's clients aside."""
    earlier = set(psutil.Process().children(recursive=True))

    def resident() -> int:
        total = 0
        for process in set(psutil.Process().children(recursive=True)) - earlier:
            with suppress(psutil.Error):
                total += 0 if process.name().startswith("docker") else process.memory_info().rss
        return total

    return peak_of(resident, 0.5)
