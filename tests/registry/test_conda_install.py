"""The build's step installs the files that micromamba does, though layer by layer and into another folder."""

import os
import re
import sys
from pathlib import Path

import pytest

from buildkit.lock import conda_contents, conda_list
from buildkit.lock.conda import Conda, package_of
from buildkit.lock.conda_list import CondaPackage
from buildkit.recipes import tools
from buildkit.util.arch import CONDA_SUBDIR
from tests.support.conda import PLACEHOLDER, MockChannel, native, package, python_files
from tests.support.tools import program, run

SITE = "lib/python3.12/site-packages"
PACKAGES = {
    **native("python", "3.12.1", files={"bin/python3.12": "SUBDIR"}, build="0_cpython"),
    **native("libmap", "1.0", files={"lib/libmap.so": f"SUBDIR\0{PLACEHOLDER}/share/map\0", "share/both": "libmap"}),
    **native("atlas", "1.0", "libmap", files={"bin/atlas-config": f"echo {PLACEHOLDER}/lib\n", "share/both": "atlas"}),
    **package(
        "router",
        "2.0",
        "python",
        files=python_files("router", "2.0") | {"python-scripts/route-all": "#!/bin/sh\n"},
        entry_points=["route = router:main"],
    ),
}
_OF_THE_INSTALLER = re.compile(r"conda-meta/|__clobbers__/|CACHEDIR\.TAG|.*\.pyc|\.\w+")


def install(tmp_path, channel, name, packages, arch, *options):
    (listing := tmp_path / f"{name}.txt").write_text(conda_list.listing(packages))
    script = [sys.executable, tools.FOLDER / "install_conda.py", listing, arch, tmp_path / name]
    run(*script, "--cache", tmp_path / "cache", *options, env={"CONDA_CHANNEL": channel})
    return tmp_path / name


def tree(*layers):
    """Each path with its content, or where it leads, and whether it can be run."""
    found = {}
    for layer in layers:
        for path in layer.rglob("*"):
            name = path.relative_to(layer).as_posix()
            if _OF_THE_INSTALLER.match(name):
                continue
            if path.is_symlink():
                found[name] = path.readlink()
            elif path.is_file():
                found[name] = (path.read_bytes(), os.access(path, os.X_OK))
    return found


def compare(tmp_path, channel, packages, arch, subdir):
    """Return our files, which are micromamba's. An entry point's text is each installer's own, but for its Python."""
    theirs, urls = tmp_path / "theirs", tmp_path / "explicit.txt"
    urls.write_text("@EXPLICIT\n" + "".join(f"{Conda(channel).url}{each.path}\n" for each in packages))
    micromamba = [program("micromamba"), "create", "--yes", "--quiet", "--no-rc", "--no-pyc", f"--platform={subdir}"]
    run(*micromamba, "-r", tmp_path / "mamba", "-p", theirs, "-f", urls, env={"HOME": str(tmp_path)})
    python = [each for each in packages if each.name == "python"]
    below = install(tmp_path, channel, "python", python, arch, "--runs-at", theirs)
    rest = [each for each in packages if each not in python]
    above = install(tmp_path, channel, "above", rest, arch, "--runs-at", theirs, "--python", below)
    assert not tree(below).keys() & tree(above).keys()
    ours, expected = tree(below, above), tree(theirs)
    assert ours.keys() == expected.keys()
    for name in (name for name in ours if ours[name] != expected[name]):
        assert name.startswith("bin/") and b"sys.exit(" in ours[name][0], name
        assert (ours[name][0].split()[0], ours[name][1]) == (expected[name][0].split()[0], True)
    return {name: each if isinstance(each, Path) else each[0] for name, each in ours.items()}


@pytest.mark.parametrize(("arch", "subdir"), CONDA_SUBDIR.items())
def test_each_architecture_gets_what_micromamba_installs(tmp_path, arch, subdir):
    packages = [
        CondaPackage(arch, path, record["sha256"], over=["libmap"] if record["name"] == "atlas" else [])
        for path, (record, _) in PACKAGES.items()
        if record["subdir"] in (subdir, "noarch")
    ]
    with MockChannel(PACKAGES) as channel:
        ours = compare(tmp_path, channel.url, packages, arch, subdir)
    prefix = str(tmp_path / "theirs").encode()
    assert ours["lib/libmap.so"].rstrip(b"\0") == subdir.encode() + b"\0" + prefix + b"/share/map"
    assert ours["bin/route"].startswith(b"#!" + prefix + b"/bin/python3.12\n")
    assert (ours["share/both"], f"{SITE}/router.py" in ours, "bin/route-all" in ours) == (b"atlas", True, True)


def test_an_archive_that_cannot_be_read_in_parts_is_read_whole(tmp_path, monkeypatch):
    """The sizes of this one's members are in a form that rattler's reader of ranges refuses."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sha256 = "91cafdb64268e43e0e10d30bd1bef5af392e69f00edd34dfaf909f69ab2da6bd"
    tomli = CondaPackage("amd64", "noarch/tomli-2.4.1-pyhcf101f3_0.conda", sha256)
    url = Conda(os.environ.get("RAY_BUILDKIT_CONDA_CHANNEL")).url
    assert conda_contents.read(url, [tomli])[tomli.path].python_packages("0")["tomli"].version == "2.4.1"


@pytest.mark.long
def test_gdal_is_installed_as_micromamba_does_it(tmp_path):
    channel = os.environ.get("RAY_BUILDKIT_CONDA_CHANNEL", "conda-forge")
    records = Conda(channel).solve(["python 3.12.*", "gdal", "pip", "sqlite >=3.40"], "amd64", "2.36")
    ours = compare(tmp_path, channel, [package_of("amd64", each) for each in records], "amd64", "linux-64")
    assert "share/proj/proj.db" in ours and len(ours) > 5000
