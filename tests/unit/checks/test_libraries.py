"""The warning about shared libraries that an extension module needs and the image lacks."""

import io
import secrets
import struct
import sysconfig
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from buildkit.checks.audit.libraries import shared_libraries
from buildkit.registry import elf
from tests.support import images
from tests.support.images import SITE, Link, ray_layer

MODULE = f"{SITE}/cv2/cv2.abi3.so"
DEBIAN_13 = {"var/lib/dpkg/status": "Package: libssl3t64\n"}


def library(*needed, gap=0):
    """An amd64 library whose dynamic segment and names follow `gap` bytes, as after patchelf."""
    start, base = 64 + 2 * 56 + gap, 0x10000
    names = b"".join(name.encode() + b"\0" for name in needed)
    tags = [(1, names.index(name.encode() + b"\0")) for name in needed] + [(5, base), (0, 0)]
    dynamic = b"".join(struct.pack("<qQ", *tag) for tag in tags)
    segments = [(1, start, base, len(names)), (2, start + len(names), 0, len(dynamic))]
    table = b"".join(struct.pack("<I4xQQ8xQ16x", *segment) for segment in segments)
    header = images.elf("amd64", 3)
    return header[:32] + struct.pack("<Q14xHH", 64, 56, 2) + header[58:] + table + bytes(gap) + names + dynamic


def needed(data):
    return elf.needed_libraries(data[: elf.HEAD_BYTES], io.BytesIO(data[elf.HEAD_BYTES :]), len(data))


@pytest.fixture
def judge(store):
    def judge(members):
        image = images.make(store, "amd64", ray_layer("amd64"), members)
        return shared_libraries.run(images.scanned(store, image), "t", "static")

    return judge


def test_the_names_are_those_that_pyelftools_reads():
    paths = [path for path in sorted(Path(sysconfig.get_path("platlib")).rglob("*.so")) if "mypy" not in str(path)]
    if not (paths := [path for path in paths if path.read_bytes().startswith(elf.MAGIC)][:20]):
        pytest.skip("the extension modules of this platform are not ELF files")
    for data in map(Path.read_bytes, paths):
        (section,) = ELFFile(io.BytesIO(data)).iter_sections("SHT_DYNAMIC")
        assert needed(data) == tuple(tag.needed for tag in section.iter_tags("DT_NEEDED"))


@pytest.mark.parametrize("gap", [0, (1 << 20) - 180, 60 << 20])
def test_names_are_found_across_blocks_and_at_the_end_of_a_large_file(gap):
    assert needed(library("libfirst.so.1", "libsecond.so.2", gap=gap)) == ("libfirst.so.1", "libsecond.so.2")


@given(st.integers(0, 230), st.binary(min_size=1, max_size=8))
def test_a_damaged_library_does_not_stop_a_scan(position, damage):
    data = library("libfirst.so.1")
    assert len(needed(data[:position] + damage + data[position + len(damage) :])) <= 3


def test_what_a_bundled_library_needs_is_named_with_its_packages(judge):
    opencv = {
        MODULE: library("libQt5Gui-abc.so.5", "libcuda.so.1"),
        f"{SITE}/opencv_python.libs/libQt5Gui-abc.so.5": library("libGL.so.1", "libglib-2.0.so.0", "libodd.so.3"),
        f"{SITE}/opencv_python-4.0.dist-info/METADATA": "",
    }
    result = judge(opencv | DEBIAN_13)
    assert result.status == "warned"
    assert result.detail == "the image lacks shared libraries: cv2 needs libGL.so.1, libglib-2.0.so.0, libodd.so.3"
    for part in ("apt: [libgl1, libglib2.0-0t64]", "apt-file search libodd.so.3", "opencv-python-headless"):
        assert part in result.remedy
    assert "apt: [libgl1, libglib2.0-0]" in judge(opencv).remedy


def test_links_optional_modules_and_libraries_that_no_module_needs_raise_no_alarm(judge):
    members = {
        MODULE: library("libGL.so.1"),
        "usr/lib/libGL.so.1.7.0": library("libGL.so.1"),
        "usr/lib/libGL.so.1": Link("libGL.so.1.7.0"),
        f"{SITE}/cv2/qt/libqxcb.so": library("libSM.so.6"),
        f"{SITE}/numba/np/ufunc/tbbpool.cpython-312-x86_64-linux-gnu.so": library("libtbb.so.12"),
        f"{SITE}/torch/_nccl_ep.cpython-312-x86_64-linux-gnu.so": library("libnccl_ep.so.0"),
    }
    assert judge(members).status == "passed"


def test_a_layer_that_is_remembered_gives_the_same_warning(judge):
    members = {MODULE: library("libGL.so.1"), "large": secrets.token_bytes(2 << 20)}
    assert [judge(members).status for _ in range(2)] == ["warned", "warned"]
