"""Each way to compress gives one stream that every reader takes, and the same bytes on every machine."""

import io
import random
import tarfile
import zlib

import pytest
import zstandard

from buildkit.images.packing import pack
from buildkit.registry import compression, manifests
from tests.support import images

WORDS = [random.Random(number).randbytes(number % 9 + 1) for number in range(500)]
TEXT = b" ".join(random.Random(1).choices(WORDS, k=1_500_000))
TAR = images.tar({"first": TEXT, "last": "text"})


def packed(store, way, data=TAR):
    with store.scratch() as scratch:
        return pack(store, io.BytesIO(data).read, way, scratch)


@pytest.mark.parametrize("way", [compression.GZIP, compression.QUICK_GZIP], ids=lambda way: way.name)
@pytest.mark.parametrize("size", [0, 1, compression.PIECE_BYTES, len(TAR)])
def test_gzip_is_one_member(store, way, size):
    layer = packed(store, way, TAR[:size])
    member = zlib.decompressobj(wbits=31)
    assert member.decompress(store.manifest(layer.blob)) == TAR[:size]
    assert (member.eof, member.unused_data) == (True, b"")
    assert layer.diff_id == manifests.digest_of(TAR[:size])


def test_a_streaming_tar_reader_gets_to_the_end(store):
    assert len(TAR) > 2 * compression.PIECE_BYTES
    with tarfile.open(store.path(packed(store, compression.GZIP).blob.digest), "r|*") as stream:
        assert [member.name for member in stream] == ["first", "last"]


def test_zstd_is_one_frame(store):
    layer = packed(store, compression.ZSTD)
    frame = zstandard.ZstdDecompressor().decompressobj()
    assert frame.decompress(store.manifest(layer.blob)) == TAR
    assert (frame.eof, frame.unused_data, layer.blob.media_type) == (True, b"", f"{manifests.LAYER}+zstd")


@pytest.mark.parametrize("workers", [1, 5])
@pytest.mark.parametrize(
    ("way", "start"),
    [
        (compression.GZIP, "b369638e8a10be19"),
        (compression.QUICK_GZIP, "1b78f1765e835649"),
        (compression.ZSTD, "6112df584789bac2"),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_the_bytes_stay_those_that_published_digests_were_made_from(store, monkeypatch, way, start, workers):
    monkeypatch.setattr(compression, "_WORKERS", workers)
    assert packed(store, way, TEXT).blob.digest.startswith(f"sha256:{start}")
