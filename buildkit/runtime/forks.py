"""Let the Python programs of a node start as forks of a warm interpreter, since QEMU is so slow at importing Ray.

payloads/stand_in.py says when a program is forked. A failure on such a node decides nothing: the check runs again on a
node of fresh processes. The aids go to the container's /tmp, and never into an image.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files

from buildkit.runtime import payload
from buildkit.runtime.lab import LoadedImage
from buildkit.runtime.places import Place

FOLDER = "/tmp/ray-buildkit-forks"
_JOB_AIDS = "/tmp/ray-buildkit-aids"
NO_JEMALLOC = {"RAY_JEMALLOC_LIB_PATH": ""}
"""Ray preloads that library for its daemons alone, which would then need warm interpreters of their own."""
NO_AGENT = {"RAY_BUILDKIT_NO_AGENT": "1", "RAY_enable_metrics_collection": "0", **NO_JEMALLOC}
"""For a node that only runs the app, since Ray's checks have judged its daemons. Its dashboard agent does nothing."""
CALM = {
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_local_fs_monitor_interval_ms": "5000",
    "RAY_raylet_check_gc_period_milliseconds": "2000",
    "RAY_task_events_report_interval_ms": "10000",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.25",
}
"""Ray does each of these several times a second, and a test needs none so often."""
WAIT = f"until [[ -e {FOLDER}/start ]]; do sleep 0.5; done; "
"""Goes before `ray start`, so that the container can warm up while its head is starting."""
_HOOK = f"""import sys
modules = sorted(sys.modules)
from {payload.PACKAGE}.stand_in import hand_over
hand_over(modules)
"""


def with_path(loaded: LoadedImage, env: Mapping[str, str]) -> dict[str, str]:
    """Return a container's variables, with the one by which Python finds the aids."""
    own = {**loaded.scanned.env, **env}.get("PYTHONPATH")
    return {**env, "PYTHONPATH": f"{FOLDER}:{own}" if own else FOLDER}


def install(place: Place, *, start: bool, folder: str = FOLDER) -> None:
    """Write the aids, with the shell alone. With `start`, the `WAIT` ends at once."""
    texts = {f"{payload.PACKAGE}/{name}": text for name, text in payload.sources().items()}
    launcher = files("buildkit.recipes").joinpath("steps/launcher.py").read_text("utf-8")
    texts |= {"launcher": launcher, "workers": "", "sitecustomize.py": _HOOK} | ({"start": ""} if start else {})
    lines = [f"set -e; mkdir -p {folder}/{payload.PACKAGE}"]
    lines += [f"printf %s {shlex.quote(text)} >{folder}/{name}" for name, text in texts.items()]
    # If this fails, so does the check that the node starts.
    place.execute(["/bin/bash", "-c", 'eval "$(cat)"'], 120, "\n".join(lines).encode())


def _write(place: Place, name: str, text: str = "") -> None:
    place.execute(["/bin/bash", "-c", f'printf %s "$0" >{FOLDER}/{name}', text], 60)


def let_start(place: Place) -> None:
    """End the `WAIT`."""
    _write(place, "start")


def with_aids(place: Place, loaded: LoadedImage, command: str) -> str:
    """Return a job's command so that its driver finds the raylet under QEMU. Python loads `usercustomize` by itself."""
    if loaded.forks:
        return f"export RAY_BUILDKIT_IN_JOB=1; {command}"
    script = f"mkdir -p {_JOB_AIDS} && cat >{_JOB_AIDS}/usercustomize.py"
    place.require(["/bin/bash", "-c", script], 60, "writing to /tmp", payload.source("usercustomize").encode())
    return f"export PYTHONPATH={_JOB_AIDS}${{PYTHONPATH:+:$PYTHONPATH}}; {command}"


def python(loaded: LoadedImage, module: str = "ray") -> tuple[str, ...]:
    """Return the command for a payload that starts by importing this module."""
    return ("python", "-X", f"warm={module}") if loaded.forks else ("python",)


@contextmanager
def workers_for(places: Sequence[Place], library: str) -> Iterator[None]:
    """While the block runs, new workers start with a library imported. With "", a job's driver may choose one."""
    for place in places if library else ():
        _write(place, "workers", library)
    try:
        yield
    finally:
        for place in places:
            _write(place, "workers")
