"""Attach in-toto statements to an image in the way that BuildKit does, which needs no referrers API."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor
from buildkit.state.store import Store

PREDICATE_TYPE = "in-toto.io/predicate-type"
"""The annotation that says what a statement is about."""
_STATEMENT = "application/vnd.in-toto+json"
_NO_PLATFORM = {"architecture": "unknown", "os": "unknown"}


def statement(store: Store, name: str, digest: str, predicate_type: str, predicate: Mapping[str, Any]) -> Descriptor:
    """Store a statement about the image or layer that has this name and digest."""
    document = {
        "_type": "https://in-toto.io/Statement/v0.1",
        "predicateType": predicate_type,
        "subject": [{"name": name, "digest": {"sha256": digest.removeprefix("sha256:")}}],
        "predicate": predicate,
    }
    return replace(store.add(_STATEMENT, manifests.encode(document)), annotations={PREDICATE_TYPE: predicate_type})


def attest(store: Store, image: Descriptor, statements: Sequence[Descriptor]) -> Descriptor:
    """Store a manifest of these statements, and return the entry that ties it to the image in a list."""
    rootfs = {"type": "layers", "diff_ids": [each.digest for each in statements]}
    config = store.add(manifests.CONFIG, manifests.encode({**_NO_PLATFORM, "config": {}, "rootfs": rootfs}))
    manifest = store.add(manifests.MANIFEST, manifests.make_manifest(config, statements))
    about = {manifests.REFERENCE_TYPE: "attestation-manifest", manifests.REFERENCE_DIGEST: image.digest}
    return replace(manifest, platform=_NO_PLATFORM, annotations=about)
