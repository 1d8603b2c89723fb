"""A file of Pipenv, pixi or conda that no reader takes stops the lock, unless the image needs nothing of it."""

import json

import pytest

from buildkit import api
from buildkit.errors import BadInput
from buildkit.lock import files, unread
from tests.support.conda import locking_against, native, package, python_files
from tests.support.packages import put
from tests.support.projects import PYTHON, plan, pyproject

LOCK = files.Lock({}, {}, {files.DEPENDENCIES: "click==8.0\n"})
EXPLICIT = "# platform: linux-64\r\n@EXPLICIT\r\nhttps://channel.example/conda-forge/linux-64/gdal-3.8-0.conda\r\n"
YML = "dependencies: [python, gdal]"
CONDA_LOCK = f"""version: 1
metadata: {{content_hash: {{linux-64: x}}, channels: [], platforms: [linux-64], sources: [environment.yml]}}
package:
- name: python
  version: {PYTHON}.1
  manager: conda
  platform: linux-64
  url: https://channel.example/conda-forge/linux-64/python-{PYTHON}.1-0.conda
  hash: {{sha256: {"ab" * 32}}}
"""


def pipfile_lock(**versions):
    return json.dumps({"default": {name: {"version": f"=={version}"} for name, version in versions.items()}})


def planned(folder, tree, **entry):
    return plan(put(folder, {"pyproject.toml": pyproject(["ray==2.61.0", "click"]), **tree}), **entry)


def judge(folder, tree, **entry):
    unread.require_none(planned(folder, tree, **entry)[1], LOCK)


@pytest.mark.parametrize(
    ("tree", "said"),
    [
        ({"Pipfile": '[packages]\nClick = "<8"\nsix = "*"'}, "Pipfile is not read, .* lack its click<8, six"),
        ({"Pipfile": '[packages]\nsix = "*"', "Pipfile.lock": "{}", "pdm.lock": ""}, "Pipfile is not read"),
        ({"Pipfile.lock": pipfile_lock(click="7.0")}, "Pipfile.lock is not read, .* lack its click==7.0"),
        ({"Pipfile.lock": "<<<<<<< HEAD"}, "Pipfile.lock"),
    ],
)
def test_what_pipenvs_files_ask_for_is_not_lost(tmp_path, tree, said):
    with pytest.raises(BadInput, match=said):
        judge(tmp_path, tree)


@pytest.mark.parametrize(
    "tree",
    [
        {"Pipfile": '[packages]\nclick = ">=8"\nray = "*"\ne1839a8 = {path = "."}\n[dev-packages]\npytest = "*"'},
        {"Pipfile": '[packages]\npywin32 = {version = "*", sys_platform = "== \'win32\'"}'},
        {"Pipfile.lock": pipfile_lock(click="8.0", setuptools="1")},
        {"conda-osx-arm64.lock": EXPLICIT.replace("linux-64", "osx-arm64"), "docs-linux-64.lock": EXPLICIT},
    ],
)
def test_a_file_of_which_the_image_lacks_nothing_is_sound(tmp_path, tree):
    judge(tmp_path, tree)


@pytest.mark.parametrize("name", ["pixi.lock", "conda-linux-64.lock", "spec-file.txt", "envs/prod.lock"])
def test_a_conda_lock_that_is_not_read_needs_a_decision(tmp_path, name):
    with pytest.raises(BadInput, match=name) as error:
        judge(tmp_path, {name: EXPLICIT})
    assert "`environment: none`" in error.value.remedy
    judge(tmp_path, {}, environment="none")


@pytest.mark.parametrize("name", ["conda-linux-64.lock", "conda-linux-64.lock.yml"])
def test_an_environment_is_not_solved_anew_beside_its_lock(tmp_path, name):
    with pytest.raises(BadInput, match="lock of one platform") as error:
        judge(tmp_path, {"environment.yml": YML, name: EXPLICIT})
    assert "`conda-lock lock -f environment.yml -p linux-64 -p linux-aarch64`" in error.value.remedy
    judge(tmp_path, {"conda-lock.yml": CONDA_LOCK})


def test_lock_refuses_and_so_does_render_if_the_file_came_later(tmp_path, monkeypatch):
    channel = native("python", f"{PYTHON}.1", build="0_cpython")
    channel |= package("pip", "24.0", "python", files=python_files("pip", "24.0"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pipfile = {"Pipfile": '[packages]\nweb = "*"\nray = "*"'}
    with locking_against(channel):
        with pytest.raises(BadInput, match=r"lack its web\."):
            api.lock(planned(tmp_path / "app", pipfile)[0])
        project, _ = planned(tmp_path / "app", {}, pip=["web"])
        api.lock(project)
        put(tmp_path / "app", {"Pipfile": '[packages]\nsix = "*"'})
        with pytest.raises(BadInput, match="lack its six"):
            api.render(project)
