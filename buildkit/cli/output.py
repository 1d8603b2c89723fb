"""Tables and JSON on standard output, and results as JUnit XML."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from buildkit.errors import NotReady
from buildkit.results import Result, failures, not_run
from buildkit.util import files
from buildkit.util.markdown import printable_lines

_COLOURS = {
    "passed": "green",
    "failed": "red",
    "FAILED": "red",
    "warned": "yellow",
    "skipped": "dim",
    "does not apply": "dim",
    "settled before": "dim",
    "could not run": "yellow",
    "cannot tell": "yellow",
    "moving": "yellow",
    "conflict": "red",
    "new": "green",
}


def document(value: object) -> None:
    """Print the one JSON document of a run."""
    click.echo(json.dumps(value, indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """On a terminal the last column wraps. Elsewhere nothing wraps, so that lines can be searched."""
    rows = ([printable_lines(cell) for cell in row] for row in rows)
    if sys.stdout.isatty():
        _terminal_table(headings, rows)
        return
    lines = [tuple(headings)]
    for row in rows:
        cells = [cell.split("\n") for cell in row]
        lines += [tuple(cell[n] if n < len(cell) else "" for cell in cells) for n in range(max(map(len, cells)))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _terminal_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=None, pad_edge=False)
    for heading in headings:
        shown.add_column(heading, overflow="fold", no_wrap=heading != headings[-1])
    for row in rows:
        cells = [Text(cell) for cell in row]
        for word, colour in _COLOURS.items():
            for cell in cells[:-1]:
                cell.highlight_regex(rf"(?<![\w-]){word}\b", colour)
        shown.add_row(*cells)
    Console().print(shown)


def results(found: Sequence[Result], *, as_json: bool, junit: Path | None = None) -> bool:
    """Print results, a table for each target that has several; True if none failed.

    If none failed, but one could not run, the command ends here: the machine is not ready.
    """
    _print_results(found, as_json=as_json, junit=junit)
    if not_run(found) and not failures(found):
        raise SystemExit(NotReady.exit_code)
    return not failures(found)


def _print_results(found: Sequence[Result], *, as_json: bool, junit: Path | None) -> None:
    if junit:
        files.write_atomic(junit, junit_document(found))
    if as_json:
        document({"results": [result.to_json() for result in found]})
        return

    def detail(result: Result) -> str:
        return result.detail + (f"\nRemedy: {result.remedy}" if result.remedy else "")

    targets = Counter(result.target for result in found)
    if found and min(targets.values()) < 4:
        table(
            ("Where", "Check", "Result", "Detail"),
            ((r.target, r.check, r.reason or r.status, detail(r)) for r in found),
        )
    else:
        for target in targets:
            click.secho(printable_lines(target), bold=True)
            own = (result for result in found if result.target == target)
            table(
                ("Check", "Result", "How", "Detail"), ((r.check, r.reason or r.status, r.mode, detail(r)) for r in own)
            )
            click.echo()
    counts = Counter(result.reason or result.status for result in found)
    click.echo(
        "Checks: " + ", ".join(f"{count} {status}" for status, count in counts.items()) if found else "No findings."
    )


def junit_document(results: Sequence[Result]) -> bytes:
    """Return the results as JUnit XML, with one suite for each target."""
    from xml.etree import ElementTree as xml

    root = xml.Element("testsuites")
    for target in dict.fromkeys(result.target for result in results):
        own = [result for result in results if result.target == target]
        statuses = [result.status for result in own]
        counts = {"tests": len(own), "failures": statuses.count("failed"), "skipped": statuses.count("skipped")}
        suite = xml.SubElement(root, "testsuite", {key: str(count) for key, count in counts.items()}, name=target)
        for result in own:
            case = xml.SubElement(suite, "testcase", classname=target, name=result.check, time=str(result.seconds))
            if kind := {"failed": "failure", "skipped": "skipped"}.get(result.status):
                xml.SubElement(case, kind, message=result.detail).text = result.remedy
            xml.SubElement(case, "system-out").text = f"{result.status} ({result.mode}): {result.detail}"
    for element in root.iter():  # XML cannot hold control characters
        element.attrib = {key: printable_lines(value) for key, value in element.attrib.items()}
        element.text = element.text and printable_lines(element.text)
    xml.indent(root)
    text: bytes = xml.tostring(root, encoding="utf-8", xml_declaration=True)
    return text
