"""Other people's text stays text: on the terminal, in JUnit and in a summary."""

import re
from xml.etree import ElementTree

from buildkit.cli import output
from buildkit.cli.display import Display
from buildkit.results import Result
from buildkit.util import markdown

HOSTILE = "ask @team \x1b[2J\x00\x9b\ufffe now"


def test_control_characters_reach_neither_the_terminal_nor_junit(tmp_path, capsys):
    result = Result(HOSTILE, HOSTILE, "failed", "static", 0.0, f"{HOSTILE}\nsecond line", HOSTILE)
    output.results([result], as_json=False, junit=tmp_path / "junit.xml")
    Display().warn(HOSTILE)
    printed = "".join(capsys.readouterr())
    assert all(line.isprintable() for line in printed.split("\n"))
    assert r"\x1b[2J" in printed
    failure = ElementTree.parse(tmp_path / "junit.xml").find(".//failure")
    assert failure.get("message").endswith("now\nsecond line")


def test_a_summary_mentions_nobody_and_keeps_references_whole():
    assert not re.search(r"@\w", markdown.text(HOSTILE))
    assert markdown.text("ray@sha256:0a") == "ray@sha256:0a"
