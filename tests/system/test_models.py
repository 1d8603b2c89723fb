"""Models from the matrix to the registry, with the real builder and a stand-in hub."""

import base64
import json
import secrets
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from buildkit.checks.smoke.app.models import models_intact
from buildkit.matrix.model import Contents
from buildkit.registry import filesystem
from buildkit.state.project import Project
from tests.support import images, tiny_ray
from tests.support.hub import REPOSITORY, Hub
from tests.support.tools import cli

RAY = "ray-2.61.0-py312-cpu"
TOKEN, PASSWORD = "hf_own_token_of_this_test", "own#password/of-this-test"
LOGIN = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
TINY, RANKER = "/opt/models/tiny", "/srv/app/ranker v2.bin"


@dataclass
class Release:
    matrix: Path
    hub: Hub
    storage: Hub
    said: str

    def scanned(self, arch):
        project = Project(self.matrix)
        return images.scanned(project.store, project.receipts.get(f"{RAY}-{arch}").image)

    def clone(self, folder):
        """The project as another machine gets it from version control."""
        shutil.copytree(self.matrix.parent, folder / "clone", ignore=shutil.ignore_patterns(".ray-buildkit"))
        return folder / "clone/matrix.yaml"


@pytest.fixture(scope="module")
def release(tmp_path_factory, engine, registry):
    """The weights are new in each run, so that the builder's cache cannot have them."""
    weights = {"config.json": b"{}", "onnx/model.bin": secrets.token_bytes(2_000_000), "README.md": b"left out"}
    with tiny_ray.index(), Hub(weights) as hub, Hub({}) as storage, pytest.MonkeyPatch.context() as patch:
        hub.authorization, storage.authorization = f"Bearer {TOKEN}", LOGIN
        storage.plain["ranker.bin"] = secrets.token_bytes(1000)
        for name, value in {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "PASSWORD": PASSWORD}.items():
            patch.setenv(name, value)
        models = {
            TINY: {"huggingface": REPOSITORY, "include": ["*.json", "onnx/"]},
            RANKER: {"url": f"http://me:${{PASSWORD}}@{storage.host}/files/ranker.bin"},
        }
        ray = {"workdir": "/srv/app", "models": {TINY: models[TINY]}, "flavors": {"cpu": {"models": models}}}
        matrix = tiny_ray.write_matrix(tmp_path_factory.mktemp("models"), ray, registry=f"{registry.host}/models")
        yield Release(matrix, hub, storage, cli("release", "--level", "quick", "-f", matrix).output)


@pytest.fixture
def without_weights(release, monkeypatch):
    """A machine with no token, whose every request for weights fails the test."""
    for name in ("HF_TOKEN", "PASSWORD"):
        monkeypatch.delenv(name)
    before = len(release.hub.seen), len(release.storage.seen)
    yield
    assert (len(release.hub.seen), len(release.storage.seen)) == before


def test_each_model_is_one_layer_that_both_architectures_share(release):
    amd64, arm64 = release.scanned("amd64"), release.scanned("arm64")
    served = release.hub.commits[release.hub.branches["main"]]
    expected = {f"{TINY}/{name}": served[name] for name in ("config.json", "onnx/model.bin")}
    expected[RANKER] = release.storage.plain["ranker.bin"]
    for path, content in expected.items():
        assert filesystem.read(amd64.source.content, amd64.fs.get(path)) == content
        assert amd64.fs.get(path).layer.digest == arm64.fs.get(path).layer.digest
        assert amd64.fs.get(path).access == filesystem.Access(0o644, 1000, 100)
    layers = {amd64.fs.get(path).layer.digest for path in expected}
    assert len(layers) == 2
    assert {path for path, file in amd64.fs.files() if file.layer.digest in layers} == expected.keys()
    assert amd64.fs.folders["/srv/app"].uid == 1000
    assert release.hub.downloads.count("model.bin") == 1


def test_no_login_or_address_is_stored_or_shown(release):
    hidden = [text.encode() for text in (TOKEN, "own#password", "own%23password", "/files/ranker", release.hub.host)]
    written = [path for path in release.matrix.parent.rglob("*") if path.is_file() and path != release.matrix]
    assert any(path.name.endswith(".build.log") for path in written)
    for name, content in [("output", release.said.encode()), *((path, path.read_bytes()) for path in written)]:
        assert not [text for text in hidden if text in content], name


def test_publish_verify_and_a_repeated_release_need_no_weights(release, without_weights, tmp_path):
    cli("publish", "--level", "quick", "-f", release.matrix)
    clone = release.clone(tmp_path)
    for command in (["lock", "--check"], ["verify"], ["release", "--level", "quick"]):
        cli(*command, "-f", clone)


def test_a_new_machine_takes_the_layers_from_the_registry(release, without_weights, tmp_path, native):
    clone, other = release.clone(tmp_path), RAY.replace("cpu", "other")
    matrix = json.loads(clone.read_text())
    matrix["ray"]["flavors"]["other"] = matrix["ray"]["flavors"]["cpu"]
    matrix["ray"]["exclude"] = [{"flavor": "other", "arch": "arm64" if native == "amd64" else "amd64"}]
    clone.write_text(json.dumps(matrix))
    shutil.copytree(clone.parent / "dockerfiles" / RAY, clone.parent / "dockerfiles" / other)
    cli("lock", "-f", clone)
    cli("release", other, "--level", "quick", "-f", clone)
    layers = Project(clone).receipts.get(f"{other}-{native}").layers
    origins = [layer.annotations.get("reused_from") for layer in layers if "model-" in layer.annotations["name"]]
    assert origins == [f"{matrix['registry']}/ray"] * 2


def test_a_file_that_changed_at_its_source_is_refused_until_it_is_upgraded(release, tmp_path, native):
    clone = release.clone(tmp_path)
    upgrade = ["lock", "--upgrade-package", f"model:{RANKER}", "-f", clone]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(release.storage.plain, "ranker.bin", secrets.token_bytes(1000))
        cli(*upgrade)
        cli("render", "-f", clone)
        release.storage.plain["ranker.bin"] = changed = secrets.token_bytes(1000)
        said = cli("build", "--arch", native, "-f", clone, status=1).output
        assert f"{RANKER} has changed at its source" in said
        assert f"lock --upgrade-package 'model:{RANKER}'" in said
        cli(*upgrade)
        cli("render", "-f", clone)
        cli("build", "--arch", native, "-f", clone)
    built = replace(release, matrix=clone).scanned(native)
    assert filesystem.read(built.source.content, built.fs.get(RANKER)) == changed


@pytest.mark.parametrize(
    ("on_top", "status", "detail"),
    [
        ({"opt/models/tiny/notes.txt": "", "opt/models/tiny2": ""}, "passed", "no other layer"),
        ({"opt/models/tiny/config.json": "mine"}, "failed", f"replaces or removes {TINY}/config.json"),
        ({"opt/models/tiny/onnx/.wh.model.bin": ""}, "failed", f"replaces or removes {TINY}/onnx/model.bin"),
        ({"opt/.wh.models": ""}, "failed", f"has no {TINY}"),
    ],
)
def test_a_later_layer_may_not_change_a_model(release, native, on_top, status, detail):
    source = release.scanned(native).source
    variant = images.scanned(source.content, images.make(source.content, native, on_top, parent=source.descriptor))
    expected = Contents.model_validate({"models": {TINY: {"huggingface": REPOSITORY}}})
    variant.source = replace(variant.source, expected=expected)
    result = models_intact.run(variant, "t", "static")
    assert (result.status, detail in result.detail) == (status, True), result.detail
