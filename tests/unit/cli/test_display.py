"""What a user sees while a command runs."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from buildkit.docker.builds import RunningSteps
from buildkit.util.progress import Progress, side_by_side

UPLOAD = """
import sys
from buildkit.cli import display
display._BRIEF_SECONDS = 0.01
shown = display.Display(plain={plain})
with shown, shown.step("smoke demo") as say, shown.transfer("upload", 8_000_000) as sent:
    say("amd64 [red]task \\x1b[2J")
    sent.advance(9_000_000)
    sent.advance(-8_000_000)
    sent.advance(1_000_000)
    shown.note("halfway")
    sys.stdin.readline()
print("rich" in sys.modules)
"""


def on_a_terminal(*, plain, term="xterm"):
    """Return all that the terminal got, and whether rich was imported. The program ends once the bytes show."""
    ours, theirs = pty.openpty()
    env = {"TERM": term, "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, "-c", UPLOAD.format(plain=plain)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        seen = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                seen += piece
                if b"upload: " in seen:
                    process.stdin.close()
        os.close(ours)
        return seen.decode(), process.stdout.read().strip() == b"True"


def test_a_terminal_shows_what_is_running_with_bytes_and_a_bar():
    seen, _ = on_a_terminal(plain=False)
    assert "\x1b[2J" not in seen
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", seen)
    assert re.search(r"0:\d\d smoke demo: amd64 \[red\]task", text)
    assert re.search(r"[━╸╺]{20} upload: 2\.0 of 8\.0 MB", text)
    assert "halfway" in text


@pytest.mark.parametrize(("plain", "term"), [(True, "xterm"), (False, "dumb")])
def test_json_and_a_dumb_terminal_get_plain_lines(plain, term):
    seen, imported_rich = on_a_terminal(plain=plain, term=term)
    assert "\x1b" not in seen
    assert re.search(r"upload: done after \d+ s \(2\.0 of 8\.0 MB, [\d.,]+ MB/s\)", seen)
    assert not imported_rich


def test_a_part_that_has_ended_is_no_longer_named():
    said = []
    doing = side_by_side(said.append)
    with doing("arm64 imports"), suppress(KeyError), doing("amd64 task"):
        raise KeyError
    assert said == ["arm64 imports", "arm64 imports, amd64 task", "arm64 imports", ""]


def test_a_subclass_that_knows_only_steps_sees_a_transfer_as_one():
    titles = []

    class Own(Progress):
        def step(self, title):
            titles.append(title)
            return super().step(title)

    with Own().transfer("upload demo", 3) as sent:
        sent.advance(3)
    assert titles == ["upload demo"]


def test_a_build_names_the_stages_that_are_running():
    running = RunningSteps()
    for line, expected in [
        ("#3 [base 1/1] FROM registry.example/base@sha256:0a", "pull the base"),
        ("#3 CACHED", ""),
        ("#7 [python 1/1] RUN --mount=type=cache,target=/cache python3 /steps/python_layer.py", "python"),
        ("#8 [linux/amd64->arm64 system  2/12] RUN sh /steps/system_layer.sh", "python, system"),
        ("#7 1.204 DONE with [other 1/2] RUN", "python, system"),
        ("#8 DONE 2.1s", "python"),
        ("#7 ...", "python"),
        ("#7 DONE 9.0s", ""),
        ("#9 [stage-24 2/9] COPY --link --from=python /out/ /", "put the layers together"),
        ("#9 DONE 0.1s", ""),
        ("#10 exporting to oci image format", "export"),
    ]:
        running.follow(line + "\n")
        assert str(running) == expected, line
