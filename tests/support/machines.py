"""Machines that are busy or small."""

import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from buildkit.docker.engine import Info


@contextmanager
def busy_loops(count, seconds):
    """Each in a session of its own: Linux may schedule a whole session as one task."""
    command = ["timeout", str(seconds), "sh", "-c", "while :; do :; done"]
    with ExitStack() as stack:
        for _ in range(count):
            loop = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(loop.terminate)
        yield


def engine_with(**changes):
    facts = {"version": "28.0", "arch": "amd64", "containerd_store": True, "cpus": 4, "memory": 8 << 30, "root": "/"}
    builder = {"driver": "docker-container", "buildx_version": "0.30.1", "driver_options": {}}
    builder |= {key: changes.pop(key) for key in list(changes) if key in builder}
    return SimpleNamespace(info=Info(**facts | changes), **builder)
