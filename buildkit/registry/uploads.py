"""Send one blob to a registry, and go on where a broken upload stopped.

A blob goes in one request, which is fastest, and which every registry accepts. After a break, the rest of a large one
goes in parts, so that no request lasts long: GHCR ends one after ten minutes. The registry checks the digest at the
end, so a wrong offset can cost time, but it cannot store a wrong blob.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import requests

from buildkit.errors import Failure
from buildkit.registry.manifests import Content, Descriptor
from buildkit.registry.transport import RegistryError, Transport, is_transient
from buildkit.util import tasks

PART_SIZES = (8 << 20, 4_000_000)
"""Tried in turn. ECR wants at least 5 MB, and GHCR at most 4 MiB. Artifact Registry takes no parts at all."""
_BINARY = {"Content-Type": "application/octet-stream"}


@dataclass
class _Body:
    """A request body of known length, so that it is streamed as it comes, and not chunk-encoded."""

    chunks: Iterator[bytes]
    size: int

    def __iter__(self) -> Iterator[bytes]:
        return self.chunks

    def __len__(self) -> int:
        return self.size


def _read(source: Content, blob: Descriptor) -> Iterator[bytes]:
    """A fault of the registry that is read from must not pass for one of the upload."""
    try:
        yield from source.blob(blob)
    except RegistryError as error:
        raise Failure(error.cause, error.remedy) from error


class _Window:
    """Reads parts of a blob. It keeps the last one, so that sending that again does not read the blob anew."""

    def __init__(self, source: Content, blob: Descriptor) -> None:
        self._source, self._blob = source, blob
        self._chunks: Iterator[bytes] | None = None
        self._start, self._held = 0, bytearray()

    def read(self, offset: int, size: int) -> bytes:
        if self._chunks is None or offset < self._start:
            self._chunks, self._start, self._held = _read(self._source, self._blob), 0, bytearray()
        while True:
            passed = min(offset - self._start, len(self._held))
            del self._held[:passed]
            self._start += passed
            # Reading on to the end has the source check the digest before the last part is sent.
            if len(self._held) > size or (chunk := next(self._chunks, None)) is None:
                return bytes(memoryview(self._held)[:size])
            self._held += chunk


class Upload:
    """`sent` is told of each piece. A negative number takes back what the registry has lost."""

    def __init__(
        self, transport: Transport, scope: str, source: Content, blob: Descriptor, sent: Callable[[int], None]
    ) -> None:
        self._transport, self._scope, self._source, self._blob, self._sent = transport, scope, source, blob, sent
        self._location = ""
        self._stored = self._reported = 0
        self._part_sizes = [size for size in PART_SIZES if size < blob.size]
        self._window = _Window(source, blob)

    def send(self, begin: Callable[[], str | None], has_arrived: Callable[[], bool]) -> bool:
        """`begin` opens an upload and returns its address, or None if the registry needs no bytes.

        Return whether it needed them. Tries are counted anew whenever the upload has come further than before.
        """
        retries, in_parts, failures, furthest = self._transport.retries, False, 0, 0
        while True:
            if not self._location:
                self._location, self._stored = begin() or "", 0
                if not self._location:
                    self._report(self._blob.size)
                    return False
            try:
                self._send_parts(self._part_sizes[0]) if in_parts else self._send_whole()
                return True
            except RegistryError as error:
                is_break = is_transient(error) or error.status == 404 or (error.status == 416 and not in_parts)
                if not is_break and (not in_parts or error.status in (401, 403)):
                    raise
                if not (is_break and self._find_offset()):
                    self._cancel()
                if not is_break:
                    del self._part_sizes[0]
                elif self._stored > furthest:
                    furthest, failures = self._stored, 0
                elif (failures := failures + 1) >= retries.attempts:
                    raise
                tasks.pause(retries.wait(max(failures - 1, 0), error.retry_after))
            if has_arrived():  # only the answer was lost
                self._report(self._blob.size)
                return True
            in_parts = bool(self._part_sizes)

    def _request(self, method: str, url: str, expect: tuple[int, ...], **options: Any) -> requests.Response:
        return self._transport.request(method, url, self._scope, expect=expect, attempts=1, **options)

    def _report(self, position: int) -> None:
        self._sent(position - self._reported)
        self._reported = position

    def _finish(self, body: bytes | Callable[[], _Body], headers: dict[str, str]) -> None:
        url = f"{self._location}{'&' if '?' in self._location else '?'}digest={self._blob.digest}"
        self._request("PUT", url, (201, 204), headers=headers, body=body)
        self._report(self._blob.size)

    def _send_whole(self) -> None:
        def chunks() -> Iterator[bytes]:
            self._report(0)
            for chunk in _read(self._source, self._blob):
                yield chunk
                self._report(self._reported + len(chunk))

        self._finish((lambda: _Body(chunks(), self._blob.size)) if self._blob.size else b"", _BINARY)

    def _send_parts(self, size: int) -> None:
        """ECR answers a part with 201 and with a range that stands still, so the parts are counted here."""
        while True:
            self._report(self._stored)
            part = self._window.read(self._stored, size)
            end = self._stored + len(part)
            headers = _BINARY | ({"Content-Range": f"{self._stored}-{end - 1}"} if part else {})
            if end == self._blob.size:
                return self._finish(part, headers)
            answer = self._request("PATCH", self._location, (201, 202, 204), headers=headers, body=part)
            self._location, self._stored = answer.headers.get("Location", self._location), end

    def _find_offset(self) -> bool:
        """Ask the registry how much it has. Return whether the upload can go on from there."""
        if not self._part_sizes:
            return False
        try:
            status = self._transport.request("GET", self._location, self._scope, expect=(204,))
        except RegistryError:
            return False
        stated = re.fullmatch(r"(?:bytes=)?0-([1-9]\d*)", status.headers.get("Range", ""))  # 0-0 may mean nothing
        if not stated or int(stated[1]) >= self._blob.size:
            return False
        self._location = status.headers.get("Location", self._location)
        self._stored = max(self._stored, int(stated[1]) + 1)
        return True

    def _cancel(self) -> None:
        with suppress(RegistryError):  # not every registry can cancel; the upload then expires
            self._request("DELETE", self._location, (204,))
        self._location = ""
