"""A deflate stream of any shape can be carried over into a gzip member."""

import random
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from buildkit.registry import compression
from buildkit.registry.deflate import Deflated, DeflateError

PARTS = st.one_of(
    st.binary(max_size=40),
    st.builds(lambda seed, size: random.Random(seed).randbytes(size), st.integers(), st.integers(0, 70_000)),
    st.builds(lambda text, times: text * times, st.binary(max_size=600), st.integers(0, 4000)),
)
FLUSHES = st.sampled_from([zlib.Z_NO_FLUSH, zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_BLOCK])
STRATEGIES = st.sampled_from([zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY])


def in_chunks(stream, size):
    return Deflated(lambda: (stream[start : start + size] for start in range(0, len(stream), size)))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(PARTS, FLUSHES), max_size=4), st.integers(0, 6), STRATEGIES, st.integers(1, 9))
def test_zlib_reads_the_joined_stream_as_one_member(parts, level, strategy, chunks):
    source = zlib.compressobj(level, wbits=-15, strategy=strategy)
    stream = b"".join(source.compress(part) + source.flush(flush) for part, flush in parts) + source.flush()
    plain, out = b"".join(part for part, _ in parts), []
    compressor = compression.QUICK_GZIP.start(out.append)
    compressor.write(b"before")
    for trailing in (b"", b"\xff\xff"):
        deflated = in_chunks(stream + trailing, max(len(stream) // chunks, 1))
        with compressor.reusing(deflated):
            for chunk in deflated.plain():
                compressor.write(chunk)
    compressor.write(b"after")
    compressor.finish()
    member = zlib.decompressobj(wbits=31)
    assert member.decompress(b"".join(out)) == b"before" + plain * 2 + b"after"
    assert (member.eof, member.unused_data) == (True, b"")


@pytest.mark.parametrize("stream", [b"", b"\x07", zlib.compress(b"text" * 99, wbits=-15)[:-1]])
def test_a_damaged_or_short_stream_is_an_error(stream):
    with pytest.raises(DeflateError):
        list(in_chunks(stream, 5).plain())
