"""Count the bytes that go to and from the registry, and watch the disk."""

import shutil
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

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
def disk_peak(folder: Path) -> Iterator[Peak]:
    """The most that the folder's file system grew by during the block."""
    peak, start, done = Peak(), shutil.disk_usage(folder).used, threading.Event()

    def watch() -> None:
        while not done.wait(1):
            peak.bytes = max(peak.bytes, shutil.disk_usage(folder).used - start)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()
