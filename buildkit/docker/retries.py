"""Try a build again when it met a fault of BuildKit itself."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from buildkit.errors import Failure

T = TypeVar("T")

_ATTEMPTS = 4
# BuildKit 0.13 can give the first when another build, which shares steps with this one, ends before it. It can give the
# second, with no name of what is missing, after a whole export, while other builds run and records are being removed.
_SOLVER_FAULT = re.compile(rb"inconsistent graph state|failed to solve: not found$", re.MULTILINE)


def despite_solver_faults(build: Callable[[], T], log: Path) -> T:
    """Run a build that writes `log`. The steps that had finished are in the cache, so another try costs little."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return build()
        except Failure:
            if not (log.exists() and _SOLVER_FAULT.search(log.read_bytes())):
                raise
            log.unlink()
    return build()
