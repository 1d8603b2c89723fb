"""Compressing the plain layers of an exported layout."""

import gzip
import json
import random

import pytest

from buildkit.oci import layers, manifests
from buildkit.oci.manifests import Manifest
from buildkit.oci.packing import Packer
from buildkit.oci.store import Store
from tests.support import images

TAR = images.tar({"large": random.Random(1).randbytes(5 << 20) + bytes(5 << 20), "small": "text"})
BASE = gzip.compress(images.tar({"base": "text"}), mtime=0)


def export(folder):
    """As buildx does, leaving a blob alone whose file is there."""
    layout = Store(folder)

    def add(media_type, data):
        known = manifests.Descriptor.of(media_type, data)
        return known if layout.path(known.digest).exists() else layout.add(media_type, data)

    config = add(manifests.CONFIG, b'{"architecture": "arm64"}')
    image = add(
        manifests.MANIFEST,
        manifests.make_manifest(config, [add(f"{manifests.LAYER}+gzip", BASE), add(manifests.LAYER, TAR)]),
    )
    about = {"subject": [{"name": "image", "digest": {"sha256": image.digest[7:]}}], "predicate": {"by": "buildkit"}}
    statement = add("application/vnd.in-toto+json", manifests.encode(about))
    provenance = add(manifests.MANIFEST, manifests.make_manifest(add(manifests.CONFIG, b"{}"), [statement])).to_json()
    provenance["annotations"] = {manifests.REFERENCE_TYPE: "attestation", manifests.REFERENCE_DIGEST: image.digest}
    (folder / "index.json").write_text(json.dumps({"manifests": [image.to_json(), provenance]}))
    return layout.path(manifests.digest_of(TAR)).stat().st_size


def pack(store):
    with store.scratch() as folder:
        Packer(store).spare(folder)
        sent = export(folder)
        return sent, *Packer(store).take_layout(folder)


def test_a_layer_reads_back_whole_and_the_provenance_names_the_new_image(store):
    _, image, provenance = pack(store)
    base, layer = Manifest.read(store, image).layers
    assert (store.manifest(base), gzip.decompress(store.manifest(layer))) == (BASE, TAR)
    assert layers.walk(store, layer, lambda member, stream: None) == manifests.digest_of(TAR)
    assert layer.size < 6 << 20

    statement = json.loads(store.manifest(Manifest.read(store, provenance).layers[0]))
    assert provenance.annotations[manifests.REFERENCE_DIGEST] == image.digest
    assert statement["subject"][0]["digest"]["sha256"] == image.digest[7:]
    assert statement["predicate"] == {"by": "buildkit"}


@pytest.mark.parametrize("loss", ["none", "pruned", "truncated"])
def test_a_layer_is_sent_again_only_if_the_store_has_lost_it(store, loss):
    _, image, _ = pack(store)
    if loss == "pruned":
        store.prune([])
    elif loss == "truncated":
        store.path(Manifest.read(store, image).layers[1].digest).write_bytes(b"half")
    sent, again, _ = pack(store)
    assert (sent, again) == (0 if loss == "none" else len(TAR), image)
    assert store.holds(again)
