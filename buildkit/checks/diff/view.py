"""A diff's document as sentences and tables, which the terminal, Markdown and the report all show."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from buildkit.util import markdown as md
from buildkit.util.markdown import printable

Document = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    """A cell is empty where a side lacks the thing."""

    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def _size(size: int, sign: str = "") -> str:
    return f"{size / 1e6:{sign}.1f} MB" if abs(size) >= 100_000 else f"{size / 1e3:{sign}.1f} kB"


def _sentence(platform: Document) -> str:
    before, after = platform["before"], platform["after"]
    if before["digest"] == after["digest"]:
        return f"{platform['arch']}: the same image, {_size(after['size'])}."
    new = [layer["after"]["size"] for layer in platform["layers"] if layer["status"] in ("changed", "added")]
    count = sum(layer["after"] is not None for layer in platform["layers"])
    return (
        f"{platform['arch']}: {_size(before['size'])} before, {_size(after['size'])} after "
        f"({_size(after['size'] - before['size'], '+')}). New layers: {len(new)} of {count}, {_size(sum(new))}. "
        f"Packages that differ: {len(platform['packages'])}."
    )


def sentences(diff: Document) -> list[str]:
    """One for each architecture, and then the notes."""
    return [
        *map(_sentence, diff["platforms"]),
        *(f"{arch}: only before." for arch in diff["only_before"]),
        *(f"{arch}: only after." for arch in diff["only_after"]),
        *map(printable, diff.get("notes", ())),
    ]


def _value(text: str | None) -> str:
    return "" if text is None else printable(text) or '""'


def _entries(diff: Document, key: str) -> list[tuple[str, ...]]:
    """What is alike on all architectures stands once."""
    seen: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for platform in diff["platforms"]:
        for entry in platform[key]:
            seen[tuple(_value(entry[part]) for part in ("kind", "name", "before", "after"))].append(platform["arch"])
    kinds = [row[0] for row in seen]
    ordered = sorted(seen, key=lambda row: (kinds.index(row[0]), row[1]))
    return [(row[0], row[1], ", ".join(seen[row]), *row[2:]) for row in ordered]


def _blob(blob: Document | None) -> str:
    return f"{blob['digest'].removeprefix('sha256:')[:12]} {_size(blob['size'])}" if blob else ""


def tables(diff: Document) -> list[Table]:
    """Those that have rows."""
    layers: list[tuple[str, ...]] = [
        (layer["status"], printable(layer["name"]), platform["arch"], _blob(layer["before"]), _blob(layer["after"]))
        for platform in diff["platforms"]
        for layer in platform["layers"]
        if layer["status"] != "same"
    ]
    every = [
        Table("Packages", ("Kind", "Package", "On", "Before", "After"), _entries(diff, "packages")),
        Table("Configuration", ("Kind", "Name", "On", "Before", "After"), _entries(diff, "config")),
        Table("Layers", ("Change", "Layer", "On", "Before", "After"), layers),
    ]
    return [table for table in every if table.rows]


def markdown(diff: Document, most_rows: int | None = None) -> str:
    """As GitHub reads it. A table with more than `most_rows` is cut, and says so."""
    lines = [f"From {md.code(diff['before'])} to {md.code(diff['after'])}:", ""]
    lines += [f"- {md.text(sentence)}" for sentence in sentences(diff)]
    for table in tables(diff):
        lines += ["", f"**{table.title}**", "", f"| {' | '.join(table.headings)} |", "|---" * len(table.headings) + "|"]
        shown = table.rows[:most_rows]
        for kind, name, archs, before, after in shown:
            lines.append(f"| {kind} | {md.code(name)} | {md.text(archs)} | {md.code(before)} | {md.code(after)} |")
        if left_out := len(table.rows) - len(shown):
            lines += ["", f"And {left_out} more, which the report has."]
    return "\n".join(lines) + "\n"
