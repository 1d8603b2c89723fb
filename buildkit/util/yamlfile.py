"""YAML as people save it, read into plain values that remember their line.

Every scalar stays the text that was typed, so `3.10` is never the number 3.1. Where a file holds data for
another program, `typed` gives it the numbers and booleans that YAML means.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from buildkit.errors import BadInput
from buildkit.util import textfile

MAX_BYTES = textfile.MAX_BYTES
MAX_DEPTH = 64
MAX_VALUES = 200_000
_BOOLEANS = {"true": True, "false": False}
KUBERNETES_BOOLEANS = _BOOLEANS | {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_PREFIXED_INTEGER = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


class NotYaml(BadInput):
    """A text that cannot be read as YAML."""

    def __init__(self, name: str, line: int, cause: str, remedy: str) -> None:
        super().__init__(f"{name}:{line}: {cause}.", remedy)
        self.line = line


class Text(str):
    """A scalar, with its line."""

    line = 1
    is_bare = False
    """Whether it was written without quotes, so that it may mean a number or a boolean."""


class Seq(list[Any]):
    """A sequence, with its line."""

    line = 1


class Map(dict[str, Any]):
    """A mapping, with its line."""

    line = 1


def line_of(node: Any, path: Sequence[str | int] = ()) -> int:
    """The line of the deepest part of `path` that is in the file."""
    line: int = getattr(node, "line", 1)
    for part in path:
        if isinstance(node, Map) and part in node:
            line, node = line_of(next(key for key in node if key == part)), node[str(part)]
        elif isinstance(node, Seq) and isinstance(part, int) and part < len(node):
            node = node[part]
            line = getattr(node, "line", line)
    return line


def typed(node: Any, *, as_kubernetes: bool = False) -> Any:
    """Return parsed YAML as the values of JSON, with real numbers and booleans. Keys and dates stay text.

    Kubernetes and Ray follow YAML 1.1, where `yes` and `off` are booleans, `010` is 8, and `1_000` is a number.
    """
    if isinstance(node, dict):
        return {str(key): typed(value, as_kubernetes=as_kubernetes) for key, value in node.items()}
    if isinstance(node, list):
        return [typed(value, as_kubernetes=as_kubernetes) for value in node]
    if isinstance(node, Text):
        return _bare_value(str(node), as_kubernetes) if node.is_bare else str(node)
    return node


def _bare_value(text: str, as_kubernetes: bool) -> str | bool | int | float:
    booleans = KUBERNETES_BOOLEANS if as_kubernetes else _BOOLEANS
    if text.lower() in booleans and text in (text.lower(), text.title(), text.upper()):
        return booleans[text.lower()]
    digits = text.replace("_", "") if as_kubernetes and not text.startswith("_") else text
    if as_kubernetes and re.fullmatch("[-+]?0[0-7]+", digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits)
    if _PREFIXED_INTEGER.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text


def read_stream(stream: IO[bytes], name: str, limit: int) -> str:
    """YAML text, which may be UTF-16, of at most `limit` bytes."""
    return textfile.read_stream(stream, name, limit, or_utf16=True)


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The same from a file."""
    return textfile.read(path, limit, or_utf16=True)


def parse(text: str, name: str, *, allow_repeated_keys: bool = False) -> list[Any]:
    """Return the documents in `text` that are not empty. If repeated keys are allowed, the last value wins."""
    try:
        return _Builder(name, iter(YAML(typ="safe", pure=True).parse(text)), allow_repeated_keys).documents()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        reason = str(error).partition("\n")[0]
        raise NotYaml(name, line, f"this is not YAML: {reason}", "Retype that line.") from None


def _syntax_error(error: MarkedYAMLError, text: str, name: str) -> BadInput:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    for number, content in reversed(list(enumerate(text.split("\n")[:line], 1))[-2:]):
        for character, called in (("\t", "a tab"), ("\xa0", "a non-breaking space")):
            if character in content:
                return NotYaml(name, number, f"YAML does not allow {called} here", "Replace it with spaces.")
    return NotYaml(
        name,
        line,
        f"this is not valid YAML: {error.problem}",
        "Check the indentation and brackets here and just above; quote values that hold ': ' or ' #'.",
    )


@dataclass
class _Builder:
    """Builds values from parser events, counting an alias at its expanded size and depth."""

    name: str
    stream: Iterator[Any]
    allow_repeated_keys: bool
    anchors: dict[str, tuple[Any, int, int]] = field(default_factory=dict)
    values: int = 0
    deepest: int = 0

    def documents(self) -> list[Any]:
        found = [
            self.value(next(self.stream), 0) for event in self.stream if isinstance(event, events.DocumentStartEvent)
        ]
        return [document for document in found if document is not None]

    def refuse(self, line: int, cause: str, remedy: str) -> BadInput:
        return NotYaml(self.name, line, cause, remedy)

    def count(self, line: int, values: int, depth: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.refuse(line, f"nesting is deeper than the limit of {MAX_DEPTH}", "Flatten it.")
        if self.values > MAX_VALUES:
            raise self.refuse(line, f"it expands past the limit of {MAX_VALUES} values", "Use fewer aliases.")

    def value(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.refuse(line, f"*{event.anchor} has no anchor", f"Define &{event.anchor} above it.")
            aliased, size, height = self.anchors[event.anchor]
            self.count(line, size, depth + height)
            return aliased
        before, outer, self.deepest = self.values, self.deepest, 0
        self.count(line, 1, depth)
        node: Text | Seq | Map | None
        if isinstance(event, events.ScalarEvent):
            empty = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            node = None if empty else Text(event.value)
            if node is not None:
                node.is_bare = not event.style and event.tag != "tag:yaml.org,2002:str"
        elif isinstance(event, events.SequenceStartEvent):
            node = Seq(self.children(depth))
        else:
            node = self.mapping(list(self.children(depth)), line)
        if node is not None:
            node.line = line
        if event.anchor:
            self.anchors[event.anchor] = node, self.values - before, self.deepest - depth
        self.deepest = max(self.deepest, outer)
        return node

    def children(self, depth: int) -> Iterator[Any]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield self.value(event, depth + 1)

    def mapping(self, flat: list[Any], line: int) -> Map:
        own, merged = Map(), []
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            if not isinstance(key, Text):
                raise self.refuse(getattr(key, "line", line), "a key must be text", "Put it in quotes.")
            if key == "<<":
                merged += value if isinstance(value, Seq) else [value]
            elif key in own and not self.allow_repeated_keys:
                first = line_of(own, [key])
                raise self.refuse(key.line, f"the key '{key}' is repeated from line {first}", "Keep one.")
            else:
                own[key] = value
        for source in merged:
            if not isinstance(source, Map):
                raise self.refuse(line, "'<<' can merge only mappings", "Point it at a mapping's anchor.")
            own.update({key: value for key, value in source.items() if key not in own})
        return own
