"""Static checks, each against a small image that it rejects."""

import gzip
import random
import secrets
from dataclasses import replace

import pytest
import zstandard

from buildkit.checks import audit
from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.errors import Failure
from buildkit.matrix.model import Contents
from buildkit.registry import filesystem, manifests
from buildkit.registry.manifests import Manifest
from tests.support import images
from tests.support.images import SITE, Link, Moded, elf, make, ray_layer, tar


@pytest.fixture
def judge(store):
    """check -> result for an arm64 half, beside a sound amd64 one."""

    def judge(*layers, built_for="arm64", tag=None, version="2.61.0", expected=None, offered_as="arm64", **settings):
        usual = {"User": "1000:100", "Cmd": ["/bin/bash"]}
        image = make(store, built_for, *layers, **usual | settings)
        half = ScannedImage(ImageSource("t", offered_as, store, image, expected or Contents(), tag, version))
        other = ScannedImage(
            ImageSource("o", "amd64", store, make(store, "amd64", ray_layer("amd64"), **usual), Contents())
        )
        return {result.check: result for result in audit.judge(half, [half, other], is_ray=True)}

    return judge


def off(results):
    return {name: result.status for name, result in results.items() if result.status in ("failed", "warned")}


SOUND = ray_layer("arm64")


def test_a_sound_image_passes(judge):
    results = judge(SOUND)
    assert off(results) == {}
    assert {result.mode for result in results.values()} == {"static"}
    assert results["ray-version"].detail == "Ray 2.61.0 on Python 3.12.13"


@pytest.mark.parametrize(
    ("layers", "options", "check", "status", "said"),
    [
        ([SOUND | {"manager": elf("amd64")}], {}, "elf-machine", "failed", "/manager (EM_X86_64)"),
        ([SOUND | {f"{SITE}/a.so": elf("amd64", 3)}], {}, "elf-machine", "failed", "a.so"),
        ([SOUND | {f"{SITE}/debugpy/a.so": elf("amd64", 3)}], {}, "elf-machine", "warned", "debugpy/a.so"),
        ([SOUND], {"built_for": "amd64"}, "platform", "failed", "its config says linux/amd64"),
        (
            [ray_layer("amd64")],
            {"built_for": "amd64", "offered_as": "amd64", "tag": "1-aarch64"},
            "platform",
            "failed",
            "1-aarch64",
        ),
        ([SOUND], {"Cmd": ["/absent"]}, "entrypoint", "failed", "/absent is not in the image"),
        ([SOUND | {"go": "#!/bin/zsh -e\n"}], {"Entrypoint": ["/go"]}, "entrypoint", "failed", "/bin/zsh is not"),
        ([SOUND], {"User": ""}, "user", "failed", "runs as root"),
        (
            [SOUND | {"etc/passwd": "ray:x:1000:100::/:/bin/sh"}],
            {"User": "ray", "version": None},
            "user",
            "warned",
            "not numeric",
        ),
        ([SOUND], {"expected": Contents(size_budget_mb=0.0001)}, "size-budget", "failed", "budget 0.0001"),
        ([SOUND], {"version": "2.60.0"}, "ray-version", "failed", "holds Ray 2.61.0"),
        ([SOUND], {"version": "2.61.0.abcdef"}, "ray-version", "failed", "commit abcdef"),
        ([SOUND | {f"{SITE}/ray/new.py": ""}], {}, "bytecode", "failed", "2 of Ray's 3"),
        ([ray_layer("arm64", python="3.12.15")], {}, "halves-python", "failed", "3.12.15 on arm64, 3.12.13 on amd64"),
        ([ray_layer("arm64", click="8.3.0")], {}, "halves-packages", "failed", "click 8.3.0 against 8.2.1"),
        ([ray_layer("arm64", ray="2.60.0")], {"version": None}, "halves-packages", "failed", "ray 2.60.0"),
        ([SOUND | {"ballast": secrets.token_bytes(9999)}], {}, "halves-size", "warned", "MB on arm64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_defect_is_found_by_its_own_check_alone(judge, layers, options, check, status, said):
    results = judge(*layers, **options)
    assert off(results) == {check: status}
    assert said in results[check].detail
    assert results[check].remedy


@pytest.mark.parametrize(
    "above",
    [
        {"x/.wh.a.so": ""},
        {".wh.x": ""},
        {"x/b": "", "x/.wh..wh..opq": ""},
        {"x/a.so": elf("arm64")},
        {"x": "a file now"},
        {"x": Link("/usr")},
    ],
    ids=["whiteout", "folder whiteout", "opaque", "replaced", "folder replaced", "folder linked"],
)
def test_what_a_container_cannot_see_is_not_held_against_it(judge, above):
    assert judge(SOUND | {"x/a.so": elf("amd64")}, above)["elf-machine"].status == "passed"


def test_a_hard_link_outlives_its_removed_original(judge):
    results = judge(SOUND | {"a": elf("amd64"), "b": Link("a", hard=True)}, {".wh.a": ""})
    assert "/b (EM_X86_64)" in results["elf-machine"].detail


def test_allowed_paths_gpu_code_and_object_files_pass(judge):
    extra = {"opt/tool": elf("amd64"), "kernel.cubin": elf("cuda"), "x.o": elf("amd64", 1), "loop": Link("loop")}
    assert judge(SOUND | extra, expected=Contents(allow_foreign=["/opt/t*"]))["elf-machine"].status == "passed"


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress, bytes])
def test_no_member_is_written_to_disk(store, tmp_path, monkeypatch, compress):
    monkeypatch.chdir(tmp_path)
    layer = store.add(manifests.LAYER, compress(tar({"../../out": "x", str(tmp_path / "absolute"): "x", "plain": "x"})))
    before = set(tmp_path.parent.rglob("*"))
    assert [path for path, _ in filesystem.scan(store, layer)] == ["/out", str(tmp_path / "absolute"), "/plain"]
    assert set(tmp_path.parent.rglob("*")) == before


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-40], lambda d: d[:60] + bytes(20) + d[80:], lambda d: d[:-1] + b"\x07", lambda d: b""]
)
def test_a_damaged_layer_is_a_clear_error(store, damage):
    layer = Manifest.read(store, make(store, "arm64", {"a": secrets.token_bytes(5000)})).layers[0]
    store.path(layer.digest).write_bytes(damage(store.path(layer.digest).read_bytes()))
    with pytest.raises(Failure, match=f"{layer.digest} is (truncated|corrupt)"):
        filesystem.scan(store, layer)


def test_a_layer_that_was_cut_before_it_was_hashed_is_a_clear_error(store):
    layer = store.add(manifests.LAYER, gzip.compress(tar({"a": secrets.token_bytes(50000)}))[:20000])
    with pytest.raises(Failure, match="truncated or corrupt"):
        filesystem.scan(store, layer)


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"go": Moded(elf("arm64"), 0o644)}, "mode 644, so the user 1000:100 cannot execute it"),
        ({"go": Moded(elf("arm64"), 0o700)}, "mode 700"),
        ({"go": Moded("#!/bin/bash\n", 0o711)}, "mode 711"),
        ({"go": "#!/bin/bash\r\n"}, "Windows line endings"),
        ({"go": "#!/bin/env python\n", "usr/bin/env": elf("arm64")}, "python is not in the image"),
        ({"go": "#!/go\n"}, "leads to no program"),
        ({"go": None}, "/go is not in the image"),
        ({"root": Moded(None, 0o700), "root/go": elf("arm64"), "go": Link("/root/go")}, "cannot enter"),
    ],
)
def test_an_entrypoint_that_cannot_be_executed(judge, members, said):
    results = judge(SOUND | members, Entrypoint=["/go"])
    assert off(results) == {"entrypoint": "failed"}
    assert said in results["entrypoint"].detail


@pytest.mark.parametrize("defect", ["diff id", "count", "media type", "hard link", "under a file"])
def test_layers_that_a_runtime_would_refuse(store, defect):
    more = {"hard link": {"b": Link("absent", hard=True)}, "under a file": {"a": "", "a/b": ""}}.get(defect, {})
    manifest = Manifest.read(store, make(store, "arm64", SOUND | more))
    config, layers = manifest.read_config(store), list(manifest.layers)
    if defect == "media type":
        layers[0] = replace(layers[0], media_type="application/zip")
    elif defect in ("diff id", "count"):
        config["rootfs"]["diff_ids"] = [layers[0].digest] if defect == "diff id" else []
    made = manifests.make_manifest(store.add(manifests.CONFIG, manifests.encode(config)), layers)
    _, results = audit.examine(
        [ImageSource("t", "arm64", store, store.add(manifests.MANIFEST, made), Contents())], ["arm64"]
    )
    assert [result.check for result in results if result.status == "failed"] == ["layers"]


def test_a_remembered_layer_reads_the_same_and_is_still_held_to_its_digest(store, monkeypatch):
    members = images.ray_layer("arm64") | {
        "opt": None,
        "large": random.Random(1).randbytes(2 << 20),
        "bin/x": "#!/\xff",
    }
    (layer,) = Manifest.read(store, images.make(store, "arm64", members)).layers
    first = filesystem.scan(store, layer)
    monkeypatch.setattr(filesystem, "_unpack", None)
    again = filesystem.scan(store, layer)
    assert (again, again.folders, again.diff_id) == (first, first.folders, first.diff_id)

    store.path(layer.digest).write_bytes(bytes(layer.size))
    with pytest.raises(Failure, match="corrupt"):
        filesystem.scan(store, layer)
    store.prune([])
    assert not store.note("scanned", layer.digest).exists()
