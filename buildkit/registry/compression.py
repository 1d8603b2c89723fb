"""The ways in which we compress a layer's tar. Each gives the same bytes on every machine, on any number of cores.

The piece size, the levels and the versions of the two libraries decide every digest.
"""

import os
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import zstandard
from zlib_ng import zlib_ng

from buildkit.registry import manifests

PIECE_BYTES = 4 << 20
GZIP_TYPE = manifests.LAYER + "+gzip"
ZSTD_TYPE = manifests.LAYER + "+zstd"
_WORKERS = min(os.cpu_count() or 1, 8)
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name, no time, no operating system
_ZLIB_NG = f"zlib-ng-{zlib_ng.ZLIBNG_VERSION}"
_LAST_BLOCK = b"\x03\x00"  # an empty deflate block that is marked as the last one


@dataclass(frozen=True)
class Compression:
    """One way to compress. `compress` takes a tar in pieces of PIECE_BYTES, of which only the last may be shorter."""

    name: str
    """With the library's version and the level, since a layer's fingerprint holds it."""
    media_type: str
    compress: Callable[[Iterable[bytes]], Iterator[bytes]]


def _on_all_cores(work: Callable[[bytes], bytes], pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the results in order, with only a few pieces in memory at a time."""
    pending: deque[Future[bytes]] = deque()
    with ThreadPoolExecutor(_WORKERS) as pool:
        for piece in pieces:
            pending.append(pool.submit(work, piece))
            if len(pending) > _WORKERS:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


def _deflate_blocks(level: int, piece: bytes) -> bytes:
    """A sync flush ends the blocks on a whole byte and leaves the stream open, so the next piece can follow."""
    compressor = zlib_ng.compressobj(level, zlib_ng.DEFLATED, -zlib_ng.MAX_WBITS)
    return compressor.compress(piece) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)


def _one_gzip_member(level: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
    checksum = size = 0

    def counted() -> Iterator[bytes]:
        nonlocal checksum, size
        for piece in pieces:
            checksum = zlib_ng.crc32(piece, checksum)
            size += len(piece)
            yield piece

    yield _GZIP_HEADER
    yield from _on_all_cores(partial(_deflate_blocks, level), counted())
    yield _LAST_BLOCK + struct.pack("<II", checksum, size % 2**32)


def _one_zstd_frame(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """With one worker thread or more, zstd gives the same bytes whatever their number."""
    compressor = zstandard.ZstdCompressor(level=3, threads=_WORKERS).compressobj()
    for piece in pieces:
        yield compressor.compress(piece)
    yield compressor.flush()


GZIP = Compression(f"{_ZLIB_NG}-6", GZIP_TYPE, partial(_one_gzip_member, 6))
QUICK_GZIP = Compression(f"{_ZLIB_NG}-2", GZIP_TYPE, partial(_one_gzip_member, 2))
"""For large wheels and models, where a higher level costs much time and saves little."""
ZSTD = Compression(f"zstandard-{zstandard.__version__}-3", ZSTD_TYPE, _one_zstd_frame)
