"""`outdated`, `lock --upgrade-package` and `patch --project` with a project's own lock, and the real uv."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from buildkit.errors import BadInput
from buildkit.lock import project_locks
from buildkit.project import readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.tools import Tools
from buildkit.state.project import Project
from tests.support import packages
from tests.support.packages import put, wheel
from tests.support.tools import run
from tests.support.uv_projects import PYTHON, on_disk, pyproject

APP = "app-shop"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A uv workspace that was locked before its index got newer versions. The app is a member of it."""
    monkeypatch.chdir(tmp_path)
    offered = wheel("ray", "2.60.0") | wheel("small", "1.0") | wheel("linter", "1.0") | wheel("plugin", "1.0", "ray")
    with packages.Index(offered) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        sources = '[tool.uv.sources]\nlib = {workspace = true}\n[dependency-groups]\ndev = ["linter"]\n'
        tree = {
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["my shop", "lib"]\n',
            "lib/pyproject.toml": pyproject("lib", "small"),
            "my shop/pyproject.toml": pyproject("shop", "ray", "lib", "plugin", more=sources),
            "matrix.yaml": f"apps: {{shop: {{project: my shop, python: '{PYTHON}'}}}}\n",
        }
        put(tmp_path, tree)
        run(find_uv_bin(), "lock", "--python", sys.executable)
        offered |= wheel("small", "2.0") | wheel("linter", "2.0") | wheel("ray", "2.61.0")
        offered |= wheel("plugin", "2.0", "ray>=2.61")
        yield Project(tmp_path / "matrix.yaml")


def test_a_preview_changes_no_file_and_names_only_what_the_image_has_and_ray_allows(workspace, tmp_path):
    before = on_disk(tmp_path)
    update = project_locks.preview(workspace, workspace.plan.images)[APP]
    assert (update.lock_file, update.moved) == ("uv.lock", {"small": ("1.0", "2.0")})
    assert on_disk(tmp_path) == before

    command = update.commands["small"].replace("uv lock", f"{find_uv_bin()} lock --python {sys.executable}")
    subprocess.run(command, shell=True, check=True)
    assert project_locks.preview(workspace, workspace.plan.images)[APP].moved == {}


def test_the_projects_lock_is_restored_if_the_patch_then_fails(workspace):
    before = Path("uv.lock").read_bytes()

    def patch():
        with project_locks.upgraded(workspace, workspace.plan.images):
            assert b"small-2.0" in Path("uv.lock").read_bytes()
            raise BadInput("an image cannot be resolved.")

    with pytest.raises(BadInput):
        patch()
    assert Path("uv.lock").read_bytes() == before


@pytest.mark.long
@pytest.mark.parametrize(
    ("tool", "table"),
    [("poetry", '[[tool.poetry.source]]\nname = "own"'), ("pdm", '[[tool.pdm.source]]\nname = "pypi"')],
)
def test_poetry_and_pdm_move_an_indirect_dependency_too(tool, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(f"{tool.upper()}_CACHE_DIR", str(tmp_path / ".ray-buildkit"))  # it may know the real Ray
    offered = wheel("ray", "2.60.0") | wheel("small", "1.0") | wheel("plugin", "1.0", "small")
    with packages.Index(offered) as index:
        tree = {
            "pyproject.toml": pyproject("shop", "ray", "plugin", more=f'{table}\nurl = "{index.url}"\n'),
            "matrix.yaml": f"apps: {{shop: {{project: ., python: '{PYTHON}'}}}}\n",
        }
        done = readers.of(PythonProject(put(tmp_path, tree))).run_tool(["lock"], Tools(sys.executable))
        assert (tmp_path / f"{tool}.lock").exists(), done.stderr
        offered |= wheel("small", "2.0") | wheel("ray", "2.61.0")
        project, before = Project(tmp_path / "matrix.yaml"), on_disk(tmp_path)
        shown = project_locks.preview(project, project.plan.images)
        assert (shown[APP].moved, on_disk(tmp_path)) == ({"small": ("1.0", "2.0")}, before)
        with project_locks.upgraded(project, project.plan.images) as moved:
            assert moved == shown
