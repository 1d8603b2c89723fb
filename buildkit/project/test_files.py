"""The tests of a project, which a check is given even where `ignore` or a .dockerignore keeps them out of the image.

Nothing else is given, because a module or a data file that the image lacks must be missed in the tests too.
"""

import configparser
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from buildkit.project import candidates, git
from buildkit.project.candidates import Candidate
from buildkit.project.pyproject import PythonProject
from buildkit.project.selection import LITTER
from buildkit.util import textfile
from buildkit.util.tomlfile import dig, texts

_FOLDERS = ("test", "tests")
_FILES = ("conftest.py", "test_*.py", "*_test.py", "tests.py")
_INI_FILES = ("pytest.ini", ".pytest.ini", "tox.ini", "setup.cfg")
_SETTINGS = (*_INI_FILES, "pyproject.toml", "pytest.toml", ".pytest.toml", ".coveragerc")


def _listed(folder: Path) -> list[str]:
    root = Candidate("", str(folder), folder.stat())
    listed = candidates.listed_by_git(root, git.nearest_checkout(folder) or folder)
    return sorted(each.name for each in listed if each.status and LITTER.isdisjoint(each.name.split("/")))


def _testpaths(folder: Path) -> Iterator[str]:
    settings = dig(PythonProject(folder).document, "tool", "pytest", default={})
    for table in (settings, dig(settings, "ini_options", default={})):
        yield from texts(table.get("testpaths"))
    for path in (folder / name for name in _INI_FILES if (folder / name).is_file()):
        parser = configparser.ConfigParser(interpolation=None)
        with suppress(configparser.Error):  # pytest reports that
            parser.read_string(textfile.read(path))
            for section in ("pytest", "tool:pytest"):
                yield from parser.get(section, "testpaths", fallback="").split()


def find(folder: Path, command: str) -> tuple[list[str], list[str]]:
    """Return the paths that are tests by their names, and the further ones that `testpaths` or the command names."""
    words = {os.path.normpath(word) for word in (*re.findall(r"[\w./-]+", command), *_testpaths(folder))}
    by_name, named = set(), set()
    for name in _listed(folder):
        parts = name.split("/")
        prefixes = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
        if held_by := next((each for each in prefixes[:-1] if posixpath.basename(each) in _FOLDERS), None):
            by_name.add(held_by)
        elif name in _SETTINGS or any(fnmatchcase(parts[-1], pattern) for pattern in _FILES):
            by_name.add(name)
        named.update(words.intersection(prefixes))
    return sorted(by_name), sorted(named - by_name)
