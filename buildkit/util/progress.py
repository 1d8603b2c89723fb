"""How the steps tell what they are doing. The CLI decides what that looks like."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Doing = Callable[[str], AbstractContextManager[None]]
"""Shows a text for as long as its block runs. `side_by_side` makes one."""


class Transfer:
    """Counts the bytes of a download or an upload. Several threads may share one, and by itself it shows nothing."""

    def __init__(self, total: int | None = None) -> None:
        self.total = total
        """None while the size is not known."""
        self.done = 0
        self._lock = threading.Lock()

    def advance(self, size: int) -> None:
        """Count a piece. A negative size takes back what a broken try had moved."""
        with self._lock:
            self.done += size


class Progress:
    """The silent kind."""

    @contextmanager
    def step(self, title: str) -> Iterator[Callable[[str], None]]:
        """A long step; the function that it yields says what the step is busy with."""
        yield lambda detail: None

    @contextmanager
    def transfer(self, title: str, total: int | None = None) -> Iterator[Transfer]:
        """A download or an upload of `total` bytes. Unless a subclass shows the bytes, it is a step like any other."""
        with self.step(title):
            yield Transfer(total)

    def note(self, text: str) -> None:
        """Something that happened."""

    def warn(self, text: str) -> None:
        """Something that the user should look at."""


def side_by_side(say: Callable[[str], None]) -> Doing:
    """For a step whose parts overlap: it says all the parts that are running, and none that has ended."""
    running: list[str] = []
    lock = threading.Lock()

    def change(how: Callable[[str], None], part: str) -> None:
        with lock:
            how(part)
            say(", ".join(running))

    @contextmanager
    def doing(part: str) -> Iterator[None]:
        change(running.append, part)
        try:
            yield
        finally:
            change(running.remove, part)

    return doing
