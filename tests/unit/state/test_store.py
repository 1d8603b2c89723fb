"""The store's record of each blob, and its archives."""

import gzip
import io
import os
import shutil
from dataclasses import replace

import pytest

from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.state.archives import take_archive, write_archive
from buildkit.state.blob_records import PackedLayer
from buildkit.state.store import Store
from tests.support import images
from tests.support.tools import ROOT

ONE, TWO = (PackedLayer(Descriptor.of("layer", data), manifests.digest_of(data * 2)) for data in (b"one", b"two"))


def test_a_key_leads_to_the_last_layer_that_it_gave(store):
    store.records.remember(ONE, ["a", "b"])
    store.records.remember(TWO, ["b"])
    for records in (store.records, Store(store.root).records):
        assert [records.find(key) for key in "abc"] == [ONE, TWO, None]


def test_a_record_that_says_something_else_of_a_blob_does_not_answer_for_its_earlier_keys(store):
    store.records.remember(ONE, ["ours"])
    store.records.remember(replace(ONE, diff_id=TWO.diff_id), ["theirs"])
    assert store.records.find("ours") is None


@pytest.mark.parametrize("loss", ["forgotten", "pruned", "damaged"])
def test_a_lost_record_is_no_answer(store, loss):
    store.records.remember(ONE, ["a"])
    if loss == "forgotten":
        store.forget(ONE.blob.digest)
    elif loss == "pruned":
        store.prune([])
    else:
        store.note("record", ONE.blob.digest).write_text("{")
    assert store.records.find("a") is None


def test_a_blob_stays_with_the_repository_that_it_was_left_in(store):
    store.refer(ONE.blob, "localhost:1/first")
    for layer in (ONE, TWO):
        store.records.seen_in(layer.blob.digest, "localhost:1/second")
    assert [store.records.get(each.blob.digest).repository[12:] for each in (ONE, TWO)] == ["first", "second"]
    assert [store.is_referenced(each.blob) for each in (ONE, TWO)] == [True, False]


def test_the_notes_of_version_0_2_open_and_give_way_to_newer_records(tmp_path):
    store = Store(shutil.copytree(ROOT / "tests/data/store-notes-65945cb", tmp_path / "store"))
    assert store.is_referenced(ONE.blob)
    left, copied = (store.records.get(each.blob.digest) for each in (ONE, TWO))
    assert (left.repository, left.is_suspect) == ("localhost:5000/ray", False)
    assert (copied.repository, copied.is_left_there, copied.is_suspect) == ("localhost:5000/shop", False, True)
    assert store.records.find("f" * 64) is None, "such a note may have come from a list that nobody signed"
    store.distrust(ONE.blob)
    assert not Store(store.root).is_referenced(ONE.blob)
    store.prune([])
    assert not [path for path in store.root.rglob("*") if path.is_file()]


def test_an_archive_reads_back_with_its_plain_layers_compressed(store, tmp_path):
    made = Manifest.read(store, images.make(store, "amd64", {"a": "text"}))
    plain = images.tar({"b": "text"})
    layers = [*made.layers, store.add(manifests.LAYER, plain)]
    archive, other = io.BytesIO(), Store(tmp_path / "other")
    write_archive(store, store.add(manifests.MANIFEST, manifests.make_manifest(made.config, layers)), "a:1", archive)
    (image,) = take_archive(other, io.BytesIO(archive.getvalue()))
    first, second = Manifest.read(other, image).layers
    assert (first, gzip.decompress(other.manifest(second))) == (layers[0], plain)


def test_a_large_blob_is_hashed_again_in_a_later_run_only_if_its_file_has_changed(store, monkeypatch):
    monkeypatch.setattr("buildkit.state.store._SMALLEST_STAMPED", 1)
    blob, hashed = store.add("layer", b"content"), []
    path, read = store.path(blob.digest), Store._read
    monkeypatch.setattr(Store, "_read", lambda self, each: hashed.append(each) or read(self, each))
    assert store.is_intact(blob) and Store(store.root).is_intact(blob)
    assert hashed == [blob]

    before, damaged = path.stat(), path.with_name("damaged")
    damaged.write_bytes(b"CONTENT")
    os.utime(damaged, ns=(before.st_atime_ns, before.st_mtime_ns))
    damaged.replace(path)
    assert not Store(store.root).is_intact(blob)
    path.unlink()
    assert not Store(store.root).is_intact(blob)
