"""Change single values in YAML text, and keep every other character: comments, quotes, spacing and line endings."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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


def documents(text: str) -> list[Any]:
    """The documents that are not empty, as `yamlfile.parse` counts them."""
    composed = YAML(typ="safe", pure=True).compose_all(text)
    return [node for node in composed if not isinstance(node, ScalarNode) or not _is_null(node)]


def nodes(document: Any) -> Iterator[Any]:
    """Every value in a document. A value that has aliases comes once."""
    pending, seen = [document], set()
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            pending += children(node)
            yield node


def own(mapping: Any, key: str) -> Any:
    """The value that is written under this key in the mapping itself, or None."""
    pairs = mapping.value if isinstance(mapping, MappingNode) else ()
    return next((value for name, value in reversed(pairs) if name.value == key), None)


def lookup(mapping: Any, key: str) -> Any:
    """The same, but also through `<<`."""
    if (found := own(mapping, key)) is not None or (merged := own(mapping, "<<")) is None:
        return found
    sources = merged.value if isinstance(merged, SequenceNode) else [merged]
    return next((found for source in sources if (found := lookup(source, key)) is not None), None)


def child(node: Any, key: str | int) -> Any:
    """The value under a key or at an index, or None."""
    if isinstance(key, str):
        return lookup(node, key)
    return node.value[key] if isinstance(node, SequenceNode) and key < len(node.value) else None


def _is_null(node: Any) -> bool:
    return str(node.tag).endswith(":null")


def _line_ending(text: str) -> str:
    return found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"


def _written(value: str, *, in_flow: bool) -> str:
    """The values are tags, digests and image names. YAML would read a tag such as 1.10 as a number."""
    return value if _STAYS_TEXT.fullmatch(value) and not in_flow else f'"{value}"'


def set_value(text: str, mapping: Any, key: str, value: str) -> Edit:
    """Replace the scalar under a key that the mapping has. It keeps its quotes and its anchor."""
    name, node = next(pair for pair in reversed(mapping.value) if pair[0].value == key)
    written = _written(value, in_flow=bool(mapping.flow_style))
    if not node.value and not node.style:
        after_colon = text.index(":", name.end_mark.index) + 1
        return Edit(after_colon, after_colon, f" {written}")
    start, end = node.start_mark.index, node.end_mark.index
    if node.style in ('"', "'"):
        return Edit(text.index(node.style, start) + 1, end - 1, value)
    old = node.value.strip()
    if old not in text[start:end]:  # it is folded over several lines
        return _rewritten(text, node, value)
    start = text.rindex(old, start, end)
    return Edit(start, start + len(old), value if node.style else written)


def _rewritten(text: str, node: Any, value: str) -> Edit:
    """Write a scalar anew, in double quotes. It keeps its anchor, and the line breaks that end a block."""
    start, end = node.start_mark.index, node.end_mark.index
    anchor = f"&{node.anchor} " if node.anchor else ""
    return Edit(start, start + len(text[start:end].rstrip()), anchor + json.dumps(value, ensure_ascii=False))


def within(text: str, node: Any, edits: Iterable[Edit]) -> list[Edit]:
    """Turn edits of a scalar's value into edits of the text, where that value may be indented, quoted or folded."""
    edits, start, moved = list(edits), node.start_mark.index, []
    written = text[start : node.end_mark.index]
    for edit in edits:
        # An insertion is found by the word before it. Counting from the end passes over an anchor and a header.
        before = "" if edit.start < edit.end else "".join(re.findall(r"\S+\Z", node.value[: edit.start][-200:]))
        old, new = before + node.value[edit.start : edit.end], before + edit.text
        places = [found.start() for found in re.finditer(re.escape(old), written)]
        from_end = node.value.count(old, edit.start - len(before))
        if node.style == "|" and (indented := re.search(r"[\r\n]( *)\S", written)):
            new = new.replace("\n", _line_ending(text) + indented[1])
        elif re.search(r"[\n\"']", new):
            places = []
        if not old or len(places) < node.value.count(old):
            return [_rewritten(text, node, apply(node.value, edits))]
        moved.append(Edit(start + places[-from_end], start + places[-from_end] + len(old), new))
    return moved


def _lines(values: Mapping[str, Any]) -> list[str]:
    """In block style. A value is text, a mapping, or a list of mappings."""
    lines = []
    for key, value in values.items():
        if isinstance(value, dict):
            lines += [f"{key}:", *(f"  {line}" for line in _lines(value))]
        elif isinstance(value, list):
            lines += [f"{key}:", *(f"  {line}" for item in value for line in _item_lines(item))]
        else:
            lines.append(f"{key}: {_written(value, in_flow=False)}")
    return lines


def _item_lines(item: Mapping[str, Any]) -> list[str]:
    first, *rest = _lines(item)
    return [f"- {first}", *(f"  {line}" for line in rest)]


def add_values(text: str, mapping: Any, after: Iterable[str], values: Mapping[str, Any]) -> Edit:
    """Add keys to a mapping, behind the last of the keys `after`, or else in front of its first key."""
    if not mapping.value:
        return Edit(mapping.end_mark.index - 1, mapping.end_mark.index - 1, json.dumps(values)[1:-1])
    in_flow = bool(mapping.flow_style)
    quote = mapping.value[0][0].style or ""
    pairs = (
        [f"{quote}{key}{quote}: {json.dumps(value)}" for key, value in values.items()] if in_flow else _lines(values)
    )
    first = mapping.value[0][0].start_mark
    separator = ", " if in_flow else _line_ending(text) + " " * first.column
    # An alias has the place of its anchor, which lies before its key.
    ends = [
        node.end_mark.index
        for name, node in mapping.value
        if name.value in after and isinstance(node, ScalarNode) and node.value and node.style not in ("|", ">")
        if node.start_mark.index > name.start_mark.index
    ]
    if not ends:
        return Edit(first.index, first.index, "".join(pair + separator for pair in pairs))
    end = max(ends)
    if not in_flow:
        end += len(re.split(r"[\r\n]", text[end:], maxsplit=1)[0])
    return Edit(end, end, "".join(separator + pair for pair in pairs))


def set_values(text: str, mapping: Any, values: Mapping[str, str], after: Iterable[str] = ()) -> list[Edit]:
    """Give a mapping these values as its own. A new key goes behind the others of them, or behind the keys `after`."""
    present = {key: node for key in values if isinstance(node := own(mapping, key), ScalarNode)}
    edits = [set_value(text, mapping, key, values[key]) for key, node in present.items() if node.value != values[key]]
    if absent := {key: value for key, value in values.items() if own(mapping, key) is None}:
        edits.append(add_values(text, mapping, [*after, *values], absent))
    return edits


def put(text: str, path: Sequence[str | int], values: Mapping[str, Any]) -> list[Edit]:
    """Set values in the mapping at a path of the first document, and add the mappings that are missing on the way."""
    node = next(iter(documents(text)), None)
    parent, depth = None, 0
    while depth < len(path) and (found := child(node, path[depth])) is not None:
        parent, node, depth = node, found, depth + 1
    if isinstance(node, MappingNode) and depth == len(path):
        return set_values(text, node, values)
    for key in reversed(path[depth:]):
        if isinstance(key, int):  # a list cannot be overridden in part
            return []
        values = {key: values}
    if isinstance(node, MappingNode):
        return [
            _appended(text, values) if parent is None and not node.flow_style else add_values(text, node, (), values)
        ]
    if node is None:
        return [_appended(text, values)]
    is_empty_key = _is_null(node) and own(parent, str(path[depth - 1])) is not None
    return [_in_place_of_null(text, parent, str(path[depth - 1]), values)] if is_empty_key else []


def append(text: str, key: str, item: Mapping[str, str]) -> list[Edit]:
    """Add a mapping to the end of the list under a top key of the first document."""
    document = documents(text)[0]
    node = own(document, key)
    if node is None:
        values = {key: [dict(item)]}
        return [add_values(text, document, (), values) if document.flow_style else _appended(text, values)]
    if not isinstance(node, SequenceNode):
        return [_in_place_of_null(text, document, key, [item])] if _is_null(node) else []
    if node.flow_style:
        end = node.value[-1].end_mark.index if node.value else node.end_mark.index - 1
        return [Edit(end, end, (", " if node.value else "") + json.dumps(item))]
    end = max(each.end_mark.index for each in nodes(node) if isinstance(each, ScalarNode) and each.value)
    end += len(re.split(r"[\r\n]", text[end:], maxsplit=1)[0])
    separator = _line_ending(text) + " " * node.start_mark.column
    return [Edit(end, end, "".join(separator + line for line in _item_lines(item)))]


def _appended(text: str, values: Mapping[str, Any]) -> Edit:
    ending = _line_ending(text)
    start = "" if text.lstrip("\ufeff")[-1:] in ("", "\n", "\r") else ending
    return Edit(len(text), len(text), start + "".join(line + ending for line in _lines(values)))


def _in_place_of_null(text: str, mapping: Any, key: str, value: Any) -> Edit:
    name, node = next(pair for pair in reversed(mapping.value) if pair[0].value == key)
    after_colon = text.index(":", name.end_mark.index) + 1
    return Edit(after_colon, node.end_mark.index if node.value else after_colon, f" {json.dumps(value)}")
