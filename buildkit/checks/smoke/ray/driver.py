"""Run one of the programs in payloads/ inside a container, and read its answer."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from buildkit.results import Rejected
from buildkit.runtime.lab import Container, last_words

_PAYLOADS = Path(__file__).with_name("payloads")
_MARK = "RESULT "
_OWN_IMPORT = re.compile(r"^from \.\w+ import .*\n", re.M)


def payload(name: str) -> str:
    """The text of a program in payloads/.

    A folder is a Ray driver. Its files are joined, less their imports of each other, and it gets the aid for QEMU.
    """
    if not (folder := _PAYLOADS / name).is_dir():
        return (_PAYLOADS / f"{name}.py").read_text("utf-8")
    main = folder / "main.py"
    parts = [*sorted(set(folder.glob("*.py")) - {main}), _PAYLOADS / "usercustomize.py", main]
    return "".join(_OWN_IMPORT.sub("", path.read_text("utf-8")) for path in parts)


def wheel() -> tuple[str, bytes]:
    """The file name and content of a wheel whose module, smoke_probe, tells the machine type."""
    buffer, info = io.BytesIO(), "smoke_probe-1.0.dist-info"
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("smoke_probe.py", "from platform import machine\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: smoke-probe\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return "smoke_probe-1.0-py3-none-any.whl", buffer.getvalue()


def ask(container: Container, program: str, *arguments: str, given: Any = None, timeout: float) -> Any:
    """Run a program of payloads/ with `given` on its standard input, as JSON, and return its answer."""
    what = f"the {arguments[0] if arguments else program} test"
    command = ["python", "-c", payload(program), *arguments]
    output = container.require(command, timeout, what, json.dumps(given).encode())
    for line in output.split("\n"):
        if line.startswith(_MARK):
            return json.loads(line.removeprefix(_MARK))
    raise Rejected(f"{what} gave no answer: {last_words(output)}")


def drive(container: Container, action: str, *arguments: str, timeout: float) -> Any:
    """Call a function of payloads/driver/ as a Ray driver."""
    return ask(container, "driver", action, *arguments, timeout=timeout)
