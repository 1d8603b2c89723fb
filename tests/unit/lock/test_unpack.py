"""Archives under `models`: what `lock` refuses, and what the build step makes of the others."""

import bz2
import gzip
import json
import lzma
import os

import pytest

from buildkit.errors import BadInput
from buildkit.lock import moves, unpack
from buildkit.lock.files import Lock
from buildkit.lock.models import ModelLocker, inputs_of, pins_in
from buildkit.util.progress import Progress
from tests.support.archives import zipped
from tests.support.images import Link, Moded, tar
from tests.support.servers import Server
from tests.support.tools import plan_of

FORMATS = {
    "zip": zipped,
    "tar": tar,
    "tar.gz": lambda members: gzip.compress(tar(members)),
    "tar.bz2": lambda members: bz2.compress(tar(members)),
    "tar.xz": lambda members: lzma.compress(tar(members)),
}


def extracted(tmp_path, content):
    (tmp_path / "archive").write_bytes(content)
    folder = tmp_path / "out/punkt"
    unpack.extract(tmp_path / "archive", folder)
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def image_with(**model):
    return plan_of(json.dumps({"ray": {"versions": "2.61.0", "python": "3.12", "models": {"/opt/punkt": model}}}))


def locked(url, old=None, **keys):
    image = image_with(url=url, **keys).images[0]
    lists = ModelLocker(Progress()).lists_of(image, old, moves.NOTHING)
    return Lock({"models": inputs_of(image.contents.models)}, {}, lists)


@pytest.mark.parametrize("kind", FORMATS)
def test_files_links_and_programs_come_out_as_they_went_in(tmp_path, kind):
    members = {"a/é 1.txt": Moded("one", 0o644), "empty": None, "run": Moded("two", 0o755), "b/c": Link("../a/é 1.txt")}
    assert extracted(tmp_path, FORMATS[kind](members)) == {"a/é 1.txt": "one", "run": "two", "b/c": "one"}
    folder = tmp_path / "out/punkt"
    assert (folder / "empty").is_dir() and (folder / "b/c").is_symlink()
    assert [os.access(folder / name, os.X_OK) for name in ("run", "a/é 1.txt")] == [True, False]


@pytest.mark.parametrize(
    ("content", "files"),
    [
        (zipped({"punkt": None, "punkt/a": "1", "__MACOSX/punkt/._a": "x"}), {"a": "1"}),
        (tar({".": None, "./punkt/a": "1", "./punkt/b": Link("./punkt/a", hard=True)}), {"a": "1", "b": "1"}),
        (zipped({"punkt\\PY3\\a": "1"}), {"PY3/a": "1"}),
        (zipped({"other/a": "1"}), {"other/a": "1"}),
        (zipped({"punkt/a": "1", "README": "2"}), {"punkt/a": "1", "README": "2"}),
        (tar({"punkt": "1"}), {"punkt": "1"}),
    ],
    ids=["from macOS", "with dots", "from PowerShell", "another name", "beside a file", "a file of that name"],
)
def test_only_a_folder_of_the_models_own_name_is_not_repeated(tmp_path, content, files):
    assert extracted(tmp_path, content) == files


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../beside": "x"}, "leaves its folder"),
        ({"a/../../beside": "x"}, "leaves its folder"),
        ({"TMP/beside": "x"}, "leaves its folder"),
        ({"a": Link("TMP")}, "may leave its folder"),
        ({"a/b": Link("../..")}, "may leave its folder"),
        ({"here": Link("."), "up": Link("here/..")}, "may leave its folder"),
        ({"here": Link("."), "here/up": Link("..")}, "as a folder, although that is a link"),
        ({"a": Link("fine"), "./a": "x"}, "twice"),
        ({"a/.wh.b": ""}, "deletes another file"),
    ],
)
def test_nothing_is_written_from_an_archive_that_may_leave_its_folder(tmp_path, kind, members, message):
    def own(text):
        return text.replace("TMP", str(tmp_path))

    members = {own(name): Link(own(each.target)) if isinstance(each, Link) else each for name, each in members.items()}
    with pytest.raises(unpack.ArchiveError, match=message):
        extracted(tmp_path, FORMATS[kind]({"fine": "x", **members}))
    assert os.listdir(tmp_path) == ["archive"]


TWO = tar({"a": "x" * 600, "b": "y"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"weights", "is neither a whole zip"),
        (gzip.compress(b"weights"), "is neither a whole zip"),
        (zipped({"a": "x"})[:-10], "is neither a whole zip"),
        (zipped({"a": "weights"}).replace(b"weights", b"heights"), "is damaged"),
        (TWO[:700], "is damaged"),
        (TWO[:1536] + b"?" + TWO[1537:], "is damaged"),
        (gzip.compress(TWO)[:-4], "is damaged"),
        (tar({"empty": None}), "holds no file"),
        (tar({"punkt/a": "x", "punkt/b": Link("../beside")}), "may leave its folder"),
        (tar({"a": "x", "b": Link("../beside", hard=True)}), "none of its files"),
    ],
    ids=range(10),
)
def test_lock_refuses_what_cannot_be_unpacked_whole(content, message):
    with Server(lambda request: request.answer(200, content)) as server, pytest.raises(BadInput, match=message):
        locked(f"http://{server.host}/a", unpack=True)


def test_the_pin_follows_the_key_and_knows_the_unpacked_size():
    content = gzip.compress(TWO)
    with Server(lambda request: request.answer(200, content)) as server:
        plain = locked(f"http://{server.host}/a")
        unpacked = locked(f"http://{server.host}/a", plain, unpack=True)
    one, other = (pins_in(lock.lists)["/opt/punkt"] for lock in (plain, unpacked))
    assert one.files == other.files
    assert (one.unpack, one.size, other.unpack, other.size) == (False, len(content), True, 601)


def test_only_a_url_is_unpacked():
    with pytest.raises(BadInput, match="'unpack' is for the archive at a 'url'"):
        image_with(huggingface="acme/tiny", unpack=True)
