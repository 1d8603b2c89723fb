"""Compress the layers that buildx exported, and put them into the store. We do that faster than BuildKit does."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from buildkit.registry import layers, manifests
from buildkit.registry.compression import PIECE_BYTES, ZSTD_TYPE, Compression
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.state.blob_records import PackedLayer
from buildkit.state.store import Store
from buildkit.util import tasks


class BlobWriter:
    """Hashes and compresses a tar on its way into the store. `scratch` is a folder from `store.scratch`."""

    def __init__(self, store: Store, compression: Compression, scratch: Path) -> None:
        self._store, self._media_type = store, compression.media_type
        self._of_tar, self._of_blob = hashlib.sha256(), hashlib.sha256()
        self._path = scratch / "packed"
        self._file = self._path.open("wb")
        self.compressor = compression.start(self._take)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _take(self, compressed: bytes) -> None:
        self._of_blob.update(compressed)
        self._file.write(compressed)

    def write(self, data: bytes) -> None:
        tasks.checkpoint()
        self._of_tar.update(data)
        self.compressor.write(data)

    def finish(self) -> PackedLayer:
        """Put the blob into the store."""
        self.compressor.finish()
        blob = Descriptor(self._media_type, f"sha256:{self._of_blob.hexdigest()}", self._file.tell())
        self._file.close()
        self._store.take_verified(self._path, blob)
        return PackedLayer(blob, f"sha256:{self._of_tar.hexdigest()}")


def pack(store: Store, read: Callable[[int], bytes], compression: Compression, scratch: Path) -> PackedLayer:
    """Compress the tar that `read` gives into the store."""
    with BlobWriter(store, compression, scratch) as writer:
        while piece := read(PIECE_BYTES):
            writer.write(piece)
        return writer.finish()


class Packer:
    """Takes in an exported OCI layout. It remembers what each tar became, so a layer is sent and compressed once."""

    def __init__(self, store: Store, compression: Compression, *, afresh: bool = False) -> None:
        self._afresh = afresh
        self._store = store
        self._compression = compression
        self._key_prefix = f"{compression.name} of "

    def _known(self, digest: str) -> Descriptor | None:
        """Return what an exported blob or a tar became, if the store still has that."""
        layer = None if self._afresh else self._store.records.find(self._key_prefix + digest)
        if layer is None:
            return None
        path = self._store.path(layer.blob.digest)
        return layer.blob if path.exists() and path.stat().st_size == layer.blob.size else None

    def stub_known_blobs(self, layout: Store) -> None:
        """buildx does not send a blob whose file is there already, so each known one gets an empty file."""
        for key in self._store.records.all_keys():
            digest = key.removeprefix(self._key_prefix)
            if digest != key and self._known(digest):
                layout.path(digest).parent.mkdir(parents=True, exist_ok=True)
                layout.path(digest).touch()

    def take_new_layer(self, exported: Store, layer: Descriptor, diff_id: str) -> Descriptor:
        """The builder gives a layer from its cache in whatever compression it first had, so the tar decides."""
        packed = self._known(diff_id)
        if packed is None:
            with layers.unpacked(exported, layer) as plain:
                packed = pack(self._store, plain.read, self._compression, exported.root).blob
        digests = (diff_id, *([layer.digest] if layer.media_type == ZSTD_TYPE else []))
        self._store.records.remember(PackedLayer(packed, diff_id), (self._key_prefix + each for each in digests))
        return packed

    def take_base_layers(self, exported: Store, base: Sequence[PackedLayer]) -> list[Descriptor]:
        """Move the base's layers in as they are. Only one that came as a plain tar is compressed."""
        plain = (each for each in base if each.blob.media_type == manifests.LAYER)
        compressed = {each.blob: self.take_new_layer(exported, each.blob, each.diff_id) for each in plain}
        self._move_in(exported, {each.blob for each in base} - compressed.keys())
        return [compressed.get(each.blob, each.blob) for each in base]

    def _move_in(self, exported: Store, blobs: set[Descriptor]) -> None:
        for blob in blobs:
            exported.path(blob.digest).replace(self._store.path(blob.digest))

    def take_image(self, exported: Store, image: Descriptor, base_layers: int | None) -> Descriptor:
        """Store an image that was built whole. If its base's layers were not counted, each gzip layer stays as is."""
        manifest = Manifest.read(exported, image)
        diff_ids, packed, unchanged = manifest.read_config(exported)["rootfs"]["diff_ids"], [], set()
        for index, (layer, diff_id) in enumerate(zip(manifest.layers, diff_ids, strict=True)):
            is_new = layer.media_type == ZSTD_TYPE if base_layers is None else index >= base_layers
            if is_new or layer.media_type == manifests.LAYER:
                packed.append(self.take_new_layer(exported, layer, diff_id))
            else:
                packed.append(layer)
                unchanged.add(layer)
        self._move_in(exported, unchanged)
        config = self._store.add(manifest.config.media_type, exported.manifest(manifest.config))
        made = self._store.add(manifests.MANIFEST, manifests.make_manifest(config, packed))
        return replace(made, platform=image.platform)

    def take_provenance(
        self, exported: Store, entry: Descriptor, image: Descriptor, more: Mapping[str, Any] | None = None
    ) -> Descriptor:
        """Make BuildKit's provenance name `image` as its subject, and add `more` to its predicate."""
        manifest = Manifest.read(exported, entry)
        statements = [self._statement(exported, layer, image.digest, more) for layer in manifest.layers]
        config = self._config(exported, manifest, statements)
        made = self._store.add(manifests.MANIFEST, manifests.make_manifest(config, statements))
        annotations = {**entry.annotations, manifests.REFERENCE_DIGEST: image.digest}
        return replace(made, platform=entry.platform, annotations=annotations)

    def _statement(self, exported: Store, layer: Descriptor, digest: str, more: Mapping[str, Any] | None) -> Descriptor:
        statement = json.loads(exported.manifest(layer))
        for subject in statement.get("subject") or ():
            subject["digest"] = {"sha256": digest.removeprefix("sha256:")}
        if more:
            statement["predicate"] |= more
        return replace(self._store.add(layer.media_type, manifests.encode(statement)), annotations=layer.annotations)

    def _config(self, exported: Store, manifest: Manifest, statements: Sequence[Descriptor]) -> Descriptor:
        config = manifest.read_config(exported)
        config["rootfs"] = {"type": "layers", "diff_ids": [each.digest for each in statements]}
        return self._store.add(manifest.config.media_type, manifests.encode(config))
