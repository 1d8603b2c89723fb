"""Work side by side, in a way that Ctrl-C unwinds: every thread leaves through its own clean-up.

Only the main thread gets the signal. The others meet it at a `checkpoint`, so all waiting goes through this module.
"""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

STOP = threading.Event()
TICK = 0.2
"""How long a thread may wait between two checkpoints."""
_thread = threading.local()


class Cancelled(BaseException):
    """Raised in a thread when the run was interrupted."""


def checkpoint() -> None:
    """Leave here if the run was interrupted."""
    if STOP.is_set():
        raise Cancelled


def pause(seconds: float) -> None:
    """Sleep, unless the run is interrupted."""
    STOP.wait(max(seconds, 0))
    checkpoint()


def poll(attempt: Callable[[], T], seconds: float, every: float = 0.5) -> T:
    """The first true answer, or the last one before the time is up."""
    deadline = time.monotonic() + seconds
    while not (answer := attempt()) and time.monotonic() < deadline:
        pause(every)
    return answer


def abandonable(call: Callable[[], R]) -> R:
    """Make a blocking call that needs no clean-up, such as a socket's read. An interruption leaves it behind."""
    checkpoint()
    if getattr(_thread, "is_abandonable", False):  # such as a download that feeds an upload
        return call()
    future: Future[R] = Future()

    def work() -> None:
        _thread.is_abandonable = True
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    while not wait([future], TICK).done:
        checkpoint()
    return future.result()


def each(work: Callable[[T], R], items: Iterable[T], limit: int = 32) -> list[R]:
    """Results in order. An error is raised once all of the work has ended."""

    def guarded(item: T) -> R:
        checkpoint()
        return work(item)

    with ThreadPoolExecutor(limit) as pool:
        try:
            futures = [pool.submit(guarded, item) for item in items]
            while wait(futures, TICK).not_done:  # a signal that another thread took is noticed only between waits
                pass
        except KeyboardInterrupt:
            STOP.set()
            pool.shutdown(cancel_futures=True)
            STOP.clear()
            raise
    return [future.result() for future in futures]


def together(*calls: Callable[[], R]) -> list[R]:
    """Run the calls side by side."""
    return each(lambda call: call(), calls)
