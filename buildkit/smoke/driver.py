"""Run one of the programs in payloads/ inside a container, and read its answer."""

import json
from pathlib import Path
from typing import Any

from buildkit.results import Rejected
from buildkit.smoke.lab import Container, last_words

_PAYLOADS = Path(__file__).with_name("payloads")
_MARK = "RESULT "


def payload(name: str) -> str:
    return (_PAYLOADS / f"{name}.py").read_text("utf-8")


def drive(container: Container, action: str, *arguments: str, timeout: float) -> Any:
    """Call a function of payloads/driver.py as a Ray driver."""
    output = container.require(["python", "-c", payload("driver"), action, *arguments], timeout, f"the {action} test")
    for line in output.splitlines():
        if line.startswith(_MARK):
            return json.loads(line.removeprefix(_MARK))
    raise Rejected(f"the {action} test gave no answer: {last_words(output)}")
