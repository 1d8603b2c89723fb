"""The wheels that a lock puts in place of Ray's vendored packages, against a small index."""

import platform
import re
from dataclasses import replace

import pytest

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.audit.checks import ray_version
from buildkit.checks.diff.packages import installed, read_layer
from buildkit.errors import BadInput
from buildkit.lock import files, moves
from buildkit.lock.moves import Moves
from buildkit.lock.python import vendored
from buildkit.lock.python.resolver import Resolver
from buildkit.lock.updating import _moved
from buildkit.matrix.model import Contents
from buildkit.registry.manifests import Manifest
from tests.support import images
from tests.support.installed import wheel as installed_wheel
from tests.support.layered import wheel_of
from tests.support.packages import put, wheel
from tests.support.projects import PYTHON, lock_packages, plan

AGENT, CORE = "ray/_private/runtime_env/agent/thirdparty_files", "ray/thirdparty_files"
SHIPPED = {AGENT: ("aiohttp-3.9", "typing_extensions-4.0", "yarl-1.0"), CORE: ("psutil-7.0", "setproctitle-1.2")}


@pytest.fixture
def index(public, monkeypatch, tmp_path):
    """Its Ray is large, and has a long list of files. The index answers for a range, and counts what it sends."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    members = {f"{folder}/{copy}.dist-info/METADATA": "" for folder, copies in SHIPPED.items() for copy in copies}
    members |= {"ray/large": bytes(3_000_000), **{f"ray/{'long' * 50}{number}.py": "" for number in range(400)}}
    public.files = {name: data for name, data in public.files.items() if not name.startswith("ray-2.61.0")}
    for machine in ("x86_64", "aarch64"):
        ((name, data),) = wheel_of("ray", "2.61.0", members, machine=machine).items()
        public.files[name.replace("cp312", f"cp{PYTHON.replace('.', '')}")] = data
    for name, version, *requires in [
        *(("aiohttp", "3.9", "yarl"), ("aiohttp", "3.14", "yarl>=1.5", "eyeballs"), ("aiohttp", "4.0")),
        *(("yarl", "1.0"), ("yarl", "1.5"), ("yarl", "2.0"), ("eyeballs", "1.0"), ("typing-extensions", "4.0")),
        *(("psutil", "7.0"), ("psutil", "7.2"), ("psutil", "8.0")),
    ]:
        public.files |= wheel(name, version, *requires)
    whole, public.sent, public.has_ranges = public.respond, [], True

    def respond(request):
        data = public.files.get(request.path.rpartition("/")[2], b"")
        span = re.fullmatch(r"bytes=(-\d+|\d+(?=-$))-?", request.headers.get("Range", ""))
        part = data[int(span[1]) :] if span and public.has_ranges else data
        if "/ray-" in request.path and "ray-buildkit" in request.headers["User-Agent"] and request.command == "GET":
            public.sent.append(len(part))
        if part == data:
            return whole(request)
        return request.answer(
            206, part, {"Content-Range": f"bytes {len(data) - len(part)}-{len(data) - 1}/{len(data)}"}
        )

    public.respond = respond
    return public


@pytest.fixture
def locked(tmp_path, index):
    folder = put(tmp_path / "app", {"requirements.txt": "ray==2.61.0\n"})
    plain = lock_packages(folder, version="1")
    plain = replace(plain, resolved={"ray": "2.61.0", "python": platform.python_version(), "glibc": "2.36"})

    def locked(moving=moves.NOTHING, old=None, **entry):
        project, image = plan(folder, version="1", **entry)
        resolver = Resolver(image.id, platform.python_version(), "2.36", project.mirrors.variables())
        lists = vendored.lists_of(project, image, plain, old, moving, resolver)
        locked.said = project.progress.lines
        return replace(plain, lists={**plain.lists, **lists})

    return locked


def test_a_patch_moves_them_within_the_major_versions_that_ray_calls(locked):
    before, after = locked(), locked(moves.EVERYTHING)
    assert _moved(before, after) == {
        "vendored:aiohttp": ("3.9", "3.14"),
        "vendored:eyeballs": (None, "1.0"),
        "vendored:psutil": ("7.0", "7.2"),
        "vendored:yarl": ("1.0", "2.0"),
    }
    folders = {entry.name: entry.origin["into"] for entry in after.entries([files.VENDORED]) if entry.hashes}
    assert folders == {"aiohttp": AGENT, "eyeballs": AGENT, "yarl": AGENT, "psutil": CORE}
    assert after.pins() == before.pins()
    assert _moved(after, locked(moves.EVERYTHING, after)) == {}
    assert _moved(after, before)["vendored:aiohttp"] == ("3.14", "3.9")


def test_lock_reads_nothing_of_the_wheel_and_a_patch_only_its_list_and_only_once(locked, index):
    assert files.VENDORED not in locked().lists
    assert index.sent == []
    patched = locked(moves.EVERYTHING)
    assert len(index.sent) == 4 and max(index.sent) < 200_000
    assert locked(moves.EVERYTHING) == patched and len(index.sent) == 4
    index.asked.clear()
    assert (locked(old=patched), index.asked) == (patched, [])


def test_an_index_that_knows_no_ranges_gives_the_same(locked, index):
    index.has_ranges = False
    assert locked(moves.EVERYTHING).versions()["vendored:aiohttp"] == "3.14"


def test_one_that_is_named_moves_with_what_it_needs(locked):
    first = locked(Moves.of(["vendored:PSutil"]))
    assert _moved(locked(), first) == {"vendored:psutil": ("7.0", "7.2")}
    second = locked(Moves.of(["vendored:aiohttp"]), first)
    assert _moved(first, second).keys() == {"vendored:aiohttp", "vendored:eyeballs", "vendored:yarl"}
    with pytest.raises(BadInput, match="Did you mean 'aiohttp'"):
        locked(Moves.of(["vendored:aiohtp"]))


@pytest.mark.parametrize(("pin", "version"), [("yarl<2", "1.5"), ("yarl==0.9", None)])
def test_a_limit_under_pip_holds_one_back_but_never_below_what_ray_ships(locked, pin, version):
    again = locked(moves.EVERYTHING, locked(moves.EVERYTHING), pip=[pin])
    assert again.versions().get("vendored:yarl") == version
    assert again.versions()["vendored:psutil"] == "7.2"


def test_they_follow_a_new_architecture_and_end_with_their_ray(locked):
    patched = locked(Moves.of(["vendored:psutil"]))
    narrower = replace(patched, inputs={**patched.inputs, "architectures": ["amd64"]})
    assert locked(old=narrower) == patched
    assert locked(old=replace(patched, resolved={**patched.resolved, "ray": "2.60.0"})) == locked()


def test_an_index_without_them_moves_none_and_says_so(locked, index):
    index.files = {name: data for name, data in index.files.items() if not name.startswith("psutil")}
    assert {name for name in locked(moves.EVERYTHING).versions() if "psutil" in name} == set()
    assert f"the index has nothing newer for {CORE}" in locked.said[0]


@pytest.mark.parametrize(("held", "status"), [(["7.2"], "passed"), (["7.0"], "failed"), (["7.0", "7.2"], "failed")])
def test_the_audit_and_diff_see_which_copy_an_image_holds(locked, store, held, status):
    copies = {path: "" for each in held for path in installed_wheel("psutil", each, f"{images.SITE}/{CORE}")}
    image = images.make(store, "amd64", images.ray_layer("amd64") | installed_wheel("psutil", "5.0") | copies)
    source = ImageSource("t", "amd64", store, image, Contents(), lock=locked(Moves.of(["vendored:psutil"])))
    assert ray_version.run(ScannedImage(source), "t", "static").status == status
    found = installed([read_layer(store, layer) for layer in Manifest.read(store, image).layers])
    expected = {("psutil", "5.0"), *(("vendored:psutil", each) for each in held)}
    assert {(each.name, each.version) for each in found if "psutil" in each.name} == expected
