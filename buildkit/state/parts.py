"""Keep short hashes of an image's inputs in its receipt, so that a later run can name what has changed."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from buildkit.util import files

_MOST_HASHES = 300
_DIGITS = 10
_SETTINGS = {
    "base": "the base image",
    "steps": "a script of dockerfiles/steps",
    "arguments": "a build argument",
    "export": "an export setting, such as `compression`,",
}


def _short(value: object) -> str:
    return files.hash_value(value)[:_DIGITS]


def summary(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the leaves of a tree with short hashes. When there are too many, a whole folder gets one hash."""
    top: dict[str, Any] = {}
    waiting = deque((top, name, value) for name, value in inputs.items())
    left = _MOST_HASHES
    while waiting:
        parent, name, value = waiting.popleft()
        if isinstance(value, dict) and len(value) <= left:
            left -= len(value)
            parent[name] = {}
            waiting.extend((parent[name], key, value[key]) for key in sorted(value))
        else:
            parent[name] = _short(value)
    return top


def _differences(then: object, now: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(then, dict) and isinstance(now, dict):
        for name in sorted(then.keys() | now.keys()):
            if name not in now:
                yield (*path, name), "is gone"
            elif name not in then:
                yield (*path, name), "is new"
            else:
                yield from _differences(then[name], now[name], (*path, name))
    elif then != _short(now):
        yield path, "changed"


def _name(path: tuple[str, ...], *, has_one_context: bool) -> str:
    part, *rest = path
    if part == "recipe":
        return f"the generated {'/'.join(rest) or 'folder'}"
    if part != "contexts":
        return _SETTINGS.get(part, part)
    if len(rest) < 2:
        return f"the source {rest[0]}" if rest else "a source"
    return "/".join(rest[1:]) + ("" if has_one_context else f" of {rest[0]}")


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Say how today's inputs differ from an earlier `summary`."""
    found = _differences(dict(then), dict(now), ())
    has_one_context = len(now["contexts"]) == 1
    lines = [f"{_name(path, has_one_context=has_one_context)} {change}" for path, change in found]
    return [line if line.isprintable() else ascii(line) for line in lines]
