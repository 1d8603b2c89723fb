"""What earlier releases offered and today's code does not use. `_moved.py` puts it back at its old places.

Each area of the package has a module here with a table `MOVED`. These are imported at every start, so they import
nothing else of the package at the top. A stand-in that must do so goes in a module of its own, which a table names.
"""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Moved(NamedTuple):
    """What has moved in one area. Every module is named without the leading `buildkit.`."""

    modules: Mapping[str, Sequence[str]] = {}
    """For a module that is gone, the modules that hold its names now."""
    names: Mapping[str, Mapping[str, str]] = {}
    """For a module, each name that has left it, and where that is now, as `module:name`."""
    members: Mapping[str, Mapping[str, tuple[Any, str]]] = {}
    """For a module, each `Class.member` that is gone, with its stand-in and what to use instead."""
    reworded: Mapping[str, Sequence[str]] = {}
    """For a module, the functions, methods and classes that have an argument which was renamed."""


def find(place: str) -> Any:
    """Import what `module:name` names."""
    module, _, name = place.partition(":")
    return getattr(importlib.import_module(f"buildkit.{module}"), name)


def joined(tables: Iterable[Mapping[str, Mapping[str, T]]]) -> dict[str, dict[str, T]]:
    """Join the tables of several areas, which may speak of the same module."""
    whole: dict[str, dict[str, T]] = {}
    for table in tables:
        for module, entries in table.items():
            whole.setdefault(module, {}).update(entries)
    return whole
