"""`diff`, and the diff in a release's report."""

import json
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from buildkit import api
from buildkit.checks import diff
from buildkit.checks.diff import Side, view
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.release import record
from tests.support import images
from tests.support.builds import RAY
from tests.support.images import SITE
from tests.support.installed import conda, debian, rebuild, wheel
from tests.support.tools import cli, cli_json, program, run

HOSTILE = "a|b `c` <script>x</script> *d* [e](http://f.example) \\| &amp;\n# g\x1b[31m"


def bulk(seed):
    """Enough that a layer does not count as small."""
    return {f"bulk-{seed}": random.Random(seed).randbytes(100_000)}


class Watched:
    """A store that notes what is read from it."""

    def __init__(self, store):
        self.store, self.read, self.manifest = store, [], store.manifest

    def blob(self, descriptor):
        self.read.append(descriptor)
        return self.store.blob(descriptor)


def compared(content, before, after):
    sides = (Side(name, {"amd64": (content, image)}) for name, image in (("old", before), ("new", after)))
    return diff.compare(*sides)


def moves(found):
    return {(e.kind, e.name): (e.before, e.after) for e in found.platforms[0].packages}


def test_several_layers_that_differ_may_hold_the_same_folder(store):
    def image(version):
        return images.make(store, "amd64", *({"opt": None} | conda(name, version) for name in ("gdal", "proj")))

    assert moves(compared(store, image("1"), image("2"))).keys() == {("conda", "gdal"), ("conda", "proj")}


def test_packages_of_each_kind_that_come_go_and_change(store):
    same = wheel("click", "8.2.1")
    before = debian(("libc6", "2.41-1"), ("wget", "1.25")) | conda("python", "3.12.13") | conda("ld_impl-x", "2", "a")
    after = debian(("libc6", "2.41-2"), ("curl", "8.1")) | conda("python", "3.12.14") | conda("ld_impl-x", "2", "b")
    after["var/lib/dpkg/status"] += "\nPackage: wget\nStatus: deinstall ok config-files\nVersion: 1.25\n"
    before |= wheel("urllib3", "2.0.0") | {f"{SITE}/Old_Style-1.0-py3.12.egg-info": ""}
    found = compared(
        store,
        images.make(store, "amd64", before | same),
        images.make(store, "amd64", after | same | wheel("urllib3", "2.6.0") | wheel("Py_YAML", "6.0")),
    )
    assert moves(found) == {
        ("python", "old-style"): ("1.0", None),
        ("python", "py-yaml"): (None, "6.0"),
        ("python", "urllib3"): ("2.0.0", "2.6.0"),
        ("conda", "ld_impl-x"): ("2 a", "2 b"),
        ("conda", "python"): ("3.12.13 h0_0", "3.12.14 h0_0"),
        ("system", "curl"): (None, "8.1"),
        ("system", "libc6"): ("2.41-1", "2.41-2"),
        ("system", "wget"): ("1.25", None),
    }


def test_the_modules_of_a_go_program_are_those_that_syft_finds(store):
    path = Path(shutil.which(program("actionlint")))
    listed = run(program("syft"), f"file:{path}", "-q", "-o", "json", env={"SYFT_CHECK_FOR_APP_UPDATE": "false"})
    expected = {a["name"]: a["version"].removeprefix("go") for a in json.loads(listed.stdout)["artifacts"]}
    del expected["github.com/rhysd/actionlint"]
    after = images.make(store, "amd64", {"manager": path.read_bytes()})
    found = moves(compared(store, images.make(store, "amd64", {"manager": images.elf("amd64")}), after))
    assert "stdlib" in expected
    assert found == {("go", name): (None, version) for name, version in expected.items()}


def test_of_a_rebuild_only_the_layers_that_differ_are_read(store):
    base, ray = debian(("libc6", "1")) | bulk(1), wheel("ray", "2.61.0") | bulk(2)
    before, after = (images.make(store, "amd64", base, wheel("idna", version), ray) for version in ("3.1", "3.2"))
    watched = Watched(store)
    found = compared(watched, before, after)
    assert moves(found) == {("python", "idna"): ("3.1", "3.2")}
    assert [layer.status for layer in found.platforms[0].layers] == ["same", "changed", "same"]
    read = {blob for blob in watched.read if blob.media_type != manifests.CONFIG}
    assert read == {Manifest.read(store, image).layers[1] for image in (before, after)}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param([], [wheel("idna", "3.1")], {}, id="a new layer writes the same package again"),
        pytest.param([], [debian(("libc6", "2"))], {("system", "libc6"): ("1", "2")}, id="a new layer upgrades"),
        pytest.param(
            [{"a": ""}], [debian(("libc6", "1"), ("jq", "7"))], {("system", "jq"): (None, "7")}, id="one side has apt"
        ),
        pytest.param(
            [{"a": ""}],
            [{f"{SITE}/.wh.idna-3.1.dist-info": ""} | wheel("idna", "3.2")],
            {("python", "idna"): ("3.1", "3.2")},
            id="one side uninstalls",
        ),
        pytest.param(
            [wheel("pip", "1", "build"), {".wh.build": ""}],
            [wheel("pip", "2", "build"), {".wh.build": ""}],
            {},
            id="a shared layer deletes what differs",
        ),
        pytest.param(
            [wheel("idna", "2.0", f"{SITE}/x/_vendor")],
            [wheel("idna", "2.1", f"{SITE}/x/_vendor"), {"a": ""}],
            {("python", "idna"): ("2.0", "2.1")},
            id="a second copy",
        ),
    ],
)
def test_shared_layers_count_where_they_bear_on_the_answer(store, before, after, expected):
    base = debian(("libc6", "1")) | wheel("idna", "3.1") | bulk(1)
    old, new = (images.make(store, "amd64", base, *layers) for layers in (before, after))
    assert moves(compared(store, old, new)) == expected


def test_another_compression_is_no_other_layer(store):
    zipped = images.make(store, "amd64", wheel("idna", "3.1"))
    plain = store.add(manifests.LAYER, images.tar(wheel("idna", "3.1")))
    other = store.add(manifests.MANIFEST, manifests.make_manifest(Manifest.read(store, zipped).config, [plain]))
    (platform,) = compared(store, zipped, other).platforms
    assert ([layer.status for layer in platform.layers], platform.packages) == (["same"], [])
    assert platform.after.size == plain.size > platform.before.size


def test_configuration_is_compared_key_by_key_and_shows_no_secret(store):
    before = images.make(store, "amd64", Env=["A=1", "B=", "HF_TOKEN=first"], User="ray", Cmd=["bash"])
    env = ["A=1", "HF_TOKEN=second", "INDEX=https://me:pw@index.example/"]
    after = images.make(store, "amd64", Env=env, User="1000", Cmd=["bash"], Labels={"team": "ml"})
    assert view.tables(compared(store, before, after).to_json())[0].rows == [
        ("env", "B", "amd64", '""', ""),
        ("env", "HF_TOKEN", "amd64", "***", "***"),
        ("env", "INDEX", "amd64", "", "https://index.example/"),
        ("label", "team", "amd64", "", "ml"),
        ("setting", "User", "amd64", "ray", "1000"),
    ]


@pytest.mark.parametrize("text", [HOSTILE, "*a* _b_ [c](d) &amp; \\"])
def test_text_from_an_image_stays_text_in_markdown_and_html(store, text):
    found = compared(store, images.make(store, "amd64"), images.make(store, "amd64", Labels={text: text}))
    outcome = replace(images.operator_outcome(store, "registry.example"), diff=found, problem=text)
    made = record.make([outcome])
    tokens = MarkdownIt("commonmark").enable("table").parse(record.markdown(made))
    cells = [token.children for token in tokens if token.type == "inline"]
    shown = ["".join(part.content for part in cell if part.type in ("text", "code_inline")) for cell in cells]
    spelt = text.replace("\n", "\\n").replace("\x1b", "\\x1b")
    assert shown[-5:] == ["label", spelt, "amd64", "", spelt]
    markup = {part.content for cell in cells for part in cell if part.type == "html_inline"}
    assert markup <= {"<br>", "<code>", "</code>"}
    assert not {part.type for cell in cells for part in cell} & {"link_open", "em_open"}
    assert "<script" not in record.html(made)


def test_a_long_diff_is_cut_in_the_summary_and_whole_in_the_report(store):
    many = {path: text for number in range(100) for path, text in wheel(f"p{number:03}", "1").items()}
    found = compared(store, images.make(store, "amd64"), images.make(store, "amd64", many))
    made = record.make([replace(images.operator_outcome(store, "registry.example"), diff=found)])
    assert "p099" not in record.markdown(made)
    assert "And 40 more" in record.markdown(made)
    assert "p099" in record.html(made)
    of_many_images = record.markdown(made | {"images": made["images"] * 40})
    assert (len(of_many_images) < 65_536, of_many_images.count("And 80 more")) == (True, 40)


@pytest.fixture
def patched(project):
    """A project that is published with one urllib3, and built with another."""
    rebuild(project, bulk(1), wheel("urllib3", "2.0.0"))
    cli("publish")
    return rebuild(project, bulk(1), wheel("urllib3", "2.6.0"))


def test_a_published_image_against_a_built_one_in_each_form(patched, prefix):
    published = f"{prefix}/ray:2.61.0-py312"
    document = cli_json("diff", published, RAY)
    moved = [{"kind": "python", "name": "urllib3", "before": "2.0.0", "after": "2.6.0"}]
    assert {each["arch"]: each["packages"] for each in document["platforms"]} == {"amd64": moved, "arm64": moved}
    assert api.diff(published, RAY, patched).to_json() == document
    text = cli("diff", published, RAY).stdout
    assert re.search(r"^python +urllib3 +amd64, arm64 +2\.0\.0 +2\.6\.0$", text, re.M)
    assert "New layers: 1 of 2" in text
    markdown = cli("diff", "--markdown", "--arch", "arm64", published, RAY).stdout
    assert "| python | `urllib3` | arm64 | `2.0.0` | `2.6.0` |" in markdown
    assert "amd64" not in markdown
    one = cli("diff", published, f"{published}-aarch64").stdout
    assert re.fullmatch(r"arm64: the same image, 0\.1 MB\.\namd64: only before\.\n", one)


def test_what_cannot_be_compared_is_bad_input(patched, prefix, tmp_path, monkeypatch):
    published = f"{prefix}/ray:2.61.0-py312"

    def refusal(*arguments):
        return cli("diff", *arguments, status=2).stderr

    assert f"Did you mean '{RAY}'?" in refusal(published, RAY + "x")
    assert "is not in the registry" in refusal(f"{prefix}/ray:absent", RAY)
    assert "an architecture in common" in refusal(f"{RAY}-amd64", f"{RAY}-arm64")
    assert "has no amd64" in refusal("--arch", "amd64", published, f"{RAY}-arm64")
    assert "either --json or --markdown" in refusal("--json", "--markdown", RAY, RAY)
    patched.store.prune([])
    assert "the same image" in cli("diff", published, RAY).stdout, "the published build is the current one now"
    monkeypatch.chdir(tmp_path / "dockerfiles")
    assert "there is no matrix" in refusal(published, RAY)
    assert "the same image" in cli("diff", published, published).stdout


@pytest.mark.parametrize("flag", ["--dry-run", "--overwrite"])
def test_a_release_shows_what_changes_under_the_tag(patched, via, proxy, tmp_path, flag):
    patched.store.prune(receipt.image for receipt in patched.receipts.all())
    shared, new = patched.receipts.all()[0].layers
    status = 1 if flag == "--dry-run" else 0  # without --overwrite, the version tag is a conflict
    (image,) = cli_json("release", flag, "--registry", via, "--summary", tmp_path / "summary.md", status=status)[
        "images"
    ]
    moving = next(change for change in image["changes"] if change["action"] == "moving")
    assert image["diff"]["before"] == f"{via}/ray:{moving['tag']}@{moving['before']}"
    assert [len(platform["packages"]) for platform in image["diff"]["platforms"]] == [1, 1]
    assert "| python | `urllib3` | amd64, arm64 | `2.0.0` | `2.6.0` |" in (tmp_path / "summary.md").read_text()
    assert "<code>urllib3</code>" in (patched.state / "release/report.html").read_text()
    downloads = " ".join(path for method, path in proxy.seen if method == "GET")
    assert image["diff"]["platforms"][0]["layers"][1]["before"]["digest"] in downloads
    assert shared.digest not in downloads
    assert new.digest not in downloads


def test_there_is_no_diff_when_no_tag_moves(project):
    assert [cli_json("publish")["images"][0]["diff"] for _ in ("new", "unchanged")] == [None, None]


def test_a_diff_that_cannot_be_made_is_a_warning(patched, prefix, via, proxy):
    lost = cli_json("diff", f"{prefix}/ray:2.61.0-py312", RAY)["platforms"][0]["layers"][1]["before"]["digest"]
    patched.store.path(lost).unlink()

    def lose(_number, request):
        if lost in request.path:
            request.answer(404)
        return lost in request.path

    proxy.arm(lose)
    done = cli("release", "--overwrite", "--registry", via, "--json")
    (image,) = json.loads(done.stdout)["images"]
    assert (image["problem"], image["diff"], image["changes"][0]["written"]) == (None, None, True)
    assert f"Warning: the report has no diff of {RAY}" in done.stderr
