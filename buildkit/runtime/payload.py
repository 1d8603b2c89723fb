"""Call a function of payloads/ in a container or a Pod, and read its answer.

The package travels on standard input, as a zip in one line, and each message after it is a line of JSON.
"""

import base64
import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from buildkit.results import Rejected
from buildkit.runtime.logs import last_words
from buildkit.runtime.payloads.main import MARK
from buildkit.runtime.places import Place

_FOLDER = Path(__file__).with_name("payloads")
PACKAGE = "ray_buildkit_payloads"
# The file has no name, so nothing is left behind however the program ends.
_START = f"""
import binascii, sys, tempfile
archive = tempfile.TemporaryFile()
archive.write(binascii.a2b_base64(sys.stdin.buffer.readline()))
archive.flush()
sys.path.insert(0, "/dev/fd/%d" % archive.fileno())
import {PACKAGE}
del sys.path[0]
from {PACKAGE}.main import main
main()
"""


def source(module: str) -> str:
    """Return the text of a module that Ray or Python must find as a file."""
    return (_FOLDER / f"{module}.py").read_text("utf-8")


def sources() -> dict[str, str]:
    """Return the text of each of the package's files, by its name."""
    return {path.name: source(path.stem) for path in sorted(_FOLDER.glob("*.py"))}


@cache
def _package() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in sources().items():
            archive.writestr(f"{PACKAGE}/{name}", text)
    return base64.b64encode(packed.getvalue()) + b"\n"


def command(function: str, python: Sequence[str] = ("python",)) -> list[str]:
    """Return the command that calls MODULE.FUNCTION. Its input starts with `opening`."""
    return [*python, "-c", _START, function]


def message(value: object) -> bytes:
    """Return a value as a running payload reads it."""
    return json.dumps(value).encode() + b"\n"


def opening(**arguments: Any) -> bytes:
    """Return the package, and the arguments of the function."""
    return _package() + message(arguments)


def answers(lines: Iterable[str]) -> Iterator[Any]:
    """Yield the answers among the lines that a payload has printed."""
    return (json.loads(line.removeprefix(MARK)) for line in lines if line.startswith(MARK))


def call(
    place: Place,
    function: str,
    timeout: float,
    *,
    python: Sequence[str] = ("python",),
    what: str = "",
    **arguments: Any,
) -> Any:
    """Return the answer of MODULE.FUNCTION. If it gives none, the running check fails, and says `what` was tried."""
    what = what or f"the test {function}"
    output = place.require(command(function, python), timeout, what, opening(**arguments))
    for answer in answers(output.split("\n")):
        return answer
    raise Rejected(f"{what} gave no answer: {last_words(output)}")
