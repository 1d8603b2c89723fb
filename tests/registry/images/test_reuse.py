"""Finding layers by their published records, with the real registry and no engine."""

import random
import secrets
from contextlib import nullcontext
from dataclasses import replace

import pytest

from buildkit.errors import Failure
from buildkit.images import layer_records
from buildkit.images.reuse import LayerFinder
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.release.publish.upload import Uploader
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from buildkit.state.store import Store
from buildkit.util.progress import Transfer
from tests.support import images
from tests.support.layer_search import requests_for_layers
from tests.support.tools import locked_project

FINGERPRINT = "f" * 64


@pytest.fixture
def runner(tmp_path, via):
    """A project with no state."""
    (tmp_path / "runner").mkdir()
    return Project(locked_project(tmp_path / "runner", registry=via))


@pytest.fixture
def repository(runner):
    return runner.registries.repository(runner.plan.images[0].repository)


@pytest.fixture
def published(store, repository):
    """The receipt of an image with one recorded layer. Its tag is an old version, which the matrix does not name."""
    image = images.make(store, "amd64", {"data": random.Random(1).randbytes(2 << 20), "own": secrets.token_hex()})
    (layer,) = Manifest.read(store, image).layers
    images.scanned(store, image)
    named = replace(layer, annotations={"name": "wheel-data", "fingerprint": FINGERPRINT})
    receipt = layer_records.attach(store, Receipt("target", "fingerprint", image, (named,)))
    records = receipt.attachments["layers"]
    Uploader(store).ensure(repository, [image, records])
    listed = replace(records, annotations={**records.annotations, "io.ray-buildkit.attachment": "layers"})
    repository.push_manifest(manifests.make_list([image, listed], {}), manifests.INDEX, "2.9.0")
    return receipt


def found(project, *, download=False):
    finder = LayerFinder(project, project.plan.images[0], in_registry=True, download=download)
    return {key: each.layer.blob for key, each in finder.find([FINGERPRINT, "0" * 64]).items()}


def downloads(proxy, layer):
    return [path for method, path in proxy.seen if method == "GET" and layer.digest in path]


def test_a_layer_is_found_by_its_fingerprint_and_stays_in_the_registry(runner, published, proxy):
    assert found(runner) == {FINGERPRINT: published.layers[0]}
    assert runner.store.is_referenced(published.layers[0])
    assert not downloads(proxy, published.layers[0])


def test_the_download_of_a_reused_layer_is_counted(runner, published, monkeypatch):
    transfer = Transfer()
    monkeypatch.setattr(runner.progress, "transfer", lambda title, total: nullcontext(transfer))
    found(runner, download=True)
    assert transfer.done == published.layers[0].size


def test_an_image_is_no_longer_held_once_its_referenced_layer_is_gone(runner, published, store, registry):
    found(runner)
    for blob in (published.image, Manifest.read(store, published.image).config):
        runner.store.add(blob.media_type, store.manifest(blob))
    assert runner.store.holds(published.image)
    registry.blob_file(published.layers[0].digest).unlink()
    assert not Store(runner.store.root).holds(published.image)


def test_the_audit_of_a_published_image_reads_the_record_and_not_the_layer(published, repository, proxy, tmp_path):
    content = layer_records.content_for_audit(tmp_path / "scratch", repository, published)
    assert sorted(images.scanned(content, published.image).fs.names("/")) == ["data", "own"]
    assert not downloads(proxy, published.layers[0])


def test_a_damaged_record_is_not_used(runner, published, store, registry):
    (statement,) = Manifest.read(store, published.attachments["layers"]).layers
    path = registry.blob_file(statement.digest)
    path.write_bytes(path.read_bytes().replace(b"diff_id", b"DIFF_ID"))
    assert found(runner) == {}


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[::-1]], ids=["shorter", "changed"])
def test_nothing_is_published_while_the_registry_keeps_a_damaged_layer(
    runner, published, store, registry, repository, damage
):
    (layer,) = published.layers
    path = registry.blob_file(layer.digest)
    path.write_bytes(damage(path.read_bytes()))
    assert found(runner, download=True) == {}

    for blob in (published.image, *Manifest.read(store, published.image).blobs):  # as if it was built again
        runner.store.add(blob.media_type, store.manifest(blob))
    with pytest.raises(Failure, match="cannot give back a layer"):
        Uploader(runner.store).ensure(repository, [published.image])
    path.unlink()
    Uploader(runner.store).ensure(repository, [published.image])
    assert path.read_bytes() == store.manifest(layer)


def test_the_search_for_layers_grows_no_faster_than_the_number_of_apps(tmp_path, registry):
    few, many = (requests_for_layers(tmp_path / str(apps), registry.host, apps) for apps in (2, 20))
    assert few < many <= 12 * few


def test_a_later_run_of_one_project_finds_what_was_published_since(runner, request):
    with runner.exclusive():
        assert found(runner) == {}
    layer = request.getfixturevalue("published").layers[0]
    with runner.exclusive():
        assert found(runner) == {FINGERPRINT: layer}
