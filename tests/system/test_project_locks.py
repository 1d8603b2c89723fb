"""`outdated` and `patch --project` with the real Ray in a project's own lock."""

import sys

from uv import find_uv_bin

from buildkit.lock import files
from buildkit.lock.system import SystemPackages
from tests.support.packages import put
from tests.support.tools import cli, cli_json, run
from tests.support.uv_projects import PYTHON, on_disk, pyproject

APP = "app-shop"


def test_urllib3_that_a_uv_lock_holds_back_is_shown_and_patched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SystemPackages, "lists_of", lambda *_: {})  # they need an engine, and other tests have them
    matrix = f"architectures: amd64\napps: {{shop: {{project: ., python: '{PYTHON}'}}}}\n"
    put(tmp_path, {"pyproject.toml": pyproject("shop", "ray[default]==2.61.0"), "matrix.yaml": matrix})
    run(find_uv_bin(), "lock", "--python", sys.executable, "--upgrade-package", "urllib3==2.2.0")
    cli("lock")
    assert "held back by the project's own uv.lock" in cli("patch").stdout
    revision = files.revision(tmp_path / "dockerfiles" / APP)

    before, said = on_disk(tmp_path), cli("outdated", "--exit-code", status=1).stdout
    assert "urllib3: 2.2.0 -> " in said
    assert "uv lock --upgrade-package urllib3" in said
    assert "Nothing is out of date" not in said
    assert "takes urllib3 from its project's uv.lock" in cli("lock", "--upgrade-package", "urllib3", status=2).stderr
    assert on_disk(tmp_path) == before

    patched = cli_json("patch", "--project")
    assert (patched["project_files"], patched["revisions"]) == (["uv.lock"], {APP: revision + 1})
    assert patched["patched"][APP]["urllib3"]["to"] == patched["project"][APP]["packages"]["urllib3"]["to"]
    assert "Nothing is out of date" in cli("outdated", "--exit-code").stdout
    cli("lock", "--check")
