"""What a test suite is given beside the image, and when its verdict counts."""

import sys

import pytest

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.app import suites
from buildkit.checks.smoke.ray import shell_checks
from buildkit.checks.smoke.suite import checks_of
from buildkit.lock import files
from buildkit.matrix.model import OwnCheck
from tests.support import applications, images
from tests.support.packages import put

ENTRY = "ignore: ['*']\nchecks: [{name: suite, command: pytest src qa, pip: [pytest]}, {name: plain, command: ls}]"
TREE = dict.fromkeys(
    ["src/shop.py", "src/unpublished.py", "src/test_shop.py", "tests/data/a", "qa/b.py", "spec/c.py", "big.csv"], ""
)
TREE |= {"pytest.ini": "[pytest]\ntestpaths = spec\n", ".gitignore": "*.log\n", "tests/a.log": "", "conftest.py": ""}


def test_a_suite_gets_the_tests_that_the_image_lacks_and_no_other_file(tmp_path, store):
    image = applications.planned(tmp_path / "shop", ENTRY, TREE)
    held = dict.fromkeys(["src/shop.py", "conftest.py", "pyproject.toml"], "")
    source = applications.source(store, images.make(store, "amd64", images.ray_layer("amd64")), image, held)
    given = suites._tests_that_image_lacks(ScannedImage(source), image.contents.checks[0], tmp_path / "scratch")
    assert {place.removeprefix("/home/ray/app/") for path, place in given if path.is_file()} == {
        *("pytest.ini", "qa/b.py", "spec/c.py", "src/test_shop.py", "tests/data/a")
    }


def test_an_edited_test_or_tool_makes_it_another_check(tmp_path):
    image = applications.planned(tmp_path, ENTRY, TREE)

    def versions(edits=None, tool="1"):
        put(tmp_path, edits or {})
        lists = {"requirements-tools-check-suite.txt": f"pytest=={tool}\n"}
        files.write(tmp_path / "dockerfiles" / image.id, files.Lock({}, {}, lists))
        return tuple(check.version for check in checks_of(image).checks if check.name in ("own-plain", "own-suite"))

    first = versions()
    assert versions({"big.csv": "1", "tests/a.log": "1", "tests/__pycache__/a.pyc": ""}) == first
    later = [versions(tool="2"), versions({"tests/data/a": "1"}), versions({"qa/new.py": ""})]
    assert [len(set(each)) for each in zip(first, *later, strict=True)] == [1, 4]


SKIPPED = "import unittest\nclass T(unittest.TestCase):\n    @unittest.skip('')\n    def test_a(self): pass\n"


@pytest.mark.parametrize(
    ("command", "test", "status"),
    [
        ("pytest || true", "", "failed"),
        ("pytest -q --color=yes", SKIPPED, "failed"),
        ("unittest || true", "", "failed"),
        ("unittest", SKIPPED, "failed"),
        ("pytest -q", f"{SKIPPED}    def test_b(self): pass\n", "passed"),
        ("unittest", f"{SKIPPED}    def test_b(self): pass\n", "passed"),
    ],
)
def test_a_suite_that_runs_no_test_is_no_pass(shell, command, test, status):
    check = OwnCheck(name="suite", command=f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m {command}")
    result = shell_checks.own(check).run(shell(files={"test_a.py": test}), "t", "native")
    assert (result.status, "ran no test" in result.detail) == (status, status == "failed"), result
