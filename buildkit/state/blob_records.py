"""The one record that the store keeps of a layer's blob: what it was made from, and which registry has it."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from buildkit.registry.manifests import Descriptor
from buildkit.util import files


@dataclass(frozen=True)
class PackedLayer:
    """A compressed layer, with the digest of its tar."""

    blob: Descriptor
    diff_id: str


class BlobRecord(BaseModel):
    """What is known of one blob."""

    format: Literal[1] = 1
    media_type: str = ""
    size: int = 0
    diff_id: str = ""
    keys: list[str] = []
    """What gives this blob: a layer's fingerprint, or a compression with the digest of what buildx exported."""
    repository: str | None = None
    """A repository that had the blob when we last looked. Another one of its registry can mount it from there."""
    is_left_there: bool = False
    """Whether it was reused from that repository, and not downloaded. It then counts as held."""
    is_suspect: bool = False
    """Whether a registry could not give it back. After an upload, such a blob is read again."""


class BlobRecords:
    """The records under a store's notes. One that cannot be read says nothing, which at worst costs a build."""

    def __init__(self, notes: Path) -> None:
        self._notes = notes
        self._changing = threading.RLock()

    def _path(self, digest: str, topic: str = "record") -> Path:
        return self._notes / topic / digest.removeprefix("sha256:")

    def get(self, digest: str) -> BlobRecord:
        try:
            return BlobRecord.model_validate_json(self._path(digest).read_bytes())
        except FileNotFoundError:
            return self._from_old_notes(digest)
        except (OSError, ValueError):
            return BlobRecord()

    def _from_old_notes(self, digest: str) -> BlobRecord:
        """Version 0.2.0 named a repository in each of three folders. None of its fingerprints can recur."""
        paths = (self._path(digest, topic) for topic in ("referenced", "copied", "suspect"))
        left, copied, suspect = (path.read_text("ascii", "replace") if path.is_file() else None for path in paths)
        return BlobRecord(repository=left or copied, is_left_there=bool(left), is_suspect=bool(suspect))

    def update(self, digest: str, **changes: Any) -> None:
        with self._changing:
            before = self.get(digest)
            if (after := before.model_copy(update=changes)) != before:
                files.write_atomic(self._path(digest), after.model_dump_json())

    def seen_in(self, digest: str, repository: str) -> None:
        """Note that a repository has the blob. The one in which it was left stays on record."""
        with self._changing:
            if not self.get(digest).is_left_there:
                self.update(digest, repository=repository)

    @cached_property
    def _digests(self) -> dict[str, str]:
        """By key. This is read once, so `find` confirms each answer."""
        digests = (f"sha256:{path.name}" for path in self._notes.glob("record/[!.]*"))
        return {key: digest for digest in digests for key in self.get(digest).keys}

    def all_keys(self) -> list[str]:
        with self._changing:
            return list(self._digests)

    def find(self, key: str) -> PackedLayer | None:
        """Return the layer that a key gave. Its blob may since have been lost."""
        with self._changing:
            digest = self._digests.get(key)
        if digest and key in (record := self.get(digest)).keys:
            return PackedLayer(Descriptor(record.media_type, digest, record.size), record.diff_id)
        return None

    def remember(self, layer: PackedLayer, keys: Iterable[str]) -> None:
        """Note that these keys give this layer, and no other."""
        blob, keys = layer.blob, set(keys)
        with self._changing:
            for other in {self._digests[key] for key in keys & self._digests.keys()} - {blob.digest}:
                self.update(other, keys=sorted(set(self.get(other).keys) - keys))
            known = self.get(blob.digest)
            # A record from a registry may be false, so no key of before may lead to what it says.
            if (known.media_type, known.size, known.diff_id) == (blob.media_type, blob.size, layer.diff_id):
                keys.update(known.keys)
            self.update(
                blob.digest, media_type=blob.media_type, size=blob.size, diff_id=layer.diff_id, keys=sorted(keys)
            )
            self._digests.update(dict.fromkeys(keys, blob.digest))
