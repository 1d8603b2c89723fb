"""Read a project's TOML files."""

import pickle
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput
from buildkit.util import textfile

LARGEST_LOCK = 32 << 20
_DEEPEST = 32


@lru_cache(maxsize=64)
def _parsed(text: str) -> bytes:
    """A workspace's lock is read for each of its apps, and parsing is slow. Pickled, each reader gets its own copy."""
    return pickle.dumps(tomllib.loads(text))


def read(path: Path, limit: int = textfile.MAX_BYTES) -> dict[str, Any]:
    """Return the document in a file, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    remedy = "Correct it. If it is a lock, delete it and let its tool write it again."
    too_deep = BadInput(f"{path} is nested more than {_DEEPEST} levels deep.", remedy)
    try:
        document: dict[str, Any] = pickle.loads(_parsed(textfile.read(path, limit)))
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.", remedy) from None
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [document]
    for _ in range(_DEEPEST):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return document


def dig(table: Any, *keys: str, default: Any) -> Any:
    """Return a nested value. One of another type than the default counts as absent: its tool will name the fault."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, type(default)) else default


def tables(value: Any) -> list[dict[str, Any]]:
    """Return the tables of a value that is one table or a list of them."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def texts(value: Any) -> list[str]:
    """Return the strings of a value that is one string or a list of them."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
