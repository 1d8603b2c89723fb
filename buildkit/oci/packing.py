"""Gzip the layers that buildx exported as quick zstd. libdeflate is three times as fast as its gzip, and smaller.

A layer becomes a series of gzip members, as in eStargz, so that all cores work and memory stays flat.
"""

import hashlib
import json
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import IO

import deflate

from buildkit.oci import layers, manifests
from buildkit.oci.manifests import Descriptor, Manifest
from buildkit.oci.store import Store
from buildkit.util import files

# These two decide every digest.
_MEMBER_BYTES = 4 << 20
_LEVEL = 7
_WORKERS = min(os.cpu_count() or 1, 8)
_GZIP = manifests.LAYER + "+gzip"
_ZSTD = manifests.LAYER + "+zstd"


def _members(plain: IO[bytes]) -> Iterator[bytes]:
    pending: deque[Future[bytearray]] = deque()
    with ThreadPoolExecutor(_WORKERS) as pool:
        while piece := plain.read(_MEMBER_BYTES):
            pending.append(pool.submit(deflate.gzip_compress, piece, _LEVEL))
            if len(pending) > _WORKERS:
                yield bytes(pending.popleft().result())
        yield from (bytes(each.result()) for each in pending)


class Packer:
    """Remembers what each tar became, so that a layer is exported and compressed once."""

    def __init__(self, store: Store, base_layers: int | None, *, afresh: bool = False) -> None:
        """The base's layers stay as they are. If their number is not known, so does each in gzip."""
        self._base_layers = base_layers
        self._afresh = afresh
        self._store = store
        self._notes = store.root / "packed"

    def _known(self, digest: str) -> Descriptor | None:
        if self._afresh:
            return None
        try:
            packed, size = (self._notes / digest.removeprefix("sha256:")).read_text("ascii").split()
            is_whole = self._store.path(packed).stat().st_size == int(size)
        except (OSError, ValueError):
            return None
        return Descriptor(_GZIP, packed, int(size)) if is_whole else None

    def spare(self, layout: Path) -> None:
        """buildx does not send a blob whose file is there already, so each known one gets an empty file."""
        blobs = layout / "blobs" / "sha256"
        blobs.mkdir(parents=True)
        for note in self._notes.glob("[!.]*"):
            if self._known(note.name):
                (blobs / note.name).touch()
            elif not self._afresh:
                note.unlink(missing_ok=True)

    def _packed(self, exported: Store, layer: Descriptor, diff_id: str) -> Descriptor:
        """The builder gives a layer from its cache in whatever compression it first had, so the tar decides."""
        packed = self._known(diff_id) or self._pack(exported, layer)
        for digest in (diff_id, *([layer.digest] if layer.media_type == _ZSTD else [])):
            files.write_atomic(self._notes / digest.removeprefix("sha256:"), f"{packed.digest} {packed.size}")
        return packed

    def _pack(self, exported: Store, layer: Descriptor) -> Descriptor:
        checksum, partial = hashlib.sha256(), exported.root / "packed"
        with layers.unpacked(exported, layer) as plain, partial.open("wb") as out:
            for member in _members(plain):
                checksum.update(member)
                out.write(member)
        digest = f"sha256:{checksum.hexdigest()}"
        return Descriptor(_GZIP, digest, partial.replace(self._store.path(digest)).stat().st_size)

    def _is_new(self, index: int, layer: Descriptor) -> bool:
        if self._base_layers is None:
            return layer.media_type in (manifests.LAYER, _ZSTD)
        return layer.media_type == manifests.LAYER or index >= self._base_layers

    def take_layout(self, layout: Path) -> list[Descriptor]:
        """As `Store.take_layout`, with the new layers compressed, and the provenance made to name the result."""
        exported = Store(layout)
        found = exported.exported(layout)
        images = {entry.digest: self._image(exported, entry) for entry in found if not entry.is_attachment}
        statements = [self._attachment(exported, entry, images) for entry in found if entry.is_attachment]
        return [*images.values(), *statements]

    def _image(self, exported: Store, image: Descriptor) -> Descriptor:
        manifest = Manifest.read(exported, image)
        diff_ids, packed = manifest.read_config(exported)["rootfs"]["diff_ids"], []
        for index, (layer, diff_id) in enumerate(zip(manifest.layers, diff_ids, strict=True)):
            packed.append(self._packed(exported, layer, diff_id) if self._is_new(index, layer) else layer)
        for layer in set(packed).intersection(manifest.layers):
            exported.path(layer.digest).replace(self._store.path(layer.digest))
        config = self._store.add(manifest.config.media_type, exported.manifest(manifest.config))
        made = self._store.add(manifests.MANIFEST, manifests.make_manifest(config, packed))
        return replace(made, platform=image.platform)

    def _attachment(self, exported: Store, entry: Descriptor, images: dict[str, Descriptor]) -> Descriptor:
        about = entry.annotations[manifests.REFERENCE_DIGEST]
        manifest, digest = Manifest.read(exported, entry), images[about].digest
        statements = [self._statement(exported, layer, digest) for layer in manifest.layers]
        config = self._config(exported, manifest, statements)
        made = self._store.add(manifests.MANIFEST, manifests.make_manifest(config, statements))
        return replace(
            made, platform=entry.platform, annotations={**entry.annotations, manifests.REFERENCE_DIGEST: digest}
        )

    def _statement(self, exported: Store, layer: Descriptor, digest: str) -> Descriptor:
        statement = json.loads(exported.manifest(layer))
        for subject in statement.get("subject") or ():
            subject["digest"] = {"sha256": digest.removeprefix("sha256:")}
        return replace(self._store.add(layer.media_type, manifests.encode(statement)), annotations=layer.annotations)

    def _config(self, exported: Store, manifest: Manifest, statements: Sequence[Descriptor]) -> Descriptor:
        config = manifest.read_config(exported)
        config["rootfs"] = {"type": "layers", "diff_ids": [each.digest for each in statements]}
        return self._store.add(manifest.config.media_type, manifests.encode(config))
