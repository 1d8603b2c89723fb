"""The ways in which we compress a layer's tar. Each gives the same bytes on every machine, on any number of cores.

The piece size, the levels and the versions of the two libraries decide every digest.
"""

import os
import struct
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import zstandard
from zlib_ng import zlib_ng

from buildkit.registry import manifests
from buildkit.registry.deflate import Deflated

PIECE_BYTES = 4 << 20
GZIP_TYPE = manifests.LAYER + "+gzip"
ZSTD_TYPE = manifests.LAYER + "+zstd"
_WORKERS = min(os.cpu_count() or 1, 8)
_POOL = ThreadPoolExecutor(_WORKERS)
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name, no time, no operating system
_ZLIB_NG = f"zlib-ng-{zlib_ng.ZLIBNG_VERSION}"
_LAST_BLOCK = b"\x03\x00"  # an empty deflate block that is marked as the last one

Output = Callable[[bytes], None]


class Compressor(Protocol):
    """Compresses one tar. How the tar is cut into calls of `write` changes nothing."""

    def write(self, data: bytes) -> None: ...

    def reusing(self, deflated: Deflated) -> AbstractContextManager[None]:
        """The block writes all that `deflated` holds, and nothing else. gzip then takes that stream as it is."""

    def rest(self) -> None:
        """Put out all that was written, and free the memory. This call changes the bytes."""

    def finish(self) -> None: ...


@dataclass(frozen=True)
class Compression:
    """One way to compress."""

    name: str
    """With the library's version and the level, since a layer's fingerprint holds it."""
    media_type: str
    start: Callable[[Output], Compressor]


def _deflate_blocks(level: int, piece: bytes) -> bytes:
    """A sync flush ends the blocks on a whole byte and leaves the stream open, so the next piece can follow."""
    compressor = zlib_ng.compressobj(level, zlib_ng.DEFLATED, -zlib_ng.MAX_WBITS)
    return compressor.compress(piece) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)


class _Gzip:
    """One gzip member, whose pieces are compressed on all cores, with only a few of them in memory at a time."""

    def __init__(self, level: int, output: Output) -> None:
        self._level, self._output = level, output
        self._checksum = self._size = 0
        self._piece = bytearray()
        self._pending: deque[Future[bytes]] = deque()
        self._is_reusing = False
        output(_GZIP_HEADER)

    def write(self, data: bytes) -> None:
        self._checksum = zlib_ng.crc32(data, self._checksum)
        self._size += len(data)
        if not self._is_reusing:
            self._piece += data
            while len(self._piece) >= PIECE_BYTES:
                self._submit()

    def _submit(self) -> None:
        self._pending.append(_POOL.submit(_deflate_blocks, self._level, bytes(memoryview(self._piece)[:PIECE_BYTES])))
        del self._piece[:PIECE_BYTES]
        if len(self._pending) > _WORKERS:
            self._output(self._pending.popleft().result())

    @contextmanager
    def reusing(self, deflated: Deflated) -> Iterator[None]:
        self.rest()
        self._is_reusing = True
        yield
        self._is_reusing = False
        for chunk in deflated.open_blocks():
            self._output(chunk)

    def rest(self) -> None:
        last, self._piece = _deflate_blocks(self._level, bytes(self._piece)) if self._piece else b"", bytearray()
        while self._pending:
            self._output(self._pending.popleft().result())
        self._output(last)

    def finish(self) -> None:
        self.rest()
        self._output(_LAST_BLOCK + struct.pack("<II", self._checksum, self._size % 2**32))


class _Zstd:
    """One frame up to each rest. With one worker thread or more, zstd gives the same bytes whatever their number."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._frame: zstandard.ZstdCompressionObj | None = None

    def write(self, data: bytes) -> None:
        self._frame = self._frame or zstandard.ZstdCompressor(level=3, threads=_WORKERS).compressobj()
        self._output(self._frame.compress(data))

    def reusing(self, deflated: Deflated) -> AbstractContextManager[None]:
        return nullcontext()

    def rest(self) -> None:
        if self._frame:
            self._output(self._frame.flush())
        self._frame = None

    def finish(self) -> None:
        self.rest()


GZIP = Compression(f"{_ZLIB_NG}-6", GZIP_TYPE, partial(_Gzip, 6))
QUICK_GZIP = Compression(f"{_ZLIB_NG}-2", GZIP_TYPE, partial(_Gzip, 2))
"""For models, where a higher level costs much time and saves little."""
ZSTD = Compression(f"zstandard-{zstandard.__version__}-3", ZSTD_TYPE, _Zstd)
