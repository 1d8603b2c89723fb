"""A project that can be built and has no [project] table. It usually has a setup.py or a setup.cfg.

What is read here only chooses the defaults. For the lock, the build backend itself says what the dependencies are.
"""

import ast
import configparser
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput
from buildkit.project.readers.locked import Groups, groups_in, requirements_in
from buildkit.project.readers.protocol import Reader
from buildkit.project.wanted import Wanted
from buildkit.util import textfile, versions
from buildkit.util.tomlfile import dig, texts


def _arguments_of_setup(code: str) -> dict[str, Any]:
    """Return the arguments of setup() that are literals, or names of literals. Nothing is run."""
    tree, found = ast.parse(code), dict[str, Any]()
    assignments = (node for node in tree.body if isinstance(node, ast.Assign))
    names = {ast.unparse(node.targets[0]): node.value for node in assignments}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup":
            for keyword in node.keywords:
                found[str(keyword.arg)] = None
                with suppress(ValueError, TypeError):
                    found[str(keyword.arg)] = ast.literal_eval(names.get(ast.unparse(keyword.value), keyword.value))
    return found


def _arguments_of_config(text: str) -> dict[str, Any]:
    config = configparser.ConfigParser(interpolation=None)
    config.read_string(text)
    sections = {name: dict(config[name]) for name in config.sections()}
    found: dict[str, Any] = sections.get("metadata", {}) | sections.get("options", {})
    extras = sections.get("options.extras_require", {})
    found["extras_require"] = {name: lines.splitlines() for name, lines in extras.items()}
    return found


class SetuptoolsReader(Reader):
    """See `Reader`."""

    kind = "a setuptools project"

    def recognises(self) -> bool:
        return self.project.is_package or "name" in self._arguments

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, read in (("setup.cfg", _arguments_of_config), ("setup.py", _arguments_of_setup)):
            if (path := self.project.folder / name).is_file():
                try:
                    found |= read(textfile.read(path))
                except (SyntaxError, ValueError, RecursionError, MemoryError, configparser.Error) as error:
                    raise BadInput(f"{path} cannot be read: {error}.", "Correct it.") from None
        return found

    @property
    def name(self) -> str:
        return str(dig(self._arguments, "name", default=""))

    @property
    def version(self) -> str:
        stated: str = dig(self._arguments, "version", default="")
        return stated if versions.parse(stated) else ""

    @property
    def requires_python(self) -> str:
        return str(dig(self._arguments, "python_requires", default=""))

    @property
    def dependencies(self) -> list[Requirement]:
        listed = texts(self._arguments.get("install_requires"))
        return requirements_in(line.partition(" #")[0] for text in listed for line in text.splitlines())

    @property
    def extras(self) -> Groups:
        return groups_in(dig(self._arguments, "extras_require", default={}))

    @property
    def knows_all_extras(self) -> bool:
        return self._arguments.get("extras_require", {}) is not None

    def require_resolvable(self) -> None:
        if not self.is_package:
            cause = f"{self.project.folder} has a setup.cfg, but nothing that says how to build it."
            raise BadInput(cause, "Add a setup.py with the line: from setuptools import setup; setup()")


class LockBesideProject(Reader):
    """A project whose lock is made from a file of its own, and may lack what pyproject.toml or setup.py needs."""

    def recognises(self) -> bool:
        return False

    @cached_property
    def _plain(self) -> Reader:
        """The project as pip sees it."""
        project = replace(self.project, environment="")
        return _Standard(project) if "project" in project.document else SetuptoolsReader(project)

    @property
    def name(self) -> str:
        return self._plain.name or super().name

    @property
    def version(self) -> str:
        return self._plain.version or super().version

    @property
    def dependencies(self) -> list[Requirement]:
        return self._plain.dependencies

    def _add_project_to(self, wanted: Wanted) -> None:
        """What the project needs beyond the lock is resolved around it, and what both have must agree."""
        for each in self._plain.requirements:
            if not (each.url and canonicalize_name(each.name) in (entry.name for entry in self.entries)):
                wanted.add(str(each), self.project.folder)


class _Standard(Reader):
    def recognises(self) -> bool:
        return True
