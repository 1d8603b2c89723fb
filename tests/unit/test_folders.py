"""A test's folder says what it needs, and what tests share is in tests/support."""

import re

from tests.support.tools import ROOT

FOLDERS = ("unit", "registry", "system")
FILES = [path for path in sorted((ROOT / "tests").rglob("*.py")) if not path.is_relative_to(ROOT / "tests/data")]


def matching(pattern, folder=""):
    found = (path for path in FILES if path.is_relative_to(ROOT / "tests" / folder) and path.name != "conftest.py")
    return [path.relative_to(ROOT).as_posix() for path in found if re.search(pattern, path.read_text(), re.MULTILINE)]


def test_every_test_is_in_one_of_the_three_folders():
    assert {path.split("/")[1] for path in matching(r"^def test_")} == set(FOLDERS)


def test_no_test_names_a_marker_that_a_folder_gives():
    assert matching(r"mark\.(services|engine)\b") + matching(r"mark\.extended\b", "system") == []


def test_no_file_imports_from_a_test_file():
    assert matching(rf"^\s*(from|import) (tests\.({'|'.join(FOLDERS)})\b|\.)") == []
