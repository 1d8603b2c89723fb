"""Pinning models, against a stand-in hub."""

import base64
import hashlib
import json

import pytest

from buildkit.errors import BadInput, NotReady
from buildkit.lock import download, moves
from buildkit.lock.files import Lock
from buildkit.lock.models import MAX_MODELS, ModelLocker, PinnedFile, inputs_of, pins_in
from buildkit.lock.moves import Moves
from buildkit.recipes.ray import models as model_layers
from buildkit.recipes.ray import places
from buildkit.util.progress import Progress
from buildkit.util.redact import redact
from tests.support.hub import REPOSITORY, Hub
from tests.support.tools import plan_of

FILES = {"config.json": b"{}", "onnx/model.bin": b"weights", "onnx/my notes #1.txt": b"notes"}
PATH = "/opt/models/Tiny"
TINY = {PATH: {"huggingface": REPOSITORY}}


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(download, "_PAUSES", ())
    with Hub(FILES) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "hf_own_token_of_this_test")
        yield server


def image_with(models, **keys):
    return plan_of(json.dumps({"ray": {"versions": "2.61.0", "python": "3.12", "models": models, **keys}})).images[0]


def locked(models, old=None, moving=moves.NOTHING, locker=None):
    image = image_with(models)
    lists = (locker or ModelLocker(Progress())).lists_of(image, old, moving)
    return Lock({"models": inputs_of(image.contents.models)}, {}, lists)


def pins(lock):
    return pins_in(lock.lists)


def pinned_file(name, content):
    return PinnedFile(name, len(content), hashlib.sha256(content).hexdigest())


def test_each_file_is_pinned_and_large_ones_are_not_downloaded(hub):
    pin = pins(locked(TINY))[PATH]
    assert (pin.huggingface, pin.commit) == (REPOSITORY, hub.branches["main"])
    assert pin.files == tuple(pinned_file(*file) for file in FILES.items())
    assert sorted(hub.downloads) == ["config.json", "my notes #1.txt"]


def test_a_revision_and_include_choose_the_files(hub):
    commit = hub.push({**FILES, "other.json": b"[]"}, "refs/pr/1")
    pin = pins(locked({PATH: {"huggingface": f"{REPOSITORY}@refs/pr/1", "include": ["*.json", "*.bin"]}}))[PATH]
    assert pin.commit == commit
    assert [file.name for file in pin.files] == ["config.json", "onnx/model.bin", "other.json"]


def test_a_pin_moves_only_when_its_entry_changes_or_it_is_named(hub):
    both = {**TINY, "/opt/other": {"huggingface": REPOSITORY}}
    old, first = locked(both), hub.branches["main"]
    second = hub.push({"config.json": b"{1}"})
    hub.seen.clear()
    assert locked(both, old).lists == locked(both, old, moves.EVERYTHING).lists == old.lists
    assert hub.seen == []

    named = locked(both, old, Moves.of([f"model:{PATH}"]))
    changed = locked({**both, PATH: {"huggingface": REPOSITORY, "include": "*.json"}}, old)
    for lock in (named, changed):
        assert lock.versions() == {f"model:{PATH}": second, "model:/opt/other": first}
    assert locked({}, old).lists == {}


def test_images_that_are_locked_together_get_the_same_commit(hub):
    locker = ModelLocker(Progress())
    first = locked(TINY, locker=locker)
    hub.push({"config.json": b"{1}"})
    assert locked(TINY, locker=locker).lists == first.lists


def test_the_token_reaches_the_hub_alone(hub):
    hub.plain["a.bin"] = b"weights"
    lock = locked({**TINY, "/opt/a.bin": {"url": f"{hub.url}/files/a.bin"}})
    sent = {path: header for path, header in hub.seen if REPOSITORY in path or "/files/" in path}
    assert sent.pop("/files/a.bin") is None
    assert set(sent.values()) == {"Bearer hf_own_token_of_this_test"}
    assert "hf_own" not in repr(lock) + redact("it was hf_own_token_of_this_test")


def test_a_lock_holds_no_url_and_does_not_depend_on_the_login(hub, monkeypatch):
    hub.plain["a.bin"] = b"weights"
    hub.authorization = "Basic " + base64.b64encode(b"me:hun#ter/2").decode()
    models = {"/opt/a.bin": {"url": f"http://me:${{PASSWORD}}@{hub.host}/files/a.bin"}}
    monkeypatch.delenv("PASSWORD", raising=False)
    with pytest.raises(BadInput, match="Set PASSWORD"):
        locked(models)
    assert model_layers.secrets_of(image_with(models)) == {}

    monkeypatch.setenv("PASSWORD", "hun#ter/2")
    lock = locked(models)
    assert pins(lock)["/opt/a.bin"].files == (pinned_file("", b"weights"),)
    assert not any(text in repr(lock) for text in (hub.host, "files/", "hun"))
    assert locked({"/opt/a.bin": {"url": f"http://me:hun#ter/2@{hub.host}/files/a.bin"}}) == lock


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"huggingface": "acme/typo"}, "no model acme/typo that you may read.*\nCheck the name.*HF_TOKEN"),
        ({"huggingface": f"{REPOSITORY}@v9"}, "no branch, tag or commit 'v9'"),
        ({"huggingface": REPOSITORY, "include": ["*.bin", "confg.json"]}, "Did you mean 'config.json'"),
        ({"huggingface": REPOSITORY, "include": "onnx"}, "write 'onnx/'"),
        ({"huggingface": "https://hub.example/acme/tiny"}, "Write OWNER/NAME"),
        ({"huggingface": REPOSITORY, "url": "HUB/a"}, "exactly one source"),
        ({"url": "HUB/files/gone"}, "answered 404"),
        ({"url": "HUB/files/page"}, "gives a web page"),
        ({"url": "HUB/files/pointer"}, "gives a Git LFS pointer"),
        ({"url": "HUB/files/empty"}, "gives an empty file"),
    ],
)
def test_a_wrong_entry_is_named(hub, source, message):
    hub.plain |= {"page": b"\n<!DOCTYPE html>", "pointer": b"version https://git-lfs.example/spec/v1", "empty": b""}
    with pytest.raises(BadInput, match=message):
        locked({PATH: json.loads(json.dumps(source).replace("HUB", hub.url))})


@pytest.mark.parametrize(
    ("where", "status", "error", "message"),
    [
        ("/api/", 401, BadInput, "HF_TOKEN"),
        ("/resolve/", 403, BadInput, "accept its terms"),
        ("/api/", 500, NotReady, "status 500"),
        ("/api/", 200, NotReady, "cannot ask Hugging Face"),
        ("/resolve/", 200, NotReady, "has 9 bytes, but the hub lists 2"),
    ],
)
def test_a_hub_that_refuses_or_fails(hub, where, status, error, message):
    hub.fault = lambda request: where in request.path and (request.answer(status, b"<p>No</p>") or True)
    with pytest.raises(error, match=message):
        locked(TINY)


@pytest.mark.parametrize("endpoint", ["HOST", "http://me:pa#ss@HOST"])
def test_an_endpoint_that_is_no_url(hub, monkeypatch, endpoint):
    monkeypatch.setenv("HF_ENDPOINT", endpoint.replace("HOST", hub.host))
    with pytest.raises(NotReady, match="HF_ENDPOINT is not a URL"):
        locked(TINY)


def test_a_file_name_cannot_leave_the_folder_of_its_model(hub):
    hub.push({"../../etc/a.bin": b"x"})
    with pytest.raises(BadInput, match="outside the model"):
        locked(TINY)


@pytest.mark.parametrize("inner", ["config.json", "onnx", "config.json/deeper"])
def test_a_model_may_lie_in_another_but_may_hide_no_file(hub, inner):
    hub.plain["a"] = b"weights"
    source = {"url": f"{hub.url}/files/a"}
    assert len(pins(locked({**TINY, f"{PATH}/onnx/extra.bin": source}))) == 2
    with pytest.raises(BadInput, match="both need the path"):
        locked({**TINY, f"{PATH}/{inner}": source})


def test_too_many_models_are_refused_before_any_request(hub):
    with pytest.raises(BadInput, match=f"The limit is {MAX_MODELS}"):
        locked({f"/opt/{number}": TINY[PATH] for number in range(MAX_MODELS + 1)})
    assert hub.seen == []


def test_layers_have_names_of_their_own_and_leave_the_working_folder_to_the_user(hub):
    models = dict.fromkeys(["/opt/a/Net v2", "/opt/b/net_v2", "/srv/app/data/模型", "/home/ray/.cache/x"], TINY[PATH])
    layers = model_layers.layers_of(image_with(models, workdir="/srv/app"), locked(models))
    assert len({layer.name for layer in layers}) == 4
    assert all(layer.name.isascii() and layer.name.replace("-", "").isalnum() for layer in layers)
    owned = [json.loads(layer.listing_text)["owned"] for layer in layers]
    assert owned == ["/home/ray", "/opt/a/Net v2", "/opt/b/net_v2", "/srv/app"]


def test_only_a_model_among_the_systems_folders_depends_on_the_base(hub):
    models = {"/lib/tiny": TINY[PATH], "/opt/tiny": TINY[PATH]}
    layers = model_layers.layers_of(image_with(models), locked(models))
    assert [each.layer().is_portable for each in layers] == [False, True]


def test_a_model_cannot_lie_where_the_runtime_mounts():
    with pytest.raises(BadInput, match="cannot lie under /proc"):
        places.require_visible(image_with({"/proc/tiny": TINY[PATH]}))
