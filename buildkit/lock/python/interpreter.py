"""An image's Python on this machine, for uv to check a project's lock and to run build backends with."""

import os
import sys
from pathlib import Path

from filelock import FileLock

from buildkit.errors import NotReady
from buildkit.util import network, processes

# In a process of its own, since the downloader's threads can abort an orderly exit.
_INSTALL = """
import asyncio, os, sys, rattler

async def main():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([os.environ["CONDA_CHANNEL"]], [sys.argv[1]], virtual_packages=system)
    await rattler.install(records, sys.argv[2], show_progress=False)

asyncio.run(main())
os._exit(0)
"""


def cache_folder() -> Path:
    """Our folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ray-buildkit"


def interpreter(minor: str, channel: str | None = None) -> str:
    """Our own, if it is that version. Another is installed once, into the user's cache."""
    if minor == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    folder = cache_folder() / f"python-{minor}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not (folder / ".installed").exists():
            command = [sys.executable, "-c", _INSTALL, f"python {minor}.* *_cp*", str(folder)]
            env = os.environ | {"CONDA_CHANNEL": channel or "conda-forge"}
            done = network.run("the conda installer", lambda: processes.run(command, env=env, timeout=1800))
            if done.code != 0:
                raise NotReady(
                    f"Python {minor} could not be installed into {folder}: {done.stderr.strip()[-400:]}",
                    "Check the network and SSL_CERT_FILE, or set indexes.conda to a mirror.",
                )
            (folder / ".installed").touch()
    return str(folder / "bin" / "python")
