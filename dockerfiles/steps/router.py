"""An index on loopback that sends uv, for each name, to the one index that may serve it.

uv itself can tie only a project's direct dependencies to an index, and only by their exact names. So it would ask
the public index for a private package's private dependency.

The build steps get a copy of this file, so it uses the standard library of Python 3.9 alone.
"""

from __future__ import annotations

import base64
import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

if __package__:
    from buildkit.lock.download import may_pass, tls_context
else:
    from download import may_pass, tls_context  # type: ignore[import-not-found, no-redef]

DEFAULT = ""
"""The name of the default index."""
_NO_ANSWER = 0
_TEMPORARY = (_NO_ANSWER, 408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Index:
    """A Python package index."""

    name: str
    url: str = field(repr=False)
    """With its login, percent-encoded."""
    packages: Sequence[str] = ()
    """Patterns of the names that are tied to it. An index with none is asked for every name, before the default."""
    explicit: bool = False
    """Whether it is asked only for the names that are fixed to it."""

    @property
    def plain_url(self) -> str:
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")

    def status(self, page: str, cafile: str | None) -> int:
        """What it answers for a page. Raises OSError if it does not."""
        request, parts = Request(f"{self.plain_url}/{page}"), urlsplit(self.url)
        if parts.username or parts.password:
            login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(login.encode()).decode())
        context = tls_context(cafile) if parts.scheme == "https" else None
        try:
            with urlopen(request, timeout=60, context=context) as response:
                return int(response.status)
        except HTTPError as error:
            return error.code


class Router:
    """`fixed` names the index of packages whose place is decided already, unless they are tied to one."""

    def __init__(self, indexes: Sequence[Index], fixed: Mapping[str, str], cafile: str | None = None) -> None:
        self.indexes = {index.name: index for index in indexes}
        self.fixed = dict(fixed)
        self.refusals: dict[str, int] = {}
        """The status with which each index refused to say whether it has a package."""
        self.worth_asking_again: set[str] = set()
        """The packages for which that refusal may pass."""
        self.never_default: set[str] = set()
        """The names that the default index must not serve."""
        self._cafile = cafile
        self._asks_only_tied = False

    @contextmanager
    def only_tied_indexes(self) -> Iterator[None]:
        """Meanwhile, whatever is not tied to an index comes from the default one."""
        self._asks_only_tied = True
        try:
            yield
        finally:
            self._asks_only_tied = False

    def tied(self, package: str) -> Index | None:
        """The index that alone may serve a package."""
        tied = (each for each in self.indexes.values() if any(fnmatchcase(package, glob) for glob in each.packages))
        return next(tied, None)

    def route(self, package: str) -> Index | None:
        """Where a package comes from. None if an index does not answer: the next one must not get its turn then."""
        if index := self.tied(package):
            return index if self._has(index, package) is not None else None
        if self._asks_only_tied:
            return self.indexes[DEFAULT]
        if package not in self.fixed:
            for index in self.indexes.values():
                has = False if index.packages or index.explicit or index.name == DEFAULT else self._has(index, package)
                if has is None:
                    return None
                if has:
                    self.fixed[package] = index.name
                    break
        return self.indexes[self.fixed.setdefault(package, DEFAULT)]

    def _has(self, index: Index, package: str) -> bool | None:
        if package in self.worth_asking_again and self.refusals.get(index.name) in _TEMPORARY:
            self.refusals.pop(index.name, None)
        self.worth_asking_again.discard(package)
        try:
            status = index.status(f"{package}/", self._cafile)
            # An index in object storage, as PyTorch's is, answers 403 for what it lacks.
            if status in (200, 404) or (status == 403 and index.status("", self._cafile) == 200):
                return status == 200
            is_temporary = status in _TEMPORARY
        except OSError as error:
            status, is_temporary = _NO_ANSWER, may_pass(getattr(error, "reason", error), index.url)
        self.refusals[index.name] = status
        if is_temporary:
            self.worth_asking_again.add(package)
        return None

    def tables(self) -> list[dict[str, object]]:
        """Return [[index]] tables for a uv.toml. uv asks an explicit index for nothing, but it learns the login."""
        urls = (index.url for index in self.indexes.values())
        return [{"name": f"known-{number}", "url": url, "explicit": True} for number, url in enumerate(urls)]

    def logins(self) -> str:
        """Return those tables as text, for the builder, which has no library that writes TOML."""
        lines = ([f"{key} = {json.dumps(value)}\n" for key, value in table.items()] for table in self.tables())
        return "".join("[[index]]\n" + "".join(own) for own in lines)

    @contextmanager
    def listening(self) -> Iterator[str]:
        """Yields the option that makes this router uv's default index."""
        router = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                package = re.sub(r"[-_.]+", "-", self.path.strip("/")).lower()
                index = router.route(package)
                if index is None:
                    # After 503, uv asks again, and at last reports a fault of the network.
                    self.send_response(503 if package in router.worth_asking_again else 424)
                elif index.name == DEFAULT and package in router.never_default:
                    self.send_response(404)
                else:
                    self.send_response(307)
                    self.send_header("Location", f"{index.plain_url}/{package}/")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        with Server(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield f"--default-index=http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()
