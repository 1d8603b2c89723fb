"""Find out whether a script's imports would succeed, without running the script or any other code of the project.

The project's files are only parsed. What they import from other packages is really imported.
"""

import ast
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from .first_import import specs_along as specs_along
from .imports import installed, is_skipped, load_all, load_in_fork, modules_of, warm_start

CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def catches(exceptions: Any) -> bool:
    """Say whether this expression of an `except` or a `suppress` covers a failed import."""
    names = (node.id for node in ast.walk(exceptions) if isinstance(node, ast.Name))
    return not CATCH_IMPORT_ERRORS.isdisjoint(names)


def may_leave(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(statement))


def unguarded(body: list[ast.stmt], functions: dict[str, list[ast.stmt]], *, is_main: bool) -> Iterator[Any]:
    """Yield the imports that are always reached, also in a plain function of the file that is always called."""
    for node in body:
        inner: list[ast.stmt] = []
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield node
        elif isinstance(node, ast.FunctionDef):
            if not node.decorator_list:
                functions[node.name] = node.body
            continue
        elif isinstance(node, ast.ClassDef):
            yield from unguarded(node.body, {}, is_main=is_main)
            continue
        elif isinstance(node, ast.If):
            inner = node.body if is_main and ast.unparse(node.test) == "__name__ == '__main__'" else []
        elif isinstance(node, ast.With):
            inner = [] if any(map(catches, node.items)) else node.body
        elif isinstance(node, ast.Try):
            is_guard = any(handler.type is None or catches(handler.type) for handler in node.handlers)
            inner = [*([] if is_guard else node.body), *node.finalbody]
        elif isinstance(node, (ast.Expr, ast.Assign, ast.Raise, ast.Return)):
            parts = list(ast.walk(node))
            if not any(isinstance(part, (ast.IfExp, ast.BoolOp, ast.Lambda)) for part in parts):
                called = (ast.unparse(part.func) for part in parts if isinstance(part, ast.Call))
                for name in called:
                    yield from unguarded(functions.pop(name, []), functions, is_main=is_main)
        yield from unguarded(inner, functions, is_main=is_main)
        if may_leave(node):
            return


class Walk:
    """The imports of one script, and of the project's modules that it reaches."""

    def __init__(self, folders: list[str], own: set[str], skip: list[str]) -> None:
        self.folders, self.own, self.skip = folders, own, skip
        self.statements: dict[str, str] = {}
        """Each import of another package, with the first place that has it."""
        self.problems: dict[str, str] = {}
        self.seen: set[str] = set()
        self.changes_path = False

    def is_own(self, name: str, spec: ModuleSpec) -> bool:
        path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), "/"))
        if any(map(path.is_relative_to, (sys.prefix, sys.base_prefix))):
            return any(f"{name}.".startswith(f"{module}.") for module in self.own)
        return path.is_relative_to(Path.cwd()) or path.is_relative_to(self.folders[0])

    def read(self, path: str, package: str, *, is_main: bool) -> None:
        if path not in self.seen:
            self.seen.add(path)
            self.parse(Path(path).read_bytes(), os.path.relpath(path), package, is_main=is_main)

    def parse(self, code: Any, label: str, package: str, *, is_main: bool) -> None:
        try:
            tree = ast.parse(code, label)
        except (SyntaxError, ValueError) as error:
            self.problems[label] = f"{type(error).__name__}: {error}"
            return
        attributes = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        self.changes_path |= bool(attributes & {"sys.path", "site.addsitedir"})
        for node in unguarded(tree.body, {}, is_main=is_main):
            place = f"{label}:{node.lineno}"
            for alias in node.names:
                if isinstance(node, ast.Import):
                    self.follow(alias.name, "", place)
                    continue
                try:
                    name = resolve_name("." * node.level + (node.module or ""), package)
                except ImportError as error:
                    self.problems[place] = f"ImportError: {error}"
                else:
                    self.follow(name, alias.name, place)

    def find(self, name: str) -> list[ModuleSpec]:
        """Code that changes sys.path may mean a module in any folder of the project."""
        top = name.partition(".")[0]
        if top in sys.builtin_module_names:
            return []
        specs = specs_along(name, self.folders)
        if self.changes_path and not specs:
            found = (path for pattern in (f"{top}.py", top) for path in sorted(Path.cwd().rglob(pattern)))
            return specs_along(name, [str(path.parent) for path in found])
        return specs

    def follow(self, name: str, member: str, place: str, *, is_main: bool = False) -> None:
        """Follow `import NAME`, or `from NAME import MEMBER`. With `is_main`, NAME is the module of `python -m`."""
        if is_skipped(f"{name}.{member}", self.skip):
            return
        parts = [*name.split("."), *([member] if member not in ("", "*") else [])]
        specs = self.find(".".join(parts))
        if not specs or not self.is_own(".".join(parts), specs[-1]):
            if not is_main:  # Importing another package's module of `python -m` could run it.
                self.statements.setdefault(f"from {name} import {member}" if member else f"import {name}", place)
            return
        # A member may be any name in a module's code, but a folder with no __init__.py has only its files.
        needed = len(parts) if specs[-1].origin is None else len(name.split("."))
        if len(specs) < needed:
            self.problems[place] = f"ModuleNotFoundError: No module named '{'.'.join(parts[: len(specs) + 1])}'"
        for depth, spec in enumerate(specs, 1):
            is_package = spec.submodule_search_locations is not None
            if spec.origin and spec.origin.endswith(".py"):
                package = ".".join(parts[: depth if is_package else depth - 1])
                self.read(spec.origin, package, is_main=is_main and not is_package)


def check(start: dict[str, str], own: list[str], skip: list[str], seconds: float) -> dict[str, Any]:
    """Return what `load_all` does, by the place of each import. `start` has a folder, and a script, module or code."""
    modules = {module for package in map(installed, own) if package for module in modules_of(package)}
    walk = Walk([start["folder"], *filter(None, sys.path)], modules, skip)
    if "module" in start:
        walk.follow(start["module"], "__main__", start["module"], is_main=True)
    elif "code" in start:
        walk.parse(start["code"], "-c", "", is_main=True)
    else:
        walk.read(start["script"], "", is_main=True)
    statements = list(walk.statements)
    if after := warm_start("\n".join(statements), walk.folders):
        loaded = load_in_fork(statements, seconds, after, walk.folders[0])()
    else:
        loaded = load_all(statements, seconds, walk.folders[0])
    placed = {
        kind: {f"`{statement}` at {walk.statements[statement]}": said for statement, said in found.items()}
        for kind, found in loaded.items()
    }
    return {**placed, "modules": {**placed["modules"], **walk.problems}}
