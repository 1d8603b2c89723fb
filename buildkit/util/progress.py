"""How the steps tell what they are doing. The CLI decides what that looks like."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """The silent kind."""

    @contextmanager
    def step(self, title: str) -> Iterator[Callable[[str], None]]:
        """A long step; the function that it yields says what the step is busy with."""
        yield lambda detail: None

    def note(self, text: str) -> None:
        """Something that happened."""

    def warn(self, text: str) -> None:
        """Something that the user should look at."""
