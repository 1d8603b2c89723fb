"""Poetry, PDM, setuptools and another uv. The programs come from the real index, and the packages from small ones."""

import os
import sys

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.errors import BadInput
from buildkit.project import readers
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.pdm import PdmReader
from buildkit.project.readers.tools import Tools
from tests.support.packages import Index, put, wheel
from tests.support.projects import PYTHON, entries_of, lock_packages, public_files, pyproject, uv

UPSTREAM = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
TOOLS = Tools(sys.executable, {"UV_DEFAULT_INDEX": UPSTREAM})
POETRY = """
[tool.poetry]
name = "demo"
version = "1.0"
package-mode = false
source = [{{name = "mirror", url = "{public}"}}, {{name = "team", url = "{team}", priority = "explicit"}}]
extras = {{more = ["web"]}}
group.prod.dependencies = {{helper = "*"}}
group.dev.dependencies = {{tool = "*"}}
[tool.poetry.dependencies]
python = "~{python}"
ray = "^2.60"
acme = {{version = "*", source = "team"}}
fast = {{version = "*", markers = "platform_machine == 'x86_64'"}}
web = {{version = "*", optional = true}}
"""
POETRY_1 = """
[tool.poetry]
name = "demo"
version = "1.0"
description = ""
authors = []
source = [{{name = "mirror", url = "{public}", {priority}}}]
[tool.poetry.dependencies]
python = "~{python}"
ray = "^2.60"
server = {{version = "*", extras = ["standard"]}}
"""
PDM = """
[project]
name = "demo"
version = "1.0"
requires-python = "=={python}.*"
dependencies = ["ray>=2.60", "acme", "fast; platform_machine == 'x86_64'"]
optional-dependencies = {{more = ["web"]}}
[dependency-groups]
prod = ["helper"]
dev = ["tool"]
[tool.pdm]
resolution.respect-source-order = true
source = [{{name = "team", url = "{team}"}}, {{name = "pypi", url = "{public}"}}]
"""


@pytest.fixture
def mirror(monkeypatch):
    """Our own default index. The programs are fetched from the real one."""
    fetched = Tools.fetched
    monkeypatch.setattr(Tools, "fetched", lambda self, *arguments: fetched(TOOLS, *arguments))
    offered = {name: data for name, data in public_files().items() if "2.61.0" not in name}
    with Index(offered) as index:
        monkeypatch.setenv("RAY_BUILDKIT_PYTHON_INDEX", index.url)
        yield index


@pytest.mark.extended
@pytest.mark.parametrize(
    ("text", "name", "command"),
    [(POETRY, "poetry.lock", ["--no-cache", "lock"]), (PDM, "pdm.lock", ["lock", "-G:all"])],
    ids=["poetry", "pdm"],
)
def test_the_tools_own_lock_is_installed(tmp_path, mirror, text, name, command):
    mirror.files |= wheel("fast", "1.0") | wheel("helper", "1.0") | wheel("tool", "1.0") | wheel("acme", "99.0")
    with Index(wheel("acme", "1.0")) as team:
        text = text.format(public=mirror.url, team=team.url, python=PYTHON)
        project = PythonProject(put(tmp_path, {"pyproject.toml": text}))
        with pytest.raises(BadInput, match=f"has no lock.*\nRun `{name.partition('.')[0]} lock"):
            lock_packages(tmp_path, ray="2.60.0")
        done = readers.of(project).run_tool(command, TOOLS)
        assert done.code == 0, done.stdout + done.stderr
        mirror.files |= public_files() | wheel("helper", "2.0") | wheel("click", "9.0")

        lock = lock_packages(tmp_path, project_extras="more", project_groups="prod")
        expected = {"acme": "1.0", "click": "8.0", "helper": "1.0", "pip": "25.0", "ray": "2.60.0", "web": "2.0"}
        assert (lock.pins(arch="arm64"), lock.pins(arch="amd64")) == (expected, expected | {"fast": "1.0"})
        assert entries_of(lock)["acme"].origin == {"index": "team"}
        assert {path.name for path in tmp_path.iterdir()} == {"pyproject.toml", "matrix.yaml", name}

        put(tmp_path, {"pyproject.toml": text.replace("2.60", "2.59")})
        with pytest.raises(BadInput, match=f"(?s){name} is out of date.*Run `{name.partition('.')[0]} lock"):
            lock_packages(tmp_path)


@pytest.mark.extended
@pytest.mark.parametrize("priority", ['priority = "primary"', 'priority = "default"', "default = true"])
def test_a_lock_of_poetry_1_is_installed_whole(tmp_path, mirror, priority):
    """Poetry 2 omits `loop` from its export, for the way its bound is spelled, and refuses a `default` source."""
    mirror.files |= wheel("server", "1.0", "loop>=0.14.0,!=0.15.0,!=0.15.1; extra == 'standard'", "web; extra == 'x'")
    mirror.files |= wheel("loop", "0.19.0", "fast; platform_machine == 'x86_64'") | wheel("fast", "1.0")
    put(tmp_path, {"pyproject.toml": POETRY_1.format(public=mirror.url, python=PYTHON, priority=priority)})
    poetry_1 = TOOLS.fetched("poetry", "poetry==1.8.5")
    done = TOOLS.run([*poetry_1, "--no-cache", "lock"], tmp_path, {"POETRY_VIRTUALENVS_CREATE": "false"})
    assert done.code == 0, done.stdout + done.stderr
    mirror.files |= wheel("loop", "0.20.0")

    lock = lock_packages(tmp_path)
    expected = {"click": "8.0", "loop": "0.19.0", "pip": "25.0", "ray": "2.60.0", "server": "1.0"}
    assert lock.pins(arch="arm64") == expected
    assert lock.pins(arch="amd64") == expected | {"fast": "1.0"}


@pytest.mark.extended
def test_the_backend_says_what_a_setup_py_needs(tmp_path, mirror):
    mirror.upstream = UPSTREAM
    code = "from setuptools import setup\nsetup(name='demo', py_modules=[], install_requires='ray web'.split())"
    found = entries_of(lock_packages(put(tmp_path, {"setup.py": code}), ray="2.60.0", version="1"))
    assert (found["web"].version, found["demo"].origin) == ("2.0", {"folder": "."})


@pytest.mark.extended
def test_a_lock_is_checked_by_the_uv_that_the_project_requires(tmp_path, mirror):
    put(tmp_path, {"pyproject.toml": pyproject(["ray"], {"required-version": "==0.9.5"})})
    uv(tmp_path, "lock", "--no-config", env={"UV_DEFAULT_INDEX": mirror.url})
    assert lock_packages(tmp_path).pins()["ray"] == "2.60.0"


@pytest.mark.extended
def test_the_sources_that_pdm_has_stored_are_followed(tmp_path, mirror, monkeypatch):
    monkeypatch.setenv("PDM_CONFIG_FILE", str(tmp_path / "user.toml"))
    monkeypatch.setenv("PDM_CACHE_DIR", str(tmp_path / "cache"))
    folder = put(tmp_path / "app", {"pyproject.toml": pyproject(["ray", "acme"], tool={})})
    tools = Tools(sys.executable, {"UV_DEFAULT_INDEX": mirror.url})
    with Index(wheel("acme", "1.0"), ("me", "open-sesame")) as team:
        put(tmp_path, {"user.toml": '[pypi.team]\nusername = "me"\npassword = "open-sesame"\n'})
        for command in (["config", "--local", "pypi.team.url", team.url], ["lock"]):
            done = PdmReader(PythonProject(folder)).run_tool(command, tools)
            assert done.code == 0, done.stdout + done.stderr
        mirror.files |= wheel("acme", "1.0", code="planted")
        found = entries_of(lock_packages(folder))
    assert (found["acme"].origin, found["click"].origin) == ({"index": "team"}, {})
