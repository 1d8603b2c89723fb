"""A lock follows what the real setuptools reports, wherever the project keeps its dependencies."""

import os

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.errors import BadInput
from buildkit.lock.python import backend
from buildkit.lock.status import inputs_of
from buildkit.state.project import Project
from tests.support.packages import Index, put
from tests.support.projects import lock_packages, plan, public_files, pyproject, uv

UPSTREAM = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
SETUP = "from setuptools import setup\nsetup(name='{}', version='1', packages=[], install_requires=[*open('{}')])"
EXTRAS = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "demo"
version = "1"
dependencies = ["ray==2.61.0"]
dynamic = ["optional-dependencies"]
[tool.setuptools]
packages = []
dynamic.optional-dependencies.more.file = "deps/base.txt"
"""
LIB = {"lib/setup.py": SETUP.format("lib", "../deps/base.txt")}
WITH_LIB = pyproject(["ray==2.61.0", "lib"], {"sources": {"lib": {"path": "lib"}}})


@pytest.fixture(autouse=True)
def index(monkeypatch, tmp_path_factory):
    with Index(public_files(), upstream=UPSTREAM) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        cache = tmp_path_factory.mktemp("cache")
        monkeypatch.setattr(backend, "cache_folder", lambda: cache)
        yield


def inputs(folder, **entry):
    return inputs_of(*plan(folder, **entry))


@pytest.mark.parametrize(
    ("tree", "entry"),
    [
        ({"setup.py": SETUP.format("demo", "deps/base.txt")}, {"ray": "2.61.0"}),
        ({"pyproject.toml": EXTRAS}, {"project_extras": ["more"]}),
        ({"pyproject.toml": WITH_LIB, **LIB}, {}),
        ({"pyproject.toml": pyproject(["ray==2.61.0"]), **LIB}, {"pip": ["./lib"]}),
    ],
    ids=["setup.py", "extras", "source", "pip"],
)
def test_an_edit_of_a_file_that_the_backend_reads_moves_the_lock(tmp_path, tree, entry):
    old = lock_packages(put(tmp_path, tree | {"deps/base.txt": "web==1.0"}), **entry)
    assert inputs(put(tmp_path, {"main.py": ""}), **entry) == old.inputs
    new = lock_packages(put(tmp_path, {"deps/base.txt": "web==2.0"}), old, **entry)
    assert (old.pins()["web"], new.pins()["web"], old.inputs == new.inputs) == ("1.0", "2.0", False)
    assert not [*tmp_path.rglob("*.egg-info"), *tmp_path.rglob("build")]


def test_such_an_edit_outdates_a_uv_lock(tmp_path):
    uv(put(tmp_path, {"pyproject.toml": WITH_LIB, **LIB, "deps/base.txt": "web==1.0"}), "lock")
    assert lock_packages(tmp_path).pins()["web"] == "1.0"
    with pytest.raises(BadInput, match=r"uv\.lock is out of date"):
        lock_packages(put(tmp_path, {"deps/base.txt": "web==2.0"}))


def test_a_backend_is_asked_only_for_what_is_dynamic_and_has_changed(tmp_path, monkeypatch):
    dynamic = put(tmp_path / "dynamic", {"setup.py": SETUP.format("demo", "base.txt")})
    with pytest.raises(BadInput, match=r"(?s)does not tell its dependencies.*base\.txt"):
        inputs(dynamic, ray="2.61.0")
    first = inputs(put(dynamic, {"base.txt": "web"}), ray="2.61.0")
    monkeypatch.delattr(backend, "_ask")
    project = Project(dynamic / "matrix.yaml")
    assert inputs_of(project, project.plan.images[0]) == first
    assert "dependencies" not in inputs(put(tmp_path / "static", {"pyproject.toml": pyproject(["ray==2.61.0"])}))
