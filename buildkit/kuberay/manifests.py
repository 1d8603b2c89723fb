"""Read Kubernetes YAML into values that know their line. Anything in it may be missing, or of the wrong type."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.errors import BadInput
from buildkit.util import yamlfile
from buildkit.util.yamlfile import Text

LARGEST_FILE = 8 << 20
RENDER_FIRST = "Render templates first: helm template ... | ray-buildkit check -"
_QUANTITY = re.compile(r"(\d{1,30}(?:\.\d+)?(?:e[-+]?\d{1,2})?)(?:([mkKMGT])(i?))?")


@dataclass(frozen=True)
class Placeholder:
    """Text that another program is meant to replace."""

    what: str
    remedy: str


def placeholder(value: str | None) -> Placeholder | None:
    """The first one in a value."""
    if found := re.search(r"\{\{.*?\}\}|\{%.*?%\}", value or ""):
        return Placeholder(f"the template expression {found[0]}", RENDER_FIRST)
    if found := re.search(r"\$\{[^}]*\}|\$[A-Za-z_]\w*", value or ""):
        return Placeholder(f"the variable {found[0]}", "Substitute it first: envsubst <FILE | ray-buildkit check -")
    return None


def parse(text: str, name: str, *, allow_repeated_keys: bool = False) -> list[Any]:
    """The documents of a file. If a placeholder is why it is not YAML, the error says so."""
    try:
        return yamlfile.parse(text, name, allow_repeated_keys=allow_repeated_keys)
    except yamlfile.NotYaml as error:
        lines = text.split("\n")
        for number in range(error.line, max(error.line - 2, 0), -1):
            code = re.sub(r"(^|\s)#.*", "", "".join(lines[number - 1 : number]))
            if "{" in code and (found := placeholder(code)):
                cause = f"{name}:{number}: this is a template, not YAML yet: it holds {found.what}."
                raise BadInput(cause, found.remedy) from None
        raise


def read(path: Path) -> str:
    """The text of a file."""
    return yamlfile.read_text(path, LARGEST_FILE)


def dig(node: Any, *keys: str) -> Any:
    """The value under a path of keys, or None."""
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def items(node: Any, *keys: str) -> list[Any]:
    """The list there, or an empty one."""
    found = dig(node, *keys)
    return list(found) if isinstance(found, list) else []


def entries(node: Any, *keys: str) -> dict[str, Any]:
    """The mapping there, or an empty one."""
    found = dig(node, *keys)
    return found if isinstance(found, dict) else {}


def mappings(node: Any) -> Iterator[dict[str, Any]]:
    """Every mapping in a document, at any depth."""
    if isinstance(node, dict):
        yield node
    for _, child in children(node):
        yield from mappings(child)


def children(node: Any) -> list[tuple[Any, Any]]:
    """The keys and values of a mapping, or the indexes and items of a list."""
    if isinstance(node, dict):
        return list(node.items())
    return list(enumerate(node)) if isinstance(node, list) else []


def text(node: Any, *keys: str) -> Text | None:
    """The scalar there, unless it is empty."""
    found = dig(node, *keys)
    return found if isinstance(found, Text) and found else None


def is_true(node: Any, *keys: str) -> bool:
    """Whether the scalar there is one of YAML's words for true."""
    return yamlfile.KUBERNETES_BOOLEANS.get(str(dig(node, *keys)).lower(), False)


def integer(node: Any, *keys: str) -> int | None:
    """The whole number there."""
    found = text(node, *keys)
    return int(found) if found and re.fullmatch(r"-?[0-9]{1,18}", found) else None


def size(node: Any, *keys: str) -> float | None:
    """The number that a quantity such as 2G, 512Mi or 500m stands for."""
    match = _QUANTITY.fullmatch(text(node, *keys) or "")
    if not match:
        return None
    power = {None: 0, "m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4}[match[2]]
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
