"""Call one function of this package, and print its answer."""

import importlib
import json
import sys
from typing import Any, TextIO

MARK = "RAY-BUILDKIT-ANSWER "


def report(answer: Any, out: TextIO) -> None:
    """Print an answer so that the toolkit finds it among all that Ray and the app print."""
    print(f"\n{MARK}{json.dumps(answer, default=str)}", file=out, flush=True)


def read() -> Any:
    """Return the next message of the toolkit, or None if it has gone."""
    return json.loads(sys.stdin.buffer.readline() or "null")


def main() -> None:
    module, _, name = sys.argv[1].partition(".")
    function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    report(function(**read()), sys.stdout)
