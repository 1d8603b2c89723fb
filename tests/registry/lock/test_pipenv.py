"""A Pipenv project, with the real Pipenv. The program comes from the real index, and the packages from small ones."""

import json
import os
import sys

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.errors import BadInput
from buildkit.project import readers
from buildkit.project.readers.tools import Tools
from buildkit.util.arch import marker_environment
from tests.support.packages import Index, put, wheel
from tests.support.projects import PYTHON, entries_of, lock_packages, plan, public_files

UPSTREAM = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
TOOLS = Tools(sys.executable, {"UV_DEFAULT_INDEX": UPSTREAM})
PIPFILE = """
source = [
  {{name = "mirror", url = "{public}", verify_ssl = false}},
  {{name = "team", url = "{team}", verify_ssl = false}},
]
[packages]
ray = {{version = "==2.60.0", extras = ["serve"]}}
web = "*"
acme = {{version = "*", index = "team"}}
fast = {{version = "*", platform_machine = "== '{machine}'"}}
[dev-packages]
tool = "*"
[prod]
helper = "*"
[requires]
python_version = "{python}"
"""


@pytest.mark.extended
def test_a_pipfile_lock_is_installed_as_it_is_until_it_is_out_of_date(tmp_path, monkeypatch):
    fetched, machine = Tools.fetched, os.uname().machine
    monkeypatch.setattr(Tools, "fetched", lambda self, *arguments: fetched(TOOLS, *arguments))
    offered = (
        public_files() | wheel("fast", "1.0") | wheel("tool", "1.0") | wheel("helper", "1.0") | wheel("acme", "9.0")
    )
    with Index(offered) as public, Index(wheel("acme", "1.0")) as team:
        monkeypatch.setenv("RAY_BUILDKIT_PYTHON_INDEX", public.url)
        text = PIPFILE.format(public=public.url, team=team.url, python=PYTHON, machine=machine)
        folder = put(tmp_path / "app", {"Pipfile": text})
        with pytest.raises(BadInput, match="has no lock") as error:
            lock_packages(folder, version="1")
        assert "`pipenv lock`" in error.value.remedy
        variables = {"WORKON_HOME": str(tmp_path), "PIPENV_CACHE_DIR": str(tmp_path), "PIPENV_IGNORE_VIRTUALENVS": "1"}
        done = TOOLS.run(
            [*fetched(TOOLS, "pipenv", "pipenv>=2024"), "lock", f"--python={sys.executable}"], folder, variables
        )
        assert done.code == 0, done.stderr
        public.files |= wheel("web", "3.0")
        before = {*folder.iterdir()}

        lock = lock_packages(folder, version="1", project_groups=["prod"])
        own, other = ("amd64", "arm64") if machine == "x86_64" else ("arm64", "amd64")
        got = {name: entry.version for name, entry in entries_of(lock, own).items() if name != "pip"}
        assert got == {"ray": "2.60.0", "click": "8.0", "web": "2.0", "acme": "1.0", "fast": "1.0", "helper": "1.0"}
        assert "fast" not in entries_of(lock, other) and entries_of(lock)["acme"].origin == {"index": "team"}
        reader = readers.of(plan(folder, version="1", project_groups=["prod"])[1].project)
        assert reader.expected(marker_environment(own, PYTHON)) == {name: {each} for name, each in got.items()}
        assert {*folder.iterdir()} == before

        document = json.loads((folder / "Pipfile.lock").read_text())
        document["default"]["web"]["hashes"] = [f"sha256:{'0' * 64}"]
        with pytest.raises(BadInput, match="other files of web"):
            lock_packages(put(folder, {"Pipfile.lock": json.dumps(document)}), version="1")
        with pytest.raises(BadInput, match="out of date") as error:
            lock_packages(put(folder, {"Pipfile": text.replace("[packages]", '[packages]\nclick = "*"')}), version="1")
        assert "`pipenv lock`" in error.value.remedy
