"""Compressing the layers of an exported layout."""

import gzip
import json
import random

import pytest
import zstandard

from buildkit.images.packing import Packer
from buildkit.registry import layers, manifests
from buildkit.registry.compression import GZIP
from buildkit.registry.manifests import Manifest
from buildkit.state.store import Store
from tests.support import images

TAR = images.tar({"large": random.Random(1).randbytes(5 << 20) + bytes(5 << 20), "small": "text"})
BASE = gzip.compress(images.tar({"base": "text"}), mtime=0)


def export(folder, kind, data):
    """As buildx does, leaving a blob alone whose file is there."""
    layout = Store(folder)

    def add(media_type, blob):
        known = manifests.Descriptor.of(media_type, blob)
        return known if layout.path(known.digest).exists() else layout.add(media_type, blob)

    config = add(
        manifests.CONFIG, manifests.encode({"rootfs": {"diff_ids": ["sha256:base", manifests.digest_of(TAR)]}})
    )
    image = add(
        manifests.MANIFEST,
        manifests.make_manifest(config, [add(f"{manifests.LAYER}+gzip", BASE), add(manifests.LAYER + kind, data)]),
    )
    about = {"subject": [{"name": "image", "digest": {"sha256": image.digest[7:]}}], "predicate": {"by": "buildkit"}}
    statement = add("application/vnd.in-toto+json", manifests.encode(about))
    provenance = add(manifests.MANIFEST, manifests.make_manifest(add(manifests.CONFIG, b"{}"), [statement])).to_json()
    provenance["annotations"] = {manifests.REFERENCE_TYPE: "attestation", manifests.REFERENCE_DIGEST: image.digest}
    (folder / "index.json").write_text(json.dumps({"manifests": [image.to_json(), provenance]}))
    return layout.path(manifests.digest_of(data)).stat().st_size


def pack(store, kind="", data=TAR):
    with store.scratch() as folder:
        packer, layout = Packer(store, GZIP), Store(folder)
        packer.stub_known_blobs(layout)
        sent = export(folder, kind, data)
        exported, provenance = layout.exported()
        image = packer.take_image(layout, exported, base_layers=1)
        return sent, image, packer.take_provenance(layout, provenance, image)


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
@pytest.mark.parametrize(("kind", "compress"), [("", bytes), ("+zstd", zstandard.compress)])
def test_a_layer_is_sent_again_only_if_the_store_has_lost_it(store, loss, kind, compress):
    data = compress(TAR)
    _, image, _ = pack(store, kind, data)
    if loss == "pruned":
        store.prune([])
    elif loss == "truncated":
        store.path(Manifest.read(store, image).layers[1].digest).write_bytes(b"half")
    sent, again, _ = pack(store, kind, data)
    assert (sent, again) == (0 if loss == "none" else len(data), image)
    assert store.holds(again)


@pytest.mark.parametrize(("kind", "compress"), [("+gzip", gzip.compress), ("+zstd", zstandard.compress)])
def test_the_digest_does_not_depend_on_how_the_builders_cache_held_a_layer(store, tmp_path, kind, compress):
    assert pack(store, kind, compress(TAR))[1] == pack(Store(tmp_path / "other"))[1]
