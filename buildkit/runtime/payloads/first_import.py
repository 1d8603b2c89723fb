"""Read whether the first thing that a program does is to import Ray. Only such a program may start as a fork.

Whatever it did before, such as setting a variable or loading a library, could decide whether Ray loads.
"""

import ast
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from typing import Optional

from .stand_in import LIBRARIES


def specs_along(name: str, folders: list[str]) -> list[ModuleSpec]:
    """Find a module and its parents, from the top and as far as they exist, but import none of them."""
    specs = []
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, folders)) is None:
            break
        specs.append(spec)
        folders = list(spec.submodule_search_locations or ())
    return specs


def is_inert(node: ast.stmt) -> bool:
    """Say whether this is a docstring, or gives a constant a name."""
    is_named = isinstance(node, ast.Assign) and all(isinstance(target, ast.Name) for target in node.targets)
    return (is_named or isinstance(node, ast.Expr)) and isinstance(getattr(node, "value", None), ast.Constant)


def steps_of_code(code: bytes, package: str, folders: list[str], seen: set[str]) -> Iterator[Optional[str]]:
    """Yield each import of Ray, in the order of a run, and None for anything else that could have an effect."""
    for node in ast.parse(code).body:
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{parent}.{alias.name}" for alias in node.names]
        else:
            names = []
            if not is_inert(node):
                yield None
        for name in names:
            yield from steps_of_module(name, folders, seen)


def steps_of_module(name: str, folders: list[str], seen: set[str]) -> Iterator[Optional[str]]:
    parts = name.split(".")
    if parts[0] == "ray":
        yield name
        return
    if parts[0] in sys.stdlib_module_names and not specs_along(parts[0], folders[:1]):
        return
    specs = specs_along(name, folders)
    if not specs:
        yield None
    for depth, spec in enumerate(specs, 1):
        if spec.origin is None or spec.origin in seen:
            continue
        seen.add(spec.origin)
        if not spec.origin.endswith(".py"):
            yield None
        package = ".".join(parts[: depth - (spec.submodule_search_locations is None)])
        with open(spec.origin, "rb") as file:
            yield from steps_of_code(file.read(), package, folders, seen)


def part_of_ray(code: bytes, folders: list[str]) -> Optional[str]:
    """Return "ray" or one of its libraries, if this code imports that before it does anything else."""
    found = None
    try:
        for step in steps_of_code(code, "", folders, set()):
            if step is None:
                break
            if (library := ".".join(step.split(".")[:2])) in LIBRARIES:
                return library
            found = "ray"
            if step != "ray":
                break
    except (SyntaxError, ValueError, ImportError, OSError):  # A fresh process will report it.
        return None
    return found
