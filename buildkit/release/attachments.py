"""The statements that are published beside an image: its SBOM, its provenance and its layers' records."""

import json
from dataclasses import replace
from typing import Any

from buildkit.images import layer_records
from buildkit.matrix.plan.images import Target
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.release.publish import sbom
from buildkit.state import attestations
from buildkit.state.current import Builds
from buildkit.state.receipts import Receipt
from buildkit.state.store import Store

_EVENT = "github_event_payload"


def _without_github_event(store: Store, receipt: Receipt) -> Receipt:
    """From buildx 0.30, a builder on GitHub copies the event, with its e-mail addresses, into provenance."""
    provenance = receipt.attachments.get("provenance")
    if provenance is None or not store.holds(provenance):
        return receipt
    statements = {layer: store.manifest(layer) for layer in Manifest.read(store, provenance).layers}
    if not any(f'"{_EVENT}"'.encode() in data for data in statements.values()):
        return receipt

    def drop_event(part: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in part.items() if key != _EVENT}

    cleaned = []
    for layer, data in statements.items():
        stored = store.add(layer.media_type, manifests.encode(json.loads(data, object_hook=drop_event)))
        cleaned.append(replace(stored, annotations=layer.annotations))
    entry = attestations.attest(store, receipt.image, cleaned)
    return replace(receipt, attachments={**receipt.attachments, "provenance": entry})


class Attachments:
    """Makes a receipt's attachments ready to be published."""

    def __init__(self, builds: Builds, *, sbom: bool) -> None:
        self._builds = builds
        self._project = builds.project
        self._sbom = sbom

    def complete(self, target: Target, receipt: Receipt) -> Receipt:
        """Return the receipt with every attachment that is to be published. Call this after the audit."""
        store = self._project.store
        ready = _without_github_event(store, receipt)
        if self._project.matrix.provenance:
            ready = layer_records.attach(store, ready)
        return self.with_sbom(target, receipt if ready is receipt else self._project.save(ready))

    def with_sbom(self, target: Target, receipt: Receipt) -> Receipt:
        """Return the receipt, with an SBOM if one is wanted."""
        if not self._sbom or "sbom" in receipt.attachments:
            return receipt
        content = self._builds.holder(target.image, receipt.image) or self._builds.repository(target.image)
        with self._project.progress.step(f"sbom {target.id}"):
            return self._project.save(sbom.with_sbom(self._project.store, content, receipt))
