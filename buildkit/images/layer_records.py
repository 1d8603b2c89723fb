"""The records of an image's layers, which are published as an attachment of the image.

A record ties a layer's fingerprint to its digest, and holds what the audit read in that layer. With it, another
machine can use the layer without building or downloading it.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.registry.reference import DIGEST
from buildkit.registry.registry import Repository
from buildkit.state import attestations, published
from buildkit.state.blob_records import PackedLayer
from buildkit.state.receipts import Receipt
from buildkit.state.store import Store
from buildkit.util import files

KIND = "layers"
"""The attachment's key in a receipt."""
FINGERPRINT = "fingerprint"
"""The annotation of a receipt's layer that holds its fingerprint."""
_PREDICATE = "urn:ray-buildkit:layer:1"
_FINGERPRINT = "io.ray-buildkit.layer.fingerprint"
_DIGEST = "io.ray-buildkit.layer.digest"
_AUDIT_NOTES = "scanned"


@dataclass(frozen=True)
class PublishedLayer:
    """A published record, as far as its attachment's manifest tells."""

    repository: Repository
    fingerprint: str
    layer_digest: str
    statement: Descriptor
    listed_in: str
    """The published list that it is attached to, as REPOSITORY@DIGEST."""


def _statement(store: Store, layer: Descriptor, diff_id: str) -> Descriptor:
    fingerprint, note = layer.annotations[FINGERPRINT], store.note(_AUDIT_NOTES, layer.digest)
    predicate = {"fingerprint": fingerprint, "layer": replace(layer, annotations={}).to_json(), "diff_id": diff_id}
    if note.exists():
        predicate["audit"] = base64.b64encode(zlib.compress(note.read_bytes())).decode()
    statement = attestations.statement(store, layer.annotations["name"], layer.digest, _PREDICATE, predicate)
    return replace(statement, annotations={**statement.annotations, _FINGERPRINT: fingerprint, _DIGEST: layer.digest})


def attach(store: Store, receipt: Receipt) -> Receipt:
    """Return the receipt with the records of its layers. Call this after the audit, whose notes go into them."""
    recorded = [layer for layer in receipt.layers if FINGERPRINT in layer.annotations]
    if KIND in receipt.attachments or not recorded or not store.holds(receipt.image):
        return receipt
    image = Manifest.read(store, receipt.image)
    diff_ids = dict(zip(image.layers, image.read_config(store)["rootfs"]["diff_ids"], strict=True))
    statements = [_statement(store, layer, diff_ids[layer]) for layer in recorded]
    entry = attestations.attest(store, receipt.image, statements)
    return replace(receipt, attachments={**receipt.attachments, KIND: entry})


def _attached_layers(repository: Repository, attachment: Descriptor, listed_in: str = "") -> Iterator[PublishedLayer]:
    for statement in Manifest.read(repository, attachment).layers:
        said = statement.annotations
        if said.get(attestations.PREDICATE_TYPE) == _PREDICATE and DIGEST.fullmatch(said.get(_DIGEST, "")):
            yield PublishedLayer(repository, said.get(_FINGERPRINT, ""), said[_DIGEST], statement, listed_in)


def published_layers(repository: Repository, planned_tags: Sequence[str]) -> Iterator[PublishedLayer]:
    """The records in a repository, the likeliest first. Requests are made only as the caller reads on."""
    for listed in published.earlier_lists(repository, planned_tags):
        for entry in listed.entries:
            if entry.annotations.get(published.ATTACHMENT) == KIND:
                yield from _attached_layers(repository, entry, listed.reference)


def take(store: Store, record: PublishedLayer) -> PackedLayer:
    """Download a record, keep its audit note in the store, and return the layer that it describes."""
    data = b"".join(record.repository.blob(record.statement))
    damaged = Failure(f"the record {record.statement.digest} in {record.repository.name} is damaged.")
    try:
        predicate = manifests.decode(data, record.statement.digest)["predicate"]
        layer = PackedLayer(Descriptor.from_json(predicate["layer"]), predicate["diff_id"])
        is_as_listed = (predicate["fingerprint"], layer.blob.digest) == (record.fingerprint, record.layer_digest)
        if not (is_as_listed and DIGEST.fullmatch(layer.diff_id)):
            raise damaged
        if "audit" in predicate:
            note = zlib.decompress(base64.b64decode(predicate["audit"]))
            files.write_atomic(store.note(_AUDIT_NOTES, layer.blob.digest), note)
    except (LookupError, TypeError, ValueError, AttributeError, zlib.error) as error:
        raise damaged from error
    return layer


def content_for_audit(folder: Path, repository: Repository, receipt: Receipt) -> Content:
    """Return an image of the registry in a form from which the audit downloads only the layers that have no record.

    `folder` is an empty scratch folder, which must last as long as the result is read.
    """
    if KIND not in receipt.attachments:
        return repository
    store = Store(folder)
    store.add(receipt.image.media_type, repository.manifest(receipt.image))
    for blob in Manifest.read(repository, receipt.image).blobs:
        store.refer(blob, repository.name)
    for record in _attached_layers(repository, receipt.attachments[KIND]):
        with suppress(Failure):  # without its record, a layer is read in full
            take(store, record)
    return store
