"""Large wheels and models become layers in this process, with the files that the builder's uv would install."""

import hashlib
import io
import json
import platform
import random
import sys
import tarfile
import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from buildkit.errors import Failure, NotReady
from buildkit.images import wheel_install
from buildkit.images.layer_plan import PlannedLayer
from buildkit.images.streaming import Streamer
from buildkit.lock.entries import Entry
from buildkit.project import uv
from buildkit.recipes.dockerfile import EPOCH, LayerSpec, Stage
from buildkit.recipes.ray.models import StreamedModel
from buildkit.recipes.ray.wheel_groups import PYTHON_FILES, StreamedWheel
from buildkit.registry import compression, filesystem, layers
from buildkit.util import settings
from buildkit.util.progress import Progress
from tests.support import images
from tests.support.hub import REPOSITORY, Hub
from tests.support.layered import EVERY_KIND, zipped_wheel
from tests.support.packages import Index

NAME = "big_one-1.0-py3-none-any.whl"
OUTLINE, BYTECODE = Stage("outline"), Stage("bytecode")
PASSWORD = "own-password-of-this-test"


def tar_of(path, members):
    """A member with no content is a folder."""
    with tarfile.open(path, "w") as archive:
        for name, (content, mode, uid) in members.items():
            info = tarfile.TarInfo(name)
            info.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            info.size, info.mode, info.uid = len(content or b""), mode, uid
            archive.addfile(info, io.BytesIO(content))
    return path


class Machine:
    """Streams into a store. It stands in for the builder, whose own bytecode the system tests compare."""

    def __init__(self, store):
        self.store, self.outline, self.built = store, {"opt": (None, 0o755, 0)}, []
        self.indexes, self.contexts = {"indexes": [], "aliases": {}, "urls": {}, "links": []}, {}

    def build_stage(self, stage, contexts, scratch):
        self.built.append(stage)
        if stage is OUTLINE:
            return tar_of(scratch / "outline.tar", self.outline)
        (given,) = contexts[PYTHON_FILES.name].iterdir()
        with tarfile.open(given) as archive:
            held = {member.name: archive.extractfile(member).read() for member in archive}
        made = {name: content for name, content in held.items() if not name.endswith(".py")}
        for name in held.keys() - made.keys():
            made[f"{Path(name).parent}/__pycache__/{Path(name).stem}.own.pyc"] = b"compiled " + held[name]
        return tar_of(scratch / "bytecode.tar", {name: (content, 0o644, 0) for name, content in made.items()})

    def streamer(self, **secrets):
        project, target = SimpleNamespace(store=self.store, progress=Progress()), SimpleNamespace(id="t", arch="amd64")
        return Streamer(
            project, target, self.contexts, {"indexes": json.dumps(self.indexes), **secrets}, self.build_stage
        )

    def stream(self, source, way=compression.GZIP, **secrets):
        streamer = self.streamer(**secrets)
        streamer.image_built.set()
        return streamer.stream(planned(source, way))

    def wheel(self, content, way=compression.GZIP, python="3.12.1", locked=None):
        with Index({NAME: content}) as index:
            self.indexes["indexes"] = [{"name": "", "url": index.url}]
            return self.stream(wheel_source([locked or content], python=python), way)

    def members(self, made):
        found = {}

        def visit(member, stream):
            assert member.name not in found and member.mtime == EPOCH
            assert str(Path(member.name).parent) in {".", *found}
            found[member.name] = (stream.read() if stream else None, member.mode, member.uid)

        assert layers.walk(self.store, made.layer.blob, visit) == made.layer.diff_id
        return found


def planned(source, way=compression.GZIP):
    return PlannedLayer(LayerSpec("layer", OUTLINE, is_large=True, streamed=source), OUTLINE, (), way, None)


def wheel_source(contents, origin=None, python="3.12.1"):
    entry = Entry("big-one", "1.0", "", [hashlib.sha256(each).hexdigest() for each in contents], origin or {})
    return StreamedWheel(OUTLINE, BYTECODE, [entry], python, "2.36")


@pytest.fixture
def machine(store):
    return Machine(store)


def installed_by_uv(folder, *arguments):
    command = ["pip", "install", "--no-config", "--no-cache", "--no-deps", "--no-index", "--no-installer-metadata"]
    done = uv.run([*command, f"--python={sys.executable}", f"--prefix={folder}/ray", *arguments], folder, {})
    assert done.code == 0, done.stderr
    (folder / "ray/.lock").unlink(missing_ok=True)
    found = {}
    for path in (folder / "ray", *(folder / "ray").rglob("*")):
        mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
        found[f"opt/{path.relative_to(folder)}"] = (path.read_bytes() if path.is_file() else None, mode, 1000)
    return found


@pytest.mark.parametrize("way", [compression.GZIP, compression.ZSTD], ids=lambda way: way.name)
@pytest.mark.parametrize("record", ["true", "stale"])
def test_the_files_are_those_that_uv_installs(machine, tmp_path, monkeypatch, way, record):
    monkeypatch.setattr(wheel_install, "_SHEBANG", f"#!{sys.executable}\n")
    content = zipped_wheel("big_one", EVERY_KIND, has_true_record=record == "true")
    (tmp_path / NAME).write_bytes(content)
    expected = installed_by_uv(tmp_path, NAME)
    found = machine.members(machine.wheel(content, way, platform.python_version()))
    assert found.pop("opt") == (None, 0o755, 0)
    compiled = {name: found.pop(name)[0] for name in list(found) if name.endswith(".own.pyc")}
    assert sorted(compiled.values()) == sorted(
        b"compiled " + expected[name][0] for name in expected if name.endswith(".py")
    )
    assert {name: each for name, each in found.items() if name in expected or "__pycache__" not in name} == expected
    assert {"opt/ray/bin/serve-big", "opt/ray/bin/plain.sh", "opt/ray/share/big/table.txt"} <= expected.keys()


def test_the_audit_finds_a_note_that_is_what_it_would_read(machine, monkeypatch):
    library = images.elf("amd64") + random.Random(1).randbytes(1_100_000)
    blob = machine.wheel(zipped_wheel("big_one", {**EVERY_KIND, "big/libbig.so": library})).layer.blob
    note = machine.store.note("scanned", blob.digest)
    written = note.read_bytes()
    note.unlink()
    assert any(getattr(node, "program", None) for _, node in filesystem.scan(machine.store, blob))
    assert note.read_bytes() == written


@pytest.mark.parametrize(
    ("way", "start"), [(compression.GZIP, "204ecdbaeefac1a0"), (compression.ZSTD, "ec9c115912b665f5")]
)
def test_the_bytes_stay_those_that_published_digests_were_made_from(machine, way, start):
    content = zipped_wheel("big_one", EVERY_KIND, method=zipfile.ZIP_STORED)
    assert machine.wheel(content, way).layer.blob.digest[7:23] == start


def test_a_large_file_keeps_the_wheels_own_compression(machine):
    content = zipped_wheel("big_one", {"big/words.bin": EVERY_KIND["big/words.bin"]})
    member = zipfile.ZipFile(io.BytesIO(content)).getinfo("big/words.bin")
    middle = content[member.header_offset + member.compress_size // 2 :][:1000]
    assert middle in machine.store.manifest(machine.wheel(content).layer.blob)
    assert machine.built == [OUTLINE], "there is nothing to compile"


def test_the_folders_above_python_are_those_of_the_base(machine):
    machine.outline = {"usr": (None, 0o755, 0), "usr/opt": (None, 0o2775, 7)}
    found = machine.members(machine.wheel(zipped_wheel("big_one", {"big.py": b""})))
    assert (found["usr/opt"], found["usr/opt/ray"]) == ((None, 0o2775, 7), (None, 0o755, 1000))
    assert "usr/opt/ray/lib/python3.12/site-packages/__pycache__/big.own.pyc" in found
    assert "opt" not in found


def with_more(*names):
    buffer = io.BytesIO(zipped_wheel("big_one", {"big/a.py": b""}))
    with zipfile.ZipFile(buffer, "a") as archive, warnings.catch_warnings(action="ignore"):
        for name in names:
            archive.writestr(name, "more")
    return buffer.getvalue()


def with_flipped_bit():
    content = bytearray(zipped_wheel("big_one", {"big/data.bin": random.Random(1).randbytes(300_000)}))
    content[100_000] ^= 1
    return bytes(content)


def with_entry_point(line):
    return zipped_wheel("big_one", {"{info}/entry_points.txt": f"[console_scripts]\n{line}\n".encode()})


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (with_more("../outside.py"), "'../outside.py', which does not lie plainly inside"),
        (with_more("/etc/outside"), "'/etc/outside', which does not lie plainly inside"),
        (with_more("big_one-1.0.data/data/../../x"), "does not lie plainly inside"),
        (with_more("big/a.py"), "has big/a.py twice"),
        (with_more("./big/a.py"), "has big/a.py twice"),
        (with_more("big_one-1.0.data/purelib/x", "big_one-1.0.data/platlib/x"), "site-packages/x twice"),
        (with_more("big/a.py/b"), "both as a file and as a folder"),
        (with_more("big_one-1.0.data/other/x"), "for which there is no place"),
        (with_more("big_one-1.0.data/scripts/python3.12"), "would replace the interpreter"),
        (with_more("other-1.0.dist-info/METADATA"), "2 .dist-info folders"),
        (with_more(".wh.ray"), "a layer deletes files by such names"),
        (with_entry_point("../x = big:main"), "invalid entry point '../x'"),
        (with_entry_point("x = big"), "invalid entry point 'x'"),
        (zipped_wheel("another", {}), "says that it is another 1.0"),
        (with_flipped_bit(), "is damaged"),
        (b"no zip", "is damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_faulty_wheel_is_refused_and_leaves_nothing(machine, content, problem):
    with pytest.raises(Failure) as raised:
        machine.wheel(content)
    assert problem in raised.value.cause
    assert [path for path in machine.store.root.rglob("*") if path.is_file()] == []


def test_a_wheel_with_another_hash_is_refused_from_an_index_and_from_a_file(machine, tmp_path):
    content, other = (zipped_wheel("big_one", {"big.txt": text}) for text in (b"locked", b"other"))
    with pytest.raises(Failure, match=r"hash mismatch.*\n.*--upgrade-package big-one"):
        machine.wheel(other, locked=content)
    source = wheel_source([content], {"file": f"wheels/{NAME}"})
    machine.contexts[source.entries[0].context] = tmp_path
    (tmp_path / NAME).write_bytes(other)
    with pytest.raises(Failure, match="hash mismatch"):
        machine.stream(source)
    (tmp_path / NAME).write_bytes(content)
    assert machine.stream(source).layer == machine.wheel(content).layer


@pytest.mark.parametrize("hashes", [True, False])
@pytest.mark.parametrize(
    "tags",
    [
        ["py3-none-any", "py3-none-manylinux1_x86_64", "py3-none-linux_x86_64"],
        ["py3-none-manylinux_2_28_x86_64", "py3-none-manylinux2014_x86_64", "py3-none-manylinux_2_39_x86_64"],
        ["cp38-abi3-manylinux2014_x86_64", "py3-none-manylinux_2_28_x86_64", "cp310-abi3-manylinux_2_28_aarch64"],
        ["1-py3-none-any", "10-py3-none-any", "2-py3-none-any"],
    ],
)
def test_among_several_wheels_it_takes_the_one_that_uv_takes(machine, tmp_path, tags, hashes):
    wheels = {f"big_one-1.0-{tag}.whl": zipped_wheel("big_one", {"which.txt": tag.encode()}) for tag in tags}
    for name, content in wheels.items():
        (tmp_path / name).write_bytes(content)
    expected = installed_by_uv(tmp_path, "--python-platform=x86_64-manylinux_2_36", "--find-links=.", "big-one")
    with Index(wheels, hashes=hashes) as index:
        machine.indexes["indexes"] = [{"name": "", "url": index.url}]
        found = machine.members(machine.stream(wheel_source(wheels.values(), python=platform.python_version())))
    (path,) = (name for name in expected if name.endswith("/which.txt"))
    assert found[path] == expected[path]


@pytest.mark.parametrize("origin", [{}, {"index": "corp"}, {"index": "alias"}, {"links": "key"}, {"url": "key"}])
def test_each_place_gets_its_login_and_no_error_shows_it(machine, origin):
    content = zipped_wheel("big_one", {"big.txt": b""})
    with Index({NAME: content}, login=("me", PASSWORD)) as private, Index({}) as default:

        def stream(password):
            url = f"http://me:{password}@{private.host}"
            own = {"name": "corp" if origin else "", "url": f"{url}/simple"}
            machine.indexes = {
                "indexes": [{"name": "", "url": default.url}, own],
                "aliases": {"alias": "corp"},
                "urls": {"key": f"{url}/files/{NAME}"},
                "links": [f"{url}/some/links"] if "links" in origin else [],
            }
            return machine.stream(wheel_source([content], origin))

        assert not stream(PASSWORD).is_public
        with pytest.raises(NotReady, match="401") as raised:
            stream(f"{PASSWORD}2")
    assert PASSWORD not in str(raised.value)
    assert default.asked == []


def test_a_file_on_another_server_gets_no_login_and_a_broken_download_goes_on(machine):
    content = zipped_wheel("big_one", EVERY_KIND)

    def breaks_once(request):
        if len(storage.seen) == 1:
            request.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content[:999])
            request.close_connection = True
            return True
        return False

    with Hub({}) as storage, Index({NAME: content}, login=("me", PASSWORD)) as index:
        storage.plain[NAME], storage.fault = content, breaks_once
        index.link = lambda name: f'<a href="{storage.url}/files/{name}">{name}</a>'
        machine.indexes["indexes"] = [{"name": "", "url": f"http://me:{PASSWORD}@{index.host}/simple"}]
        machine.stream(wheel_source([content]))
    assert storage.seen == [(f"/files/{NAME}", None)] * 2


def test_only_a_wheel_of_the_public_index_counts_as_public(machine, monkeypatch):
    content = zipped_wheel("big_one", {"big.txt": b""})
    assert not machine.wheel(content).is_public
    monkeypatch.setattr(settings, "is_public_index", lambda url: True)
    assert machine.wheel(content).is_public


def test_a_failure_of_the_image_ends_the_streams_and_is_the_one_reported(machine):
    def image():
        raise Failure("buildx has failed.")

    content = zipped_wheel("big_one", {"big.py": b""})
    with Index({NAME: content}) as index, pytest.raises(Failure, match="buildx has failed"):
        machine.indexes["indexes"] = [{"name": "", "url": index.url}]
        streamer = machine.streamer()
        streamer.beside(lambda: streamer.stream(planned(wheel_source([content]))), image)
    assert BYTECODE not in machine.built


@pytest.mark.parametrize("change", [b"WEIGHTS", b"weigh", b"weights and more"])
def test_a_model_fills_the_builders_outline_and_is_refused_once_it_has_changed(machine, change):
    weights = {"b/model.bin": b"weights", "a.json": b"{}"}
    listed = [{"name": n, "size": len(c), "sha256": hashlib.sha256(c).hexdigest()} for n, c in weights.items()]
    folders = {"usr": (None, 0o750, 0), "usr/m": (None, 0o755, 1000), "usr/m/b": (None, 0o755, 1000)}
    machine.outline = {**folders, "usr/m/b/model.bin": (b"0", 0o644, 1000), "usr/m/a.json": (b"1", 0o644, 1000)}
    with Hub(weights) as hub:
        hub.authorization, commit = f"Bearer {PASSWORD}", hub.branches["main"]
        listing = json.dumps({"path": "/m", "huggingface": REPOSITORY, "commit": commit, "files": listed})
        source, secrets = StreamedModel(OUTLINE, listing), {"HF_ENDPOINT": hub.url, "HF_TOKEN": PASSWORD}
        made = machine.stream(source, **secrets)
        assert machine.members(made) == folders | {f"usr/m/{n}": (c, 0o644, 1000) for n, c in weights.items()}
        assert not made.is_public
        with pytest.raises(Failure, match="Set HF_TOKEN"):
            machine.stream(source, HF_ENDPOINT=hub.url)
        hub.commits[commit]["b/model.bin"] = change
        with pytest.raises(Failure, match=r"/m/b/model\.bin has changed at its source"):
            machine.stream(source, **secrets)
