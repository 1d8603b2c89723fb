"""Try a build again when it met a fault of BuildKit itself."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from buildkit.errors import Failure

T = TypeVar("T")

_ATTEMPTS = 4
# BuildKit 0.13 can fail a build in this way when another build, which shares steps with it, ends first.
_SOLVER_FAULT = b"inconsistent graph state"


def despite_solver_faults(build: Callable[[], T], log: Path) -> T:
    """Run a build that writes `log`. The steps that had finished are in the cache, so another try costs little."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return build()
        except Failure:
            if not (log.exists() and _SOLVER_FAULT in log.read_bytes()):
                raise
            log.unlink()
    return build()
