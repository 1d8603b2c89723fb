"""Files that are not ready to be applied: templates, and text with variables in it."""

import re
from dataclasses import dataclass
from typing import Any

from buildkit.errors import BadInput
from buildkit.util import yamlfile

RENDER_FIRST = "Render templates first: helm template ... | ray-buildkit check -"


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


def parse(text: str, name: str) -> list[Any]:
    """The documents of a file. If a placeholder is why it is not YAML, the error says so."""
    try:
        return yamlfile.parse(text, name)
    except yamlfile.NotYaml as error:
        lines = text.split("\n")
        for number in range(error.line, max(error.line - 2, 0), -1):
            code = re.sub(r"(^|\s)#.*", "", "".join(lines[number - 1 : number]))
            if "{" in code and (found := placeholder(code)):
                cause = f"{name}:{number}: this is a template, not YAML yet: it holds {found.what}."
                raise BadInput(cause, found.remedy) from None
        raise
