"""Packages of one layer that write the same path."""

import pytest

from buildkit.util import collisions
from tests.support.packages import put

SITE = "lib/python3.12/site-packages"
NAMESPACE = '"""A namespace."""\nfrom pkgutil import extend_path\n__path__ = extend_path(__path__, __name__)\n'


def merged(folder, path, direct=(), **contents):
    prefixes = {name: put(folder / name, {f"{SITE}/{path}": text}) for name, text in contents.items()}
    (folder / "root").mkdir()
    collisions.merge(prefixes, folder / "root", direct)
    return (folder / "root" / SITE / path).read_text()


@pytest.mark.parametrize("winner", ["a", "b"])
def test_a_direct_dependency_wins(tmp_path, winner):
    assert merged(tmp_path, "cv/core.py", [winner], a="a", b="b") == winner


@pytest.mark.parametrize("direct", [(), ("a", "b")])
@pytest.mark.parametrize("path", ["cv/__init__.py", "cv/weights.bin", "six.py", "hook.pth"])
def test_two_of_one_rank_are_an_error(tmp_path, path, direct):
    with pytest.raises(SystemExit, match=f"a and b write different files at {path}"):
        merged(tmp_path, path, direct, b="B = 1", a="A = 1")


@pytest.mark.parametrize("path", ["tests/__init__.py", "README.md", "LICENSE", "cv/LICENSE.txt", "build_backend.py"])
def test_of_stray_files_the_last_name_wins(tmp_path, path):
    assert merged(tmp_path, path, b="B = 1", a="A = 1") == "B = 1"


@pytest.mark.parametrize("other", ["", "# A licence.\n", NAMESPACE, "from . import core"])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_code_wins_over_a_stub_and_is_at_peace_with_its_copy(tmp_path, other, names):
    contents = dict(zip(names, ["from . import core", other], strict=True))
    assert merged(tmp_path, "acme/__init__.py", **contents) == "from . import core"
