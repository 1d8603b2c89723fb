"""An image's Python on this machine, for uv to check a project's lock and to run build backends with."""

import sys

from buildkit.util import conda_programs


def interpreter(minor: str, channel: str | None = None) -> str:
    """Our own, if it is that version. Another is installed once, into the user's cache."""
    if minor == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    return str(conda_programs.install(f"python-{minor}", [f"python {minor}.* *_cp*"], channel) / "python")
