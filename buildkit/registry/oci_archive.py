"""An OCI layout in a tar file, which skopeo calls `oci-archive:FILE`. It is read in place, and never unpacked."""

import os
import shutil
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from buildkit.errors import BadInput, Failure, NotReady, first_few
from buildkit.registry import manifests
from buildkit.registry.layers import CHUNK
from buildkit.registry.manifests import Content, Descriptor
from buildkit.registry.reference import TAG
from buildkit.util import tasks

PREFIX = "oci-archive:"
_NAME = "org.opencontainers.image.ref.name"
_CHECKSUM = "io.ray-buildkit.archive.checksum"
"""Of the index's entries. Nothing else would show that a tag, or the name of a signature, was damaged."""
_COPY_AGAIN = "Copy the file again, or write it again with `ray-buildkit promote`."
_PARALLEL_BLOBS = 4


def _member(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _checksum(entries: Sequence[Descriptor]) -> str:
    return manifests.digest_of(manifests.encode([entry.to_json() for entry in entries]))


def _chunks(stream: IO[bytes], offset: int, size: int) -> Iterator[bytes]:
    for start in range(0, size, CHUNK):
        yield os.pread(stream.fileno(), min(CHUNK, size - start), offset + start)


def split(text: str) -> tuple[Path, str | None]:
    """Return the file and the tag of `oci-archive:FILE[:TAG]`."""
    name = os.path.expanduser(text.removeprefix(PREFIX))  # a shell leaves a ~ after the colon alone
    before, colon, tag = name.rpartition(":")
    if colon and TAG.fullmatch(tag) and not os.path.exists(name):
        return Path(before), tag
    return Path(name), None


class OciArchive:
    """Reads an archive as if it were a repository."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = f"{PREFIX}{path}"
        if not path.is_file():
            raise BadInput(f"{path} is {'no file' if path.exists() else 'missing'}.", "Write oci-archive:FILE.")
        try:
            with tarfile.open(path, "r:") as archive:
                regular = (member for member in archive if member.isreg() and not member.issparse())
                self._members = {os.path.normpath(each.name): (each.offset_data, each.size) for each in regular}
        except tarfile.TarError as error:
            remedy = f"If it is compressed, decompress it first. {_COPY_AGAIN}"
            raise BadInput(f"{path} is damaged, or is no plain tar file ({error}).", remedy) from None
        self._entries, self.is_ours = self._read_index()
        """`is_ours` says whether ray-buildkit wrote it."""
        # Podman and containerd write a whole reference where the spec has a tag.
        names = ((entry.annotations.get(_NAME, "").rpartition(":")[2], entry) for entry in self._entries)
        self._tags = {tag: replace(entry, annotations={}) for tag, entry in names if TAG.fullmatch(tag)}

    def _read_index(self) -> tuple[list[Descriptor], bool]:
        if not self._members.keys() >= {"oci-layout", "index.json"}:
            raise BadInput(f"{self.path} is damaged, or holds no OCI layout: it lacks an index.", _COPY_AGAIN)
        try:
            data = self._document("index.json")
            entries = manifests.entries(data)
            stated = (manifests.decode(data, "its index").get("annotations") or {}).get(_CHECKSUM)
            is_valid = all(isinstance(entry.annotations.get(_NAME, ""), str) for entry in entries)
        except (Failure, AttributeError, TypeError):
            raise self._damaged("its index cannot be read") from None
        if not is_valid or stated not in (None, _checksum(entries)):
            raise self._damaged("its index has changed since it was written")
        return entries, stated is not None

    def _damaged(self, how: str) -> BadInput:
        return BadInput(f"{self.path} is damaged: {how.rstrip('.')}.", _COPY_AGAIN)

    def _read(self, name: str) -> Iterator[bytes]:
        if name not in self._members:
            raise self._damaged(f"it lacks {name}")
        with self.path.open("rb") as stream:
            yield from _chunks(stream, *self._members[name])

    def _document(self, name: str) -> bytes:
        if self._members[name][1] > manifests.MAX_DOCUMENT_BYTES:
            raise self._damaged(f"{name} is too large")
        return b"".join(self._read(name))

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        try:
            yield from manifests.verified(self._read(_member(descriptor.digest)), descriptor, "")
        except Failure as error:
            raise self._damaged(error.cause) from None

    def manifest(self, descriptor: Descriptor) -> bytes:
        if descriptor.size > manifests.MAX_DOCUMENT_BYTES:
            raise self._damaged(f"{descriptor.digest} is too large for a manifest")
        return b"".join(self.blob(descriptor))

    def tags(self) -> list[str]:
        return list(self._tags)

    def resolve(self, selector: str) -> Descriptor | None:
        """What a tag names; None if it is absent."""
        return self._tags.get(selector)

    def referrers(self, digest: str) -> list[dict[str, Any]] | None:
        """An archive has no such API. It keeps them under a tag, as a registry without that API does."""
        return None

    def image(self, tag: str | None) -> tuple[str | None, Descriptor]:
        """Return the image under a tag, or else the only one, with its first tag. An -aarch64 list is part of it."""
        own = [each for each in self._tags if not each.startswith(("sha256-", "proof-"))]
        if tag is None:
            plain = [each for each in own if not each.endswith("-aarch64")] or own
            unnamed = [entry for entry in self._entries if entry not in self._tags.values()]
            if len(images := {*map(self._tags.__getitem__, plain), *unnamed}) == 1:
                return next(iter(plain), None), images.pop()
        elif tag in self._tags:
            return tag, self._tags[tag]
        cause = f"{self.path} has no tag {tag}." if tag else f"{self.path} does not hold exactly one image."
        raise BadInput(cause, f"Write {self.name}:TAG. Its tags are: {first_few(own, 10) or 'none'}.")

    def require_intact(self, blobs: Sequence[Descriptor]) -> None:
        """Read the blobs, and raise BadInput if one is missing or has another digest."""
        tasks.each(lambda blob: sum(map(len, self.blob(blob))), blobs, _PARALLEL_BLOBS)


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def _write_at(stream: IO[bytes], offset: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        written = os.pwrite(stream.fileno(), view, offset)
        view, offset = view[written:], offset + written


class ArchiveWriter:
    """Writes an archive beside its path, and moves it there only when it is whole and has been read back.

    The same content always gives the same bytes, so a run goes on with what an interrupted one has left.
    """

    def __init__(self, path: Path, tags: Mapping[str, Descriptor], blobs: Sequence[Descriptor]) -> None:
        self.path = path.resolve()
        self._tags, self._blobs = tags, blobs
        named = [replace(entry, annotations={_NAME: tag}) for tag, entry in tags.items()]
        index = manifests.make_list(named, {_CHECKSUM: _checksum(named)})
        self._documents = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}', "index.json": index}
        sizes = {name: len(data) for name, data in self._documents.items()}
        self._offsets, self._size = {}, 2 * tarfile.BLOCKSIZE
        for name, size in (sizes | {_member(blob.digest): blob.size for blob in blobs}).items():
            self._offsets[name] = self._size - tarfile.BLOCKSIZE
            self._size += tarfile.BLOCKSIZE + size + -size % tarfile.BLOCKSIZE
        self.partial = self.path.with_name(f"{self.path.name}.{manifests.digest_of(index)[7:15]}.partial")

    def is_written(self) -> bool:
        """Whether the path holds these tags and no others, with nothing damaged."""
        with suppress(BadInput):
            found = OciArchive(self.path)
            if found.is_ours and {tag: found.resolve(tag) for tag in found.tags()} == self._tags:
                found.require_intact(self._blobs)
                return True
        return False

    def write(self, source: Content, moved: Callable[[int], None], may_replace: Callable[[], None]) -> None:
        """`moved` counts the bytes. `may_replace` raises if the path holds something that must stay."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        begun = self.partial.stat().st_blocks * 512 if self.partial.exists() else 0
        if (needed := self._size - begun) > (free := shutil.disk_usage(self.path.parent).free):
            cause = f"{self.path} needs {needed / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free."
            raise NotReady(cause, "Free some space, or name a file on another disk.")
        with open(os.open(self.partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b", 0) as stream:
            stream.truncate(self._size)
            for name, data in self._documents.items():
                _write_at(stream, self._offsets[name] - tarfile.BLOCKSIZE, _header(name, len(data)) + data)
            tasks.each(lambda blob: self._write_blob(stream, source, blob, moved), self._blobs, _PARALLEL_BLOBS)
            os.fsync(stream.fileno())
        OciArchive(self.partial).require_intact(self._blobs)
        may_replace()
        self.partial.replace(self.path)

    def _write_blob(self, stream: IO[bytes], source: Content, blob: Descriptor, moved: Callable[[int], None]) -> None:
        """The header is written last, so that it marks a blob which may be there already."""
        offset, header = self._offsets[_member(blob.digest)], _header(_member(blob.digest), blob.size)
        if os.pread(stream.fileno(), len(header), offset - len(header)) == header:
            with suppress(Failure):
                return moved(sum(map(len, manifests.verified(_chunks(stream, offset, blob.size), blob, ""))))
        position = offset
        for chunk in source.blob(blob):
            _write_at(stream, position, chunk)
            position += len(chunk)
            moved(len(chunk))
        return _write_at(stream, offset - len(header), header)
