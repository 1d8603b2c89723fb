"""One root error, and one kind of it per exit status. The CLI catches them once."""

import difflib
from collections.abc import Iterable, Sequence

from buildkit.util.redact import redact


class BuildkitError(Exception):
    """Something to tell the user: the cause, and what to do about it."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        cause, remedy = redact(cause), redact(remedy)
        super().__init__(f"{cause}\n{remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy


class Failure(BuildkitError):
    """A build, check or push failed."""


class BadInput(BuildkitError):
    """The matrix, a file or an argument is wrong."""

    exit_code = 2


class NotReady(BuildkitError):
    """The machine lacks something."""

    exit_code = 3


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence with the closest choice, or else with the choices."""
    known = list(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known[:24])}{', ...' if len(known) > 24 else ''}."


def first_few(names: Sequence[str], most: int = 3) -> str:
    """For a message: the first names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
