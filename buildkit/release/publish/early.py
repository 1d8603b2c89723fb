"""Upload finished layers while the rest of a release is still being built and tested.

Only a layer that holds what anyone can download is sent so. A private wheel or model waits until its image has passed,
since a registry gives a blob to whoever knows its digest, and a failed release could not take it back.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from buildkit.errors import BuildkitError
from buildkit.registry.manifests import Descriptor
from buildkit.registry.registry import Repository
from buildkit.release.publish.upload import Uploader
from buildkit.util import tasks
from buildkit.util.progress import Progress

T = TypeVar("T")
_AT_ONCE = 2


class _NotNeeded(Exception):
    """The work has ended, so no image is waiting for this layer."""


class EarlyUploads:
    """Only `during` sends anything, so call that after the guards have allowed the images to be published."""

    def __init__(self, uploader: Uploader, progress: Progress) -> None:
        self._uploader, self._progress = uploader, progress
        self._waiting: SimpleQueue[tuple[Repository, Descriptor]] = SimpleQueue()
        self._ended = threading.Event()

    def add(self, repository: Repository, layer: Descriptor) -> None:
        self._waiting.put((repository, layer))

    def during(self, work: Callable[[], T]) -> T:
        """Send what is added while `work` runs, and stop when that ends."""
        done: list[T] = []

        def run() -> None:
            try:
                done.append(work())
            finally:
                self._ended.set()

        tasks.together(run, *[self._send_waiting] * _AT_ONCE)
        return done[0]

    def _send_waiting(self) -> None:
        while not self._ended.is_set():
            tasks.checkpoint()
            # If the registry fails, the image's own upload tries again, and reports that.
            with suppress(Empty, BuildkitError, _NotNeeded):
                self._send(*self._waiting.get(timeout=tasks.TICK))

    def _send(self, repository: Repository, layer: Descriptor) -> None:
        with self._progress.transfer(f"upload {layer.annotations['name']}", layer.size) as transfer:

            def sent(size: int) -> None:
                if self._ended.is_set():
                    raise _NotNeeded
                transfer.advance(size)

            self._uploader.send_early(repository, layer, sent)
