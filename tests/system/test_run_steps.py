"""Steps of `run`, and a test suite as a gate, with the real builder."""

import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.checks.smoke.app import suites
from buildkit.images import check_tools
from buildkit.registry.manifests import Manifest
from buildkit.runtime.lab import Lab
from buildkit.state.current import Builds
from buildkit.util.arch import MACHINE
from tests.support import layered, tiny_ray
from tests.support.layered import Checkout, assert_plain_buildx_gives_the_same, paths_in, wheel_of
from tests.support.packages import put, sdist
from tests.support.tools import ROOT, cli_json, crane_list, failed

TEXT = 'it\'s "$HOME" <<EOF \\ # {{ x }}'
GENERATE = f"""mkdir -p src/shop
python -c "import homemade"
python -m maker spec/word >src/shop/made.py
cp src/shop/made.py src/loose.py
cat >said.txt <<'END'
{TEXT}
END
stat -c '%Y %u' spec/word >stamp.txt
echo "$FLAVOR $(id -u) $(cat /etc/shop.conf)" >seen.txt
mktemp
"""
MAKER = "import sys, click, acme.tensors\nprint('WORD =', repr(open(sys.argv[1]).read()))\n"
SUITE = """
import loose, shop.made
def test_it():
    assert shop.made.WORD == loose.WORD == "hello"
"""
WITH_RAY = """
import ray
from events.total import total
def test_in_a_task():
    ray.init(num_cpus=1, include_dashboard=False)
    assert ray.get(ray.remote(total).remote([])) == 0
"""
PROJECT = {
    "pyproject.toml": (
        '[project]\nname = "shop"\nversion = "1"\ndescription = "-"\ndependencies = ["tensors"]\n'
        '[dependency-groups]\ndev = ["pytest"]\n'
        '[build-system]\nrequires = ["flit-core"]\nbuild-backend = "flit_core.buildapi"\n'
    ),
    "src/shop/__init__.py": "NAME = 'shop'\n",
    "src/shop/left_out.py": "",
    "spec/word": "hello",
    "tests/test_it.py": SUITE,
}
STEPS = [
    {"name": "system", "command": "echo root >/etc/shop.conf; install -d -o 1000 /srv", "root": True},
    {"name": "make", "command": GENERATE, "inputs": ["spec"], "pip": ["maker", "homemade"]},
]


@pytest.fixture
def shop(tmp_path, prefix, native, monkeypatch):
    monkeypatch.setattr("buildkit.recipes.ray.wheel_groups.LARGE_WHEEL_BYTES", layered.LARGE_WHEEL_BYTES)

    def write(run=STEPS):
        entry = {"ray": "2.61.0", "python": "3.12", "env": {"FLAVOR": "mint"}, "run": run}
        entry |= {"ignore": ["tests/", "spec/", "left_out.py"]}
        entry |= {"checks": [{"name": "suite", "command": "pytest -q", "groups": ["dev"]}]}
        matrix = {"registry": prefix, "architectures": [native], "apps": {"shop": entry}}
        return Checkout(put(tmp_path / "shop", {**PROJECT, "matrix.yaml": json.dumps(matrix)}))

    with tiny_ray.index(wheel_of("maker", "1.0", {"maker.py": MAKER}, "click") | sdist("homemade", "1.0")):
        yield write


def run_suite(checkout, engine, *tests):
    """The suite's result with each of these texts as its test. The stand-in for Ray cannot run the other checks."""
    project = checkout.project
    builds, (target,) = Builds(project), project.plan.select()
    tools = check_tools.build(project, engine, target, builds.inputs(target.image))
    source = replace(lookup.of_build(builds, builds.require(target)), tools=tools)
    with Lab(engine, project.logs) as lab:
        subject, check = suites.Subject(lab, lab.load(ScannedImage(source))), target.image.contents.checks[0]
        for text in tests:
            put(checkout.folder, {"tests/test_it.py": text})
            yield suites.check_of(check).run(subject, target.id, "native")


def test_a_step_makes_a_layer_that_the_app_and_its_suite_can_use(shop, engine, native):
    checkout, target = shop(), f"app-shop-{native}"
    checkout.release("--junit", junit := checkout.folder.with_name("junit.xml"))
    assert {"run-steps", "release"} <= {case.get("name") for case in ElementTree.parse(junit).iterfind(".//testcase")}
    store, receipt = checkout.project.store, checkout.receipt(target)
    written = {path for path in paths_in(store, checkout.layer(target, "run-make")) if "." in path.rpartition("/")[2]}
    assert {path.removeprefix("/home/ray/app/") for path in written} == {
        *("/opt/ray/.steps", "said.txt", "seen.txt", "stamp.txt", "src/loose.py", "src/shop/made.py"),
        *("src/__pycache__/loose.cpython-312.pyc", "src/shop/__pycache__/made.cpython-312.pyc"),
    }
    every = [path for layer in Manifest.read(store, receipt.image).layers for path in paths_in(store, layer)]
    assert not [path for path in every if any(word in path for word in ("/maker", "/_pytest/", "/spec/", "kit-tools"))]

    as_written = f"""
import os, pathlib
def test_as_written():
    said = [pathlib.Path(name).read_text().strip() for name in ("said.txt", "seen.txt", "stamp.txt")]
    assert said == [{TEXT!r}, "mint 1000 root", "946684800 1000"]
    assert os.stat("/srv").st_uid == os.stat("src/shop/made.py").st_uid == os.stat("tests").st_uid == 1000
"""
    good, unpublished, empty = run_suite(checkout, engine, SUITE + as_written, "import shop.left_out", "")
    assert good.status == "passed", good
    assert (unpublished.metrics, empty.metrics) == ({"exit_status": 2}, {"exit_status": 5})

    checkout.edit("src/shop/__init__.py", "'shop'", "'store'")
    fresh = checkout.clone(checkout.folder.with_name("fresh"))
    fresh.release("--overwrite")
    assert fresh.built(target) == ["app"]
    assert "step-make" not in (fresh.project.logs / f"{target}.build.log").read_text()


@pytest.mark.long
def test_a_step_runs_again_to_the_same_layer_and_may_not_be_hidden(shop, native, engine, tmp_path):
    checkout, target = shop(), f"app-shop-{native}"
    for command in ("lock", "render", "build"):
        checkout.run(command)
    assert_plain_buildx_gives_the_same(checkout, target, engine, tmp_path / "plain")
    first = checkout.layer(target, "run-make").digest
    # Another command with the same effect runs the step again, later and with another temporary file.
    shop([STEPS[0], {**STEPS[1], "command": f"{GENERATE}true"}])
    put(checkout.folder, {"src/shop/made.py": "WORD = 'stale'\n"})
    (image,) = cli_json("release", "--level", "quick", "-f", checkout.matrix, status=1)["images"]
    assert (checkout.built(target), checkout.layer(target, "run-make").digest) == (["run-make", "app"], first)
    assert "hides what a step wrote" in failed(image["targets"][0]["results"])["run-steps"]


@pytest.mark.long
def test_a_failing_step_shows_its_output_and_a_remedy(shop, registry):
    fetch = f"python -c \"import urllib.request as r; r.urlopen('http://{registry.host}/v2/')\""
    for command, words in {
        "echo broken proto; false; true": ("broken proto", "'bad' ended with status 1", "Correct the step"),
        fetch: ("A step has no network",),
        "rm /opt/ray/bin/python3": ("has removed /opt/ray/bin/python3",),
    }.items():
        said = shop([{"name": "bad", "command": command}]).run("release", "--level", "quick", status=1).output
        assert all(word in said for word in words), said
        assert "tried again" not in said


@pytest.mark.long
def test_the_example_is_released_for_both_architectures(tmp_path, prefix, monkeypatch):
    ignored = shutil.ignore_patterns(".*", "dockerfiles")
    checkout = Checkout(shutil.copytree(ROOT / "examples/events", tmp_path / "events", ignore=ignored))
    monkeypatch.chdir(checkout.folder)

    def release(*more, status=0):
        (image,) = cli_json("release", "--registry", prefix, "--junit", "junit.xml", *more, status=status)["images"]
        return image

    image, store = release(), checkout.project.store
    published = crane_list(f"{prefix}/events:0.1.0")
    assert published.keys() == MACHINE.keys()
    for target in image["targets"]:
        assert {each["check"]: each["status"] for each in target["results"]}["own-suite"] == "passed"
        layers = Manifest.read(store, checkout.receipt(target["id"]).image).layers
        paths = [path for layer in layers for path in paths_in(store, layer)]
        assert "/home/ray/app/src/events/event_pb2.py" in paths
        assert not [path for path in paths if "/grpc_tools/" in path or "/_pytest/" in path or "test_total" in path]

    put(checkout.folder, {"tests/test_ray.py": WITH_RAY})
    again = release()
    assert [target["digest"] for target in again["targets"]] == [target["digest"] for target in image["targets"]]
    for arch in MACHINE:
        assert "2 passed" in (checkout.project.logs / f"app-events/{arch}-own-suite.log").read_text()

    checkout.edit("src/events/total.py", "range(4)", "range(5)")
    (checkout.folder / "tests/test_ray.py").unlink()
    checkout.edit("tests/test_total.py", "== 5", "== 6")
    image = release("--overwrite", status=1)
    assert [checkout.built(target["id"]) for target in image["targets"]] == [["app"], ["app"]]
    assert {name for target in image["targets"] for name in failed(target["results"])} == {"own-suite"}
    assert crane_list(f"{prefix}/events:0.1.0") == crane_list(f"{prefix}/events:latest") == published
    cases = ElementTree.parse("junit.xml").iterfind(".//testcase[failure]")
    assert {case.get("name") for case in cases} == {"own-suite", "release"}
