"""Stream the members of a layer. Nothing is ever written to disk."""

import gzip
import hashlib
import io
import posixpath
import tarfile
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import zstandard
from zlib_ng import gzip_ng, zlib_ng

from buildkit.errors import Failure
from buildkit.registry.manifests import Content, Descriptor

CHUNK = 1 << 20
_DAMAGE: Any = (tarfile.TarError, EOFError, zlib_ng.error, gzip.BadGzipFile, zstandard.ZstdError)


class ChunkReader(io.RawIOBase):
    """A file that reads from an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(filter(None, self._chunks), b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _decompressed(raw: "io.BufferedReader[ChunkReader]") -> IO[bytes]:
    magic = raw.peek(4)[:4]
    if magic.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip_ng.GzipNGFile(fileobj=raw))  # type: ignore[no-untyped-call]
    if magic == b"\x28\xb5\x2f\xfd":
        return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True, closefd=False)
    return raw


def unpacked(content: Content, layer: Descriptor) -> IO[bytes]:
    """A layer's tar."""
    return _decompressed(io.BufferedReader(ChunkReader(content.blob(layer)), CHUNK))


def absolute(name: str) -> str:
    """A member's name as a path in the image."""
    return "/" + posixpath.normpath("/" + name).lstrip("/")


def walk(content: Content, layer: Descriptor, visit: Callable[[tarfile.TarInfo, IO[bytes] | None], None]) -> str:
    """Call `visit` with each member, and with its content if it is a regular file. Return the layer's diff ID."""
    raw = io.BufferedReader(ChunkReader(content.blob(layer)), CHUNK)
    checksum = hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        """In large chunks: each one lets other threads run, and taking the turn back is slow."""
        stream = _decompressed(raw)
        while chunk := stream.read(CHUNK):
            checksum.update(chunk)
            yield chunk

    try:
        plain = io.BufferedReader(ChunkReader(hashed()))
        with tarfile.open(None, "r|", plain, 1 << 16) as archive:
            while member := archive.next():
                visit(member, archive.extractfile(member) if member.isreg() else None)
                archive.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
        while plain.read(CHUNK):
            pass
    except _DAMAGE as error:
        raise Failure(
            f"layer {layer.digest} is truncated or corrupt: {error}.", "Build and push the image again."
        ) from error
    while raw.read(CHUNK):  # the digest is checked at the end of the stream
        pass
    return f"sha256:{checksum.hexdigest()}"
