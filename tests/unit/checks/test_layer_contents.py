"""The audit of what one layer does to another, and of files for other CPUs in a wheel."""

from dataclasses import replace

import pytest

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.audit.foreign import elf_machine
from buildkit.checks.audit.lower_layers import lower_layers
from buildkit.checks.audit.wheel_files import wheel_files
from buildkit.lock import files
from buildkit.matrix.model import Contents
from buildkit.registry import filesystem
from tests.support.images import SITE, Moded, elf, make, ray_layer

OUR_STEP = "COPY --link --from=files /out/ /"


@pytest.fixture
def image(store, monkeypatch):
    """It is read twice, so that each verdict comes from the notes of its layers."""
    monkeypatch.setattr(filesystem, "_SMALLEST_NOTED", 0)

    def image(*layers, direct=(), step=OUR_STEP):
        history = [{"created_by": step}] * len(layers)
        made = make(store, "amd64", ray_layer("amd64"), *layers, history=history, WorkingDir="/srv")
        lock = files.Lock({}, {}, {files.DIRECT: "\n".join(direct)})
        source = ImageSource("t", "amd64", store, made, Contents(), version="2.61.0", lock=lock)
        ScannedImage(source)
        return ScannedImage(source)

    return image


def installed(name, members, platform="manylinux_2_28_x86_64"):
    record = {
        f"{name}-1.0.dist-info/RECORD": "".join(f"{path},,\n" for path in members),
        f"{name}-1.0.dist-info/WHEEL": f"Tag: cp312-cp312-{platform}\n",
    }
    return {f"{SITE}/{path}": content for path, content in (members | record).items()}


BASE = {"var": None, "var/local": Moded(None, 0o2775), "srv": None, "etc": None, "etc/a": ""}


@pytest.mark.parametrize(
    ("layer", "said"),
    [
        ({"bin": None, "bin/tool": ""}, "/bin was a link, and is a folder"),
        ({"bin": "a file"}, "/bin is no longer the folder"),
        ({"etc": "a file"}, "/etc is no longer the folder"),
        ({"var/local": None}, "/var/local was 0:0 with mode 2775, and is 0:0 with mode 755"),
        ({"etc": Moded(None, 0o755, uid=1000)}, "and is 1000:0"),
    ],
)
def test_our_layer_may_not_change_a_lower_link_or_folder(image, layer, said):
    verdict = lower_layers.judge(image(BASE, layer))
    assert verdict.status == "failed"
    assert said in verdict.detail
    assert lower_layers.judge(image(BASE, layer, step="RUN apt-get install")).status == "passed"


def test_only_an_empty_working_folder_may_become_the_users(image):
    taken = {"srv": Moded(None, 0o755, uid=1000)}
    assert lower_layers.judge(image(BASE, taken)).status == "passed"
    assert lower_layers.judge(image(BASE | {"srv/site": ""}, taken)).status == "failed"


@pytest.mark.parametrize(
    ("layer", "status"),
    [
        ({"m.py": "A = 2"}, "failed"),
        ({"m.py": "A = 1"}, "passed"),
        ({"m.py": "A = 22"}, "passed"),
        ({"m.py": "A = 2", "__pycache__/m.cpython-312.pyc": "new"}, "passed"),
    ],
)
def test_bytecode_may_not_stand_for_a_replaced_source(image, layer, status):
    assert lower_layers.judge(image({"m.py": "A = 1", "__pycache__/m.cpython-312.pyc": "old"}, layer)).status == status


@pytest.mark.parametrize(
    ("direct", "status", "said"),
    [
        (["upper"], "passed", "upper wins over lower"),
        (["upper", "lower"], "failed", "lower and upper write different files at cv/__init__.py, and both are direct"),
        (["other"], "failed", "neither is"),
        (["lower"], "failed", "lower has lost"),
    ],
)
def test_only_a_direct_dependency_may_overwrite_an_indirect_one(image, direct, status, said):
    layers = (installed(name, {"cv/__init__.py": f"WHO = {name!r}"}) for name in ("lower", "upper"))
    verdict = wheel_files.judge(image(*layers, direct=direct))
    assert verdict.status == status
    assert said in verdict.detail


def test_without_the_lock_a_collision_is_no_pass(image):
    scanned = image(*(installed(name, {"cv.py": name}) for name in ("lower", "upper")))
    assert wheel_files.judge(ScannedImage(replace(scanned.source, lock=None))).reason == "cannot tell"


def test_the_losers_module_may_not_hide_the_winners(image):
    lower = installed("lower", {"cv/__init__.py": "A = 1", "cv/core.cpython-312-x86_64-linux-gnu.so": ""})
    upper = installed("upper", {"cv/__init__.py": "A = 2", "cv/core.abi3.so": ""})
    assert "in place of a module of upper" in wheel_files.judge(image(lower, upper, direct=["upper"])).detail


def test_harmless_collisions_pass_but_a_stub_may_not_hide_code(image):
    def careless(name, start):
        return installed(
            name, {"tests/__init__.py": name, "LICENSE": name, "ns/a.py": "A = 1", "ns/__init__.py": start}
        )

    stub, code = careless("stub", "# A namespace."), careless("code", "from . import a")
    assert wheel_files.judge(image(stub, code)).status == "passed"
    assert wheel_files.judge(image(code, stub)).status == "failed"


OWN = {"kit/lib/libkit.so": elf("amd64", 3)}
STUB = {"kit/lib/stubs/aarch64-unknown-linux-gnu/libkit.so": elf("arm64", 3)}


@pytest.mark.parametrize(
    ("layer", "status"),
    [
        (installed("kit", OWN | STUB), "passed"),
        (installed("kit", OWN | STUB, "any"), "passed"),
        (installed("kit", OWN | STUB, "manylinux_2_28_aarch64"), "failed"),
        (installed("kit", STUB), "failed"),
        (installed("kit", OWN | {"kit/bin/compiler": elf("arm64")}), "failed"),
        (installed("kit", OWN | {"kit/core.cpython-312-aarch64-linux-gnu.so": elf("arm64", 3)}), "failed"),
        (installed("kit", OWN) | {f"{SITE}/{path}": content for path, content in STUB.items()}, "failed"),
    ],
    ids=["stub", "any", "wrong tag", "nothing for this CPU", "not marked", "a module", "in no wheel"],
)
def test_a_wheel_for_this_cpu_may_carry_files_for_other_targets(image, layer, status):
    assert elf_machine.judge(image(layer)).status == status


def test_a_carried_file_fails_if_it_alone_has_a_name_that_is_needed(image, monkeypatch):
    monkeypatch.setattr("buildkit.registry.elf.needed_libraries", lambda *_: ("libonly.so",))
    assert (
        elf_machine.judge(image(installed("kit", OWN | {"kit/arm64/libonly.so": elf("arm64", 3)}))).status == "failed"
    )
