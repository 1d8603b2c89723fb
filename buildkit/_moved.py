"""Every name that an earlier release offered, at its old place, with a DeprecationWarning.

An import hook does it, so that no other module need know, and nothing is imported before it is asked for.
The folder `_old` has the tables, and the code that only old names use.
"""

import functools
import importlib
import json
import operator
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from buildkit import _old
from buildkit._old import build, e2e, lock, publish, python, release, smoke, snapshot

_AREAS = (build, e2e, lock, publish, python, release, smoke, snapshot)
_MODULES = {old: new for area in _AREAS for old, new in area.MOVED.modules.items()}
_REWORDED = {module: names for area in _AREAS for module, names in area.MOVED.reworded.items()}
_NAMES = _old.joined(area.MOVED.names for area in _AREAS)
_MEMBERS = _old.joined(area.MOVED.members for area in _AREAS)
# The arguments and fields that were renamed in what `_REWORDED` lists.
_WORDS = {
    "half": "scanned",
    "halves": "siblings",
    "candidate": "source",
    "candidates": "sources",
    "subject": "loaded",
    "subjects": "all_loaded",
    "trial": "member",
}


def _warn(old: str, new: str) -> None:
    """Blame the caller's line, beyond this file and the import system."""
    frame, level = sys._getframe(), 1
    while frame.f_back and (frame.f_code.co_filename == __file__ or "importlib" in frame.f_code.co_filename):
        level += "importlib._bootstrap" not in frame.f_code.co_filename  # `warn` passes over those itself
        frame = frame.f_back
    warnings.warn(f"{old} is deprecated: use {new}, or buildkit.api.", DeprecationWarning, stacklevel=level)


def _deprecated(member: Any, old: str, new: str) -> Any:
    if isinstance(member, property):
        return property(_deprecated(member.fget, old, new))

    @functools.wraps(member)
    def call(*arguments: Any, **keywords: Any) -> Any:
        _warn(old, new)
        return member(*arguments, **keywords)

    return call


def _taking_old_words(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for old in keywords.keys() & _WORDS.keys():
            _warn(f"the argument {old}", _WORDS[old])
            keywords[_WORDS[old]] = keywords.pop(old)
        return function(*arguments, **keywords)

    return call


def _reword(module: ModuleType, dotted: str) -> None:
    outer, _, inner = dotted.partition(".")
    owner, name = (getattr(module, outer), inner) if inner else (module, outer)
    found = vars(owner)[name]
    if isinstance(found, type):
        for old, new in _WORDS.items():
            if new in found.__init__.__code__.co_varnames:  # type: ignore[misc]
                setattr(found, old, _deprecated(property(operator.attrgetter(new)), f"{name}.{old}", new))
        found.__init__ = _taking_old_words(found.__init__)  # type: ignore[misc]
    elif isinstance(found, classmethod):
        setattr(owner, name, classmethod(_taking_old_words(found.__func__)))
    else:
        setattr(owner, name, _taking_old_words(found))


@functools.cache
def _imported() -> dict[str, dict[str, str]]:
    """By module, the names that it once imported from another, which a program could import from it in turn."""
    table: dict[str, dict[str, str]] = json.loads(Path(_old.__file__).with_name("imported.json").read_bytes())
    return table


def _moved_name(module: str, name: str) -> Any:
    # The import system asks for names like __path__, and `from package import module` asks before it imports.
    is_probe = name.startswith("__") or Path(__file__).parent.joinpath(*module.split("."), f"{name}.py").exists()
    place = None if is_probe else _NAMES.get(module, {}).get(name) or _imported().get(module, {}).get(name)
    if place is None:
        raise AttributeError(f"module 'buildkit.{module}' has no attribute {name!r}")
    _warn(f"buildkit.{module}.{name}", "what replaced it" if place.startswith("_old.") else f"buildkit.{place}")
    return _old.find(place)


class _Restoring(SourceFileLoader):
    """Loads one of today's modules, and gives it back what it has lost."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        short = module.__name__.removeprefix("buildkit.")
        vars(module)["__getattr__"] = functools.partial(_moved_name, short)
        for dotted in _REWORDED.get(short, ()):
            _reword(module, dotted)
        for dotted, (member, instead) in _MEMBERS.get(short, {}).items():
            owner, name = dotted.split(".")
            setattr(getattr(module, owner), name, _deprecated(member, dotted, f"buildkit.{instead}"))


class _OldModule(ModuleType):
    """Reads and writes the names of the modules that took its place."""

    def _homes(self) -> list[ModuleType]:
        return [importlib.import_module(f"buildkit.{new}") for new in _MODULES[self.__name__.removeprefix("buildkit.")]]

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            lost = (_NAMES.get(home.__name__.removeprefix("buildkit."), {}) for home in self._homes())
            return [each for names in (*map(vars, self._homes()), *lost) for each in names if each[0] != "_"]
        short = self.__name__.removeprefix("buildkit.")
        if not (name.startswith("__") or name in _NAMES.get(short, {})):
            for home in self._homes():
                with suppress(AttributeError):
                    return getattr(home, name)
        return _moved_name(short, name)

    def __setattr__(self, name: str, value: Any) -> None:
        homes = [] if name.startswith("__") else [home for home in self._homes() if name in vars(home)]
        vars(homes[0] if homes else self)[name] = value


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, short = name.partition(".")
        if package != "buildkit":
            return None
        if short in _MODULES:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _Restoring(name, spec.origin)
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _warn(module.__name__, f"buildkit.{_MODULES[module.__name__.removeprefix('buildkit.')][0]}")


def install() -> None:
    """Put the hook in place."""
    sys.meta_path.insert(0, _Finder())
