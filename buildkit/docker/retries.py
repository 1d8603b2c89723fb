"""Try a build again when it met a fault of BuildKit itself."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from buildkit.errors import Failure

T = TypeVar("T")

_ATTEMPTS = 4
_SOLVER_FAULTS = (
    # Another build shared steps with this one, and ended first.
    r"inconsistent graph state",
    # The same, and a shared step then asked the client of that build for a secret or a file.
    r"^ERROR: .*failed to solve: .*no active session",
    # This comes after a whole export, while other builds run and records are being removed. It names nothing.
    r"failed to solve: not found$",
)
SOLVER_FAULT = "(?m:{})".format("|".join(_SOLVER_FAULTS))
"""What the log holds when BuildKit 0.13 fails one of two overlapping builds."""


def despite_solver_faults(build: Callable[[], T], log: Path) -> T:
    """Run a build that writes `log`. The steps that had finished are in the cache, so another try costs little."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return build()
        except Failure:
            if not (log.exists() and re.search(SOLVER_FAULT.encode(), log.read_bytes())):
                raise
            log.unlink()
    return build()
