"""A lock that the real pixi has made is installed as it is, and `outdated` and `patch --project` ask pixi."""

from buildkit import api
from buildkit.lock import files
from tests.support.conda import locking_against, native
from tests.support.packages import put
from tests.support.projects import PYTHON, plan
from tests.support.tools import program, run

MANIFEST = """
[workspace]
channels = ["{channel}"]
platforms = ["linux-64", "linux-aarch64"]
[dependencies]
python = "{python}.*"
libmap = "*"
ray-core = "*"
"""
PACKAGES = native("python", f"{PYTHON}.1", build="0_cpython") | native("libmap", "1.0") | native("ray-core", "2.60.0")


def test_only_pixi_moves_the_packages_of_its_lock(tmp_path, monkeypatch):
    for name in ("PIXI_HOME", "PIXI_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    with locking_against(PACKAGES) as channel:
        folder = put(tmp_path / "app", {"pixi.toml": MANIFEST.format(channel=channel.url, python=PYTHON)})
        run(program("pixi"), "lock", cwd=folder)
        channel.packages |= native("libmap", "1.1") | native("ray-core", "2.61.0")
        project, image = plan(folder, version="1")
        api.lock(project)
        before = (folder / "pixi.lock").read_bytes()

        update = api.outdated(project)
        held = update.project["app-demo"]
        assert (update.moved, held.moved) == ({}, {"conda:libmap": ("1.0 0", "1.1 0")})
        assert "pixi update --no-install libmap" in held.commands["conda:libmap"]
        assert (folder / "pixi.lock").read_bytes() == before

        assert api.patch(project, project_locks=True).moved["app-demo"] == {"conda:libmap": ("1.0 0", "1.1 0")}
        assert files.read(project.folder(image))[0].resolved["ray"] == "2.60.0"
