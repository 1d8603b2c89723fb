"""Work side by side, in a way that Ctrl-C unwinds: every thread leaves through its own clean-up."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

STOP = threading.Event()


class Cancelled(BaseException):
    """Raised in a thread when the run was interrupted."""


def checkpoint() -> None:
    if STOP.is_set():
        raise Cancelled


def pause(seconds: float) -> None:
    STOP.wait(max(seconds, 0))
    checkpoint()


def poll(attempt: Callable[[], T], seconds: float, every: float = 0.5) -> T:
    """The first true answer, or the last one before the time is up."""
    deadline = time.monotonic() + seconds
    while not (answer := attempt()) and time.monotonic() < deadline:
        pause(every)
    return answer


def each(work: Callable[[T], R], items: Iterable[T], limit: int = 32) -> list[R]:
    """Results in order. An error is raised once all of the work has ended."""

    def guarded(item: T) -> R:
        checkpoint()
        return work(item)

    with ThreadPoolExecutor(limit) as pool:
        futures = [pool.submit(guarded, item) for item in items]
        try:
            for future in futures:
                future.exception()
        except KeyboardInterrupt:
            STOP.set()
            raise
    return [future.result() for future in futures]


def together(*calls: Callable[[], R]) -> list[R]:
    return each(lambda call: call(), calls)
