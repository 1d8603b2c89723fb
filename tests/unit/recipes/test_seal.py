"""The build step that fits a layer to what lies below it."""

import importlib.util

import pytest

from buildkit.recipes.tools import FOLDER
from tests.support.packages import put


@pytest.fixture
def step(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    spec = importlib.util.spec_from_file_location("seal_under_test", FOLDER / "seal.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.OUT = tmp_path / "out"
    return module


@pytest.fixture
def lower(tmp_path):
    root = put(tmp_path / "lower", {"usr/lib/libc": "", "run/pid": "", "var/mail/root": "", "etc/hosts": ""})
    for link, target in {
        "lib": "usr/lib",
        "var/run": "/run",
        "usr/lib/state": "../../var/run",
        "loop": "loop/",
    }.items():
        (root / link).symlink_to(target)
    (root / "var/mail").chmod(0o750)
    return root


def fitted(step, lower, *paths):
    put(step.OUT, dict.fromkeys(paths, ""))
    step.follow_links(lower)
    step.keep_folders(lower)
    return {str(path.relative_to(step.OUT)) for path in step.OUT.rglob("*") if path.is_file()}


def test_files_follow_chains_of_links_and_folders_keep_their_mode(step, lower):
    found = fitted(step, lower, "lib/a", "usr/lib/b", "lib/state/own/c", "var/mail/d")
    assert found == {"usr/lib/a", "usr/lib/b", "run/own/c", "var/mail/d"}
    assert not (step.OUT / "lib").exists()
    assert (step.OUT / "var/mail").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("paths", "said"),
    [
        (["etc"], "Write /etc/ to copy into it"),
        (["etc/hosts/a"], "/etc/hosts is a file in the base"),
        (["lib/a", "usr/lib/a"], "Two paths of the matrix lead to /usr/lib/a"),
        (["loop/a"], "a loop of links"),
    ],
)
def test_what_cannot_be_placed_stops_the_build(step, lower, paths, said):
    with pytest.raises(SystemExit, match=said):
        fitted(step, lower, *paths)
