"""What a project's settings mean for the builder: a mirror's login, flat indexes, build settings and the version."""

import os
import sys

import pytest
import tomli_w
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.lock.python.interpreter import interpreter
from buildkit.state.project import Project
from tests.support import images
from tests.support.git import commit
from tests.support.packages import Index, put, wheel
from tests.support.projects import sdist_that_runs
from tests.support.tools import cli, run

pytestmark = pytest.mark.long
LOGIN = ("me@corp.example", "hun#ter/2-of-the-mirror")


def test_every_build_step_follows_the_project(tmp_path, prefix, native, monkeypatch):
    upstream = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    private = wheel("acme-helper", "1.0") | wheel("acme-tool", "1.0")
    private |= sdist_that_runs("acme-kernel", "1.0", "import acme_tool; assert os.environ['SKIP_CUDA'] == 'TRUE'")
    private |= sdist_that_runs("acme-open", "1.0", "import acme_helper")
    with Index(private, LOGIN, upstream) as mirror, Index(wheel("acme-paged", "1.0")) as page:
        needs = ["ray[default]==2.61.0", "acme-helper", "acme-kernel", "acme-open", "acme-paged"]
        settings = {
            "environments": ["sys_platform == 'linux'"],
            "index": [
                {"name": "page", "url": f"{page.url}/links/", "format": "flat", "explicit": True},
                {"name": "corp", "url": mirror.url, "default": True},
            ],
            "sources": {"acme-paged": {"index": "page"}},
            "extra-build-dependencies": {"acme-kernel": ["acme-tool"]},
            "extra-build-variables": {"acme-kernel": {"SKIP_CUDA": "TRUE"}},
            "no-build-isolation-package": ["acme-open"],
        }
        document = {
            "project": {"name": "demo", "dynamic": ["version"], "requires-python": "==3.12.*", "dependencies": needs},
            "build-system": {"requires": ["hatchling", "uv-dynamic-versioning"], "build-backend": "hatchling.build"},
            "tool": {"uv": settings, "hatch": {"version": {"source": "uv-dynamic-versioning"}}},
        }
        matrix = f"registry: {prefix}\narchitectures: [{native}]\napps: {{demo: {{version: 1.2.3}}}}\n"
        put(tmp_path, {"pyproject.toml": tomli_w.dumps(document), "demo/__init__.py": "", "matrix.yaml": matrix})
        commit(tmp_path)  # uv-dynamic-versioning asks git for the version
        monkeypatch.chdir(tmp_path)
        for name in ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("UV_INDEX_CORP_USERNAME", LOGIN[0])
        monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", LOGIN[1])
        run(sys.executable, "-m", "uv", "lock", "--python", interpreter("3.12"))
        commit(tmp_path)
        cli("release", "--level", "quick")
    project = Project(tmp_path / "matrix.yaml")
    installed = images.scanned(project.store, project.receipts.all()[0].image).packages
    assert (installed["demo"], "acme-tool" in installed) == ("1.2.3", False)
    assert {"acme-helper", "acme-kernel", "acme-open", "acme-paged"} <= installed.keys()
    written = (path for folder in (project.logs, project.dockerfiles) for path in folder.rglob("*") if path.is_file())
    assert not [path for path in written if b"2-of-the-mirror" in path.read_bytes()]
