"""Other programs, run so that none of them, nor a child of theirs, outlives its call."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.util import tasks


@dataclass(frozen=True)
class Finished:
    """What a program did."""

    code: int | None
    """None if it was stopped at the deadline."""
    stdout: str
    stderr: str


def _kill_tree(process: "subprocess.Popen[bytes]") -> None:
    import psutil  # needed only when a program is cut short

    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()


@contextmanager
def started(
    command: Sequence[str | Path], *, terminal: bool = False, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """A running program, which is killed with its children if it still runs when the block ends.

    It has a session of its own, so that Ctrl-C cannot cut it, unless it needs the `terminal` to ask for a password.
    """
    process = subprocess.Popen(command, start_new_session=not terminal, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            _kill_tree(process)
        process.wait()


def finish(process: "subprocess.Popen[bytes]", timeout: float, *, interruptible: bool = True) -> int | None:
    """Wait for a program's exit status; None if the time is up first."""
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        if interruptible:
            tasks.checkpoint()
        with suppress(subprocess.TimeoutExpired):
            process.wait(tasks.TICK)
    return process.returncode


def run(
    command: Sequence[str | Path],
    *,
    timeout: float,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    one_stream: bool = False,
    terminal: bool = False,
    interruptible: bool = True,
) -> Finished:
    """Run a program to its end. With `one_stream`, all that it says is in `stdout`.

    A call that cleans up must not be `interruptible`: it runs after the interruption.
    """
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin)
        given.seek(0)
        streams = {"stdin": given, "stdout": out, "stderr": out if one_stream else err}
        with started(command, terminal=terminal, env=env, cwd=cwd, **streams) as process:
            code = finish(process, timeout, interruptible=interruptible)
        out.seek(0)
        err.seek(0)
        return Finished(code, out.read().decode(errors="replace"), err.read().decode(errors="replace"))
