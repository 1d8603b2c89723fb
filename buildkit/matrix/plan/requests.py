"""The HTTP requests that test an application, and the rule that judges an answer. The smoke test and e2e share them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from buildkit.matrix.model import Request
from buildkit.util.redact import redact

# Serve's proxy gives this answer for a path that no application has, and also until it has learnt a new route.
_NO_ROUTE = re.compile(r"Path '.*' not found\. .*/-/routes")
_SHOWN_CHARACTERS = 120


@dataclass(frozen=True)
class PlannedRequest:
    """One request to send, and the answer that it must get."""

    path: str
    body: str | None = None
    """The JSON to POST. Without it, the request is a GET."""
    status: int | None = None
    contains: str | None = None
    is_default: bool = False
    """True for a GET that we made up. An application need not have a page there, so any status below 500 passes."""

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"

    @property
    def follows_redirects(self) -> bool:
        """FastAPI redirects /app to /app/, and that says nothing of the application, unless the matrix expects it."""
        return self.status is None or not 300 <= self.status < 400

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    def problem(self, status: int, text: str) -> str | None:
        """Say what is wrong with an answer, or return None if it passes. `text` is the answer's whole body."""
        if is_unrouted(status, text) and self.status != status:
            return f"{self} reached no application, because no route prefix matches it"
        if self.status is not None and status != self.status:
            return f"{self} was answered with {status} instead of {self.status}: {excerpt(text)}"
        if self.status is None and status >= (500 if self.is_default else 400):
            return f"{self} was answered with {status}: {excerpt(text)}"
        if self.contains and self.contains not in text:
            return f"the answer to {self} does not contain {self.contains!r}: {excerpt(text)}"
        return None


def is_unrouted(status: int, text: str) -> bool:
    """Say whether an answer comes from Serve's proxy, which knows no application for the path."""
    return status == 404 and bool(_NO_ROUTE.match(text))


def excerpt(text: str) -> str:
    """Return the start of an answer, on one line. Secrets are hidden first, so that the cut leaves no part of one."""
    line = " ".join(redact(text).split())
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}..."


def application_at(path: str, routes: Mapping[str, str]) -> str | None:
    """Return the name of the application that Serve gives a path to: the one with the longest matching prefix."""
    folder = path.partition("?")[0] + "/"
    matching = [name for name, prefix in routes.items() if folder.startswith(prefix.rstrip("/") + "/")]
    return max(matching, key=lambda name: len(routes[name]), default=None)


def requests_for(stated: Sequence[Request], routes: Mapping[str, str]) -> list[PlannedRequest]:
    """Return the matrix's requests, and then a GET for each application that none of them reaches.

    `routes` holds each application's route prefix, by its name.
    """
    own = [PlannedRequest(each.path, each.body, each.status, each.contains) for each in stated]
    reached = {application_at(request.path, routes) for request in own}
    return own + [PlannedRequest(prefix, is_default=True) for name, prefix in routes.items() if name not in reached]
