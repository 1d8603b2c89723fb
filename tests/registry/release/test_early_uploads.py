"""A public layer goes to the registry while its image is still being built, and decides nothing there."""

import secrets
from dataclasses import replace

import pytest

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.release import pipeline, preflight
from buildkit.release.publish.early import EarlyUploads
from buildkit.release.publish.upload import Uploader
from buildkit.util import tasks
from buildkit.util.progress import Progress
from tests.support import images
from tests.support.tools import cli, locked_project


@pytest.fixture
def image(store):
    return images.make(store, "amd64", {"weights": secrets.token_bytes(1000)})


@pytest.fixture
def layer(store, image):
    return replace(Manifest.read(store, image).layers[0], annotations={"name": "wheel-big"})


@pytest.fixture
def repository(proxy):
    return Registries(images.HASTY).repository(f"{proxy.host}/early-{secrets.token_hex(4)}")


def release(store, repository, layer, then):
    uploader = Uploader(store)
    early = EarlyUploads(uploader, Progress())

    def work():
        early.add(repository, layer)
        return then(uploader)

    return early.during(work)


def uploads_of(proxy, layer):
    return sum(method == "PUT" and layer.digest in path for method, path in proxy.seen)


def test_a_layer_arrives_during_the_work_and_is_sent_once(store, repository, image, layer, proxy):
    def then(uploader):
        assert tasks.poll(lambda: repository.has_blob(layer), 30, every=0.02)
        assert not repository.resolve(image.digest)
        uploader.ensure(repository, [image])
        return "result"

    assert release(store, repository, layer, then) == "result"
    assert (uploads_of(proxy, layer), repository.resolve(image.digest).digest) == (1, image.digest)


def test_a_layer_that_the_registry_has_dropped_meanwhile_is_sent_again(
    store, repository, image, layer, proxy, registry
):
    def then(uploader):
        assert tasks.poll(lambda: store.records.get(layer.digest).repository, 30, every=0.02)
        registry.blob_file(layer.digest).unlink()
        uploader.ensure(repository, [image])

    release(store, repository, layer, then)
    assert uploads_of(proxy, layer) == 2
    assert b"".join(repository.blob(layer)) == store.manifest(layer)


def test_a_refusal_of_the_registry_does_not_hide_the_works_own_failure(store, repository, layer, proxy):
    def then(uploader):
        assert tasks.poll(lambda: proxy.seen, 30, every=0.02)
        raise Failure("the audit has failed.")

    proxy.arm(lambda number, request: request.answer(400) or True)
    with pytest.raises(Failure, match="the audit has failed"):
        release(store, repository, layer, then)


@pytest.mark.parametrize(
    ("command", "is_sent"), [(["release"], True), (["release", "--dry-run"], False), (["build"], False)]
)
def test_only_a_real_release_sends_a_layer_early(tmp_path, monkeypatch, registry, proxy, command, is_sent):
    def build(project, engine, target, inputs, options):
        blob = project.store.add(manifests.LAYER, secrets.token_bytes(100))
        options.on_public_layer(replace(blob, annotations={"name": "wheel-big"}))
        tasks.poll(lambda: uploads_of(proxy, blob), 30 if is_sent else 3 * tasks.TICK, every=0.02)
        raise Failure("the rest of the image has failed.")

    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", f"{proxy.host}/early-{secrets.token_hex(4)}")
    monkeypatch.setattr(preflight, "require", lambda *_, **__: None)
    monkeypatch.setattr(pipeline.Pipeline, "engine", None)
    monkeypatch.setattr(pipeline.builder, "build", build)
    matrix = locked_project(tmp_path)
    cli("render", "-f", matrix)
    assert "the rest of the image has failed" in cli(*command, "-f", matrix, status=1).output
    assert any(method == "PUT" for method, _ in proxy.seen) == is_sent
    assert not [path for _, path in proxy.writes if "/manifests/" in path]
