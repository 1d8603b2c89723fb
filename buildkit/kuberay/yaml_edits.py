"""Change single values in YAML text, and keep every other character: comments, quotes, spacing and line endings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

_STAYS_TEXT = re.compile(r".*[:/].*|\d+\.\d+\.\d+.*|v\d.*|latest")


@dataclass(frozen=True, order=True)
class Edit:
    """New text for the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Make the edits, which must not overlap."""
    for edit in sorted(set(edits), reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


def children(node: Any) -> list[Any]:
    """The values of a mapping, or the items of a list."""
    if isinstance(node, MappingNode):
        return [value for _, value in node.value]
    return list(node.value) if isinstance(node, SequenceNode) else []


def nodes(text: str) -> Iterator[Any]:
    """Every value in the text. A value that has aliases comes once."""
    pending, seen = list(YAML(typ="safe", pure=True).compose_all(text)), {}
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen[id(node)] = node
            pending += children(node)
            yield node


def own(mapping: Any, key: str) -> Any:
    """The value that is written under this key in the mapping itself, or None."""
    pairs = mapping.value if isinstance(mapping, MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def lookup(mapping: Any, key: str) -> Any:
    """The same, but also through `<<`."""
    if (found := own(mapping, key)) is not None or (merged := own(mapping, "<<")) is None:
        return found
    sources = merged.value if isinstance(merged, SequenceNode) else [merged]
    return next((found for source in sources if (found := lookup(source, key)) is not None), None)


def text_of(node: Any) -> str:
    """A scalar's text. It is empty for null, and for what is no scalar."""
    return str(node.value) if isinstance(node, ScalarNode) and not str(node.tag).endswith(":null") else ""


def _written(value: str, *, in_flow: bool) -> str:
    """The values are tags, digests and image names. YAML would read a tag such as 1.10 as a number."""
    return value if _STAYS_TEXT.fullmatch(value) and not in_flow else f'"{value}"'


def set_value(text: str, mapping: Any, key: str, value: str) -> Edit:
    """Replace the scalar under a key that the mapping has. It keeps its quotes and its anchor."""
    name, node = next(pair for pair in mapping.value if pair[0].value == key)
    written = _written(value, in_flow=bool(mapping.flow_style))
    if not node.value and not node.style:
        after_colon = text.index(":", name.end_mark.index) + 1
        return Edit(after_colon, after_colon, f" {written}")
    start, end = node.start_mark.index, node.end_mark.index
    if node.style in ('"', "'"):
        return Edit(text.index(node.style, start) + 1, end - 1, value)
    old = node.value.strip()
    start = text.rindex(old, start, end)
    return Edit(start, start + len(old), value if node.style else written)


def add_values(text: str, mapping: Any, after: Iterable[str], values: dict[str, str]) -> Edit:
    """Add keys to a mapping, behind the last of the keys `after`, or else in front of its first key."""
    in_flow = bool(mapping.flow_style)
    quote = mapping.value[0][0].style or ""
    pairs = [f"{quote}{key}{quote}: {_written(value, in_flow=in_flow)}" for key, value in values.items()]
    first = mapping.value[0][0].start_mark
    line_ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    separator = ", " if in_flow else line_ending + " " * first.column
    # An alias has the place of its anchor, which lies before its key.
    ends = [
        node.end_mark.index
        for name, node in mapping.value
        if name.value in after and node.value and node.style not in ("|", ">")
        if node.start_mark.index > name.start_mark.index
    ]
    if not ends:
        return Edit(first.index, first.index, "".join(pair + separator for pair in pairs))
    end = max(ends)
    if not in_flow:
        end += len(re.split(r"[\r\n]", text[end:], maxsplit=1)[0])
    return Edit(end, end, "".join(separator + pair for pair in pairs))
