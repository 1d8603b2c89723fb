"""The tools of steps and checks are locked beside the image's packages, and never move one."""

import platform
from dataclasses import replace

import pytest

from buildkit.errors import BadInput
from buildkit.lock import files
from buildkit.lock.python import toolsets
from buildkit.lock.python.resolver import Resolver
from buildkit.lock.status import inputs_of
from tests.support.packages import put, wheel
from tests.support.projects import PYTHON, lock_packages, plan, pyproject, uv

CHECK = "requirements-tools-check-suite.txt"
STEP = "requirements-tools-run-make.txt"


@pytest.fixture(autouse=True)
def _tools(public):
    public.files |= wheel("tester", "1.0", "helper", "click") | wheel("tester", "2.0", "helper", "click")
    public.files |= wheel("helper", "1.0") | wheel("maker", "1.0", "web<2") | wheel("maker", "2.0", "web>=2")


def suite(**keys):
    return {"checks": [{"name": "suite", "command": "tester", **keys}]}


def step(*pip):
    return {"run": [{"name": "make", "command": "maker", "pip": pip}]}


def locked(folder, old=None, **entry):
    lock = lock_packages(folder, old, ray="2.61.0", **entry)
    project, image = plan(folder, ray="2.61.0", **entry)
    resolver = Resolver(image.id, platform.python_version(), "2.36", project.mirrors.variables())
    return replace(lock, lists=lock.lists | toolsets.lists_of(project, image, lock, old, resolver))


def test_a_tool_steps_down_to_fit_the_image_and_lists_only_what_it_adds(tmp_path):
    put(tmp_path, {"pyproject.toml": pyproject(["web<2"], groups={"dev": ["tester"]})})
    lock = locked(tmp_path, **step("maker"), **suite(groups=["dev"]))
    assert (lock.pins([STEP]), lock.pins([CHECK])) == ({"maker": "1.0"}, {"helper": "1.0", "tester": "2.0"})
    assert lock.entries() == locked(tmp_path).entries()
    assert all(entry.hashes for entry in lock.entries([STEP, CHECK]))
    assert lock.versions()["tester"] == "2.0"


def test_a_tool_that_would_replace_a_package_is_refused(tmp_path):
    put(tmp_path, {"pyproject.toml": pyproject(["web"])})
    with pytest.raises(BadInput, match=r"(?s)tools of the step 'make' cannot be locked.*web.*never replaces"):
        locked(tmp_path, **step("maker==1.0"))


def test_tools_follow_the_projects_lock(tmp_path):
    groups = {"dev": ["tester>=1"], "gen": ["maker>=1"]}
    put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"], {"resolution": "lowest"}, groups=groups)})
    uv(tmp_path, "lock")
    lock = locked(tmp_path, **step("maker"), **suite(groups=["dev"]))
    assert (lock.pins([STEP])["maker"], lock.pins([CHECK])["tester"]) == ("1.0", "1.0")


@pytest.mark.parametrize("has_lock", [False, True])
def test_a_group_of_the_workspaces_root_serves_a_member(tmp_path, has_lock):
    root = '[tool.uv.workspace]\nmembers = ["svc", "aids"]\n[dependency-groups]\ndev = ["tester", "aids"]\n'
    aids = f'[project]\nname = "aids"\nversion = "1"\nrequires-python = ">={PYTHON}"\n[tool.uv]\npackage = true\n'
    root += "[tool.uv.sources]\naids = {workspace = true}\n"
    put(tmp_path, {"pyproject.toml": root, "svc/pyproject.toml": pyproject(["web"]), "aids/pyproject.toml": aids})
    if has_lock:
        uv(tmp_path, "lock")
    lock = locked(tmp_path, project="svc", **suite(groups=["dev"]))
    assert {entry.name: entry.origin for entry in lock.entries(lock.tool_lists())} == {
        "aids": {"folder": "aids"},
        "helper": {},
        "tester": {},
    }
    assert "tester" in locked(tmp_path, project="svc", project_groups=["dev"]).pins()


def test_a_tool_keeps_its_pin_and_a_change_of_tools_outdates_the_lock(tmp_path):
    put(tmp_path, {"pyproject.toml": pyproject([])})
    old = locked(tmp_path, **suite(pip=["tester<2"]))
    assert inputs_of(*plan(tmp_path, ray="2.61.0", **suite(pip=["tester"]))) != old.inputs
    assert locked(tmp_path, old, **suite(pip=["tester"])).pins([CHECK])["tester"] == "1.0"

    files.write(tmp_path / "lock", old)
    files.write(tmp_path / "lock", locked(tmp_path, old))
    assert not (tmp_path / "lock" / CHECK).exists()


def test_an_unknown_group_is_named(tmp_path):
    put(tmp_path, {"pyproject.toml": pyproject([], groups={"dev": ["tester"]})})
    with pytest.raises(BadInput, match=r"(?s)no dependency group 'test'.*Choose from: dev"):
        locked(tmp_path, **suite(groups=["test"]))


@pytest.mark.parametrize(("folder", "entry"), [(".", ".[test]"), ("svc", "./svc[test]")])
def test_an_extra_under_groups_gets_a_remedy_that_keeps_it_out_of_the_image(tmp_path, folder, entry):
    put(tmp_path / folder, {"pyproject.toml": pyproject([], extras={"test": ["tester"]})})
    with pytest.raises(BadInput, match="is an extra") as refused:
        locked(tmp_path, project=folder, **suite(groups=["test"]))
    assert refused.value.remedy.endswith(f'pip: ["{entry}"]')
    lock = locked(tmp_path, project=folder, **suite(pip=[entry]))
    assert "tester" in lock.pins([CHECK]) and "tester" not in lock.pins()
