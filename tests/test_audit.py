"""Static checks, each against a small image that it rejects."""

import gzip
import secrets

import pytest
import zstandard

from buildkit import audit
from buildkit.audit import ImageSource, ScannedImage, filesystem
from buildkit.errors import Failure
from buildkit.matrix.model import Contents
from buildkit.oci import manifests
from buildkit.oci.manifests import Manifest
from buildkit.oci.store import Store
from tests.support.images import Link, elf, make, tar

SITE = "opt/ray/lib/python3.12/site-packages"


def ray_layer(arch, python="3.12.13", ray="2.61.0", click="8.2.1"):
    return {
        "usr/bin/bash": elf(arch),
        "bin": Link("usr/bin"),
        f"opt/ray/conda-meta/python-{python}-h0_cpython.json": "{}",
        f"{SITE}/ray/scripts/scripts.py": "",
        f"{SITE}/ray/scripts/__pycache__/scripts.cpython-312.pyc": "",
        f"{SITE}/ray/_version.py": 'commit = "57eb4449"',
        f"{SITE}/ray/__pycache__/_version.cpython-312.pyc": "",
        f"{SITE}/ray-{ray}.dist-info/METADATA": "",
        f"{SITE}/click-{click}.dist-info/METADATA": "",
    }


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def judge(store):
    """check -> result for an arm64 half, beside a sound amd64 one."""

    def judge(*layers, built_for="arm64", tag=None, version="2.61.0", expected=None, offered_as="arm64", **settings):
        usual = {"User": "1000:100", "Cmd": ["/bin/bash"]}
        image = make(store, built_for, *layers, **usual | settings)
        half = ScannedImage.read(ImageSource("t", offered_as, store, image, expected or Contents(), tag, version))
        other = ScannedImage.read(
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
        ([SOUND], {"User": "ray", "version": None}, "user", "warned", "not numeric"),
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
