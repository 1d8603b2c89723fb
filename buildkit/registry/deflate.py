"""Reuse the deflate stream of a zip's member as a part of a gzip stream, so that it need not be compressed again.

One bit marks a stream's last block, and the stream may end within a byte. Inflating with Z_BLOCK finds both places.
No Python binding offers that mode, so this calls the pinned zlib-ng through ctypes.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache

from zlib_ng import zlib_ng

from buildkit.registry.layers import CHUNK

_Z_OK, _Z_BLOCK = 0, 5
_UNUSED_BITS, _IN_LAST_BLOCK, _AT_END_OF_BLOCK = 7, 64, 128
"""What zlib reports in `data_type`."""
_EMPTY_STORED_BLOCK = b"\x00\x00\xff\xff"  # what follows its three header bits, from the next whole byte


class DeflateError(Exception):
    """The stream is damaged, or ends early."""


class _ZngStream(ctypes.Structure):
    _fields_ = (
        ("next_in", ctypes.c_char_p),
        ("avail_in", ctypes.c_uint32),
        ("total_in", ctypes.c_size_t),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint32),
        ("total_out", ctypes.c_size_t),
        *((name, ctypes.c_void_p) for name in ("msg", "state", "zalloc", "zfree", "opaque")),
        ("data_type", ctypes.c_int),
        ("adler", ctypes.c_uint32),
        ("reserved", ctypes.c_ulong),
    )


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(zlib_ng.__file__)


class Deflated:
    """One raw deflate stream. `compressed` yields its bytes, and is called anew by each method."""

    def __init__(self, compressed: Callable[[], Iterator[bytes]]) -> None:
        self._compressed = compressed
        self._last_block_bit = 0
        self._end_bit: int | None = None

    def plain(self) -> Iterator[bytes]:
        """Yield what the stream holds. Raises DeflateError."""
        library, stream, out = _library(), _ZngStream(), ctypes.create_string_buffer(CHUNK)
        self._last_block_bit, self._end_bit = 0, None
        pointer, chunks = ctypes.byref(stream), self._compressed()
        if library.zng_inflateInit2(pointer, -zlib_ng.MAX_WBITS) != _Z_OK:
            raise MemoryError
        try:
            while self._end_bit is None:
                stream.next_out, stream.avail_out = ctypes.addressof(out), CHUNK
                while stream.avail_out and self._end_bit is None:
                    if not stream.avail_in:
                        stream.next_in = chunk = next(chunks, b"")
                        stream.avail_in = len(chunk)
                    # There is room for output, so a call that makes no progress has run out of input.
                    if library.zng_inflate(pointer, _Z_BLOCK) != _Z_OK:
                        raise DeflateError
                    self._note_boundary(stream)
                yield ctypes.string_at(out, CHUNK - stream.avail_out)
        finally:
            library.zng_inflateEnd(pointer)

    def _note_boundary(self, stream: _ZngStream) -> None:
        if stream.data_type & _AT_END_OF_BLOCK:
            bit = stream.total_in * 8 - (stream.data_type & _UNUSED_BITS)
            if stream.data_type & _IN_LAST_BLOCK:
                self._end_bit = bit
            else:
                self._last_block_bit = bit

    def open_blocks(self) -> Iterator[bytes]:
        """Yield the stream with no block marked as the last, and ending on a whole byte. Read all of `plain` first."""
        assert self._end_bit is not None
        size, unused = (self._end_bit + 7) // 8, -self._end_bit % 8
        masks = ((self._last_block_bit // 8, ~(1 << self._last_block_bit % 8)), (size - 1, 0xFF >> unused))
        start = 0
        for chunk in self._compressed():
            chunk = chunk[: size - start]
            for place, mask in masks:
                if 0 <= (index := place - start) < len(chunk):
                    chunk = chunk[:index] + bytes([chunk[index] & mask]) + chunk[index + 1 :]
            start += len(chunk)
            yield chunk
        if unused:
            yield b"\x00" * (unused < 3) + _EMPTY_STORED_BLOCK
