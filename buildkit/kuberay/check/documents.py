"""Reading parsed YAML in which anything may be missing, or of another type than it should be."""

import re
from typing import Any

from buildkit.errors import BadInput
from buildkit.util import yamlfile
from buildkit.util.yamlfile import Map, Seq, Text

_QUANTITY = re.compile(r"(\d+(?:\.\d+)?(?:e\d{1,2})?)(?:([kKMGT])(i?))?")


def dig(node: Any, *keys: str) -> Any:
    """The value under a path of keys, or None."""
    for key in keys:
        node = node.get(key) if isinstance(node, Map) else None
    return node


def items(node: Any, *keys: str) -> list[Any]:
    """The list there, or an empty one."""
    found = dig(node, *keys)
    return list(found) if isinstance(found, Seq) else []


def entries(node: Any, *keys: str) -> Map:
    """The mapping there, or an empty one."""
    found = dig(node, *keys)
    return found if isinstance(found, Map) else Map()


def text(node: Any, *keys: str) -> Text | None:
    """The scalar there, unless it is empty."""
    found = dig(node, *keys)
    return found if isinstance(found, Text) and found else None


def is_true(node: Any, *keys: str) -> bool:
    """Whether the scalar there is one of YAML's words for true."""
    return str(dig(node, *keys)).lower() in ("true", "1", "yes", "on")


def integer(node: Any, *keys: str) -> int | None:
    """The whole number there."""
    found = text(node, *keys)
    return int(found) if found and re.fullmatch(r"-?[0-9]{1,18}", found) else None


def size(node: Any, *keys: str) -> float | None:
    """The bytes of a quantity such as 2G or 512Mi."""
    match = _QUANTITY.fullmatch(text(node, *keys) or "")
    if not match:
        return None
    power = "KMGT".index(match[2].upper()) + 1 if match[2] else 0
    return float(match[1]) * (1024.0 if match[3] else 1000.0) ** power


def embedded(value: Text | None) -> Any:
    """Parse a scalar that holds YAML; None if that cannot be done. A block's lines count as those of the file."""
    if value is None:
        return None
    lines_before = value.line if "\n" in value else value.line - 1
    try:
        documents = yamlfile.parse("\n" * lines_before + value, "", allow_repeated_keys=True)
    except BadInput:
        return None
    return next(iter(documents), None)


def variables(container: Any) -> dict[str, Any]:
    """The entries of a container's `env`, by name."""
    return {str(dig(entry, "name")): entry for entry in items(container, "env")}
