"""Install programs from conda-forge on this machine."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from buildkit.errors import NotReady
from buildkit.util import network, processes

# In a process of its own, since the downloader's threads can abort an orderly exit.
_INSTALL = """
import asyncio, os, sys, rattler

async def main():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([os.environ["CONDA_CHANNEL"]], sys.argv[2:], virtual_packages=system)
    await rattler.install(records, sys.argv[1], show_progress=False)

asyncio.run(main())
os._exit(0)
"""


def cache_folder() -> Path:
    """Our folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ray-buildkit"


def install(name: str, specs: Sequence[str], channel: str | None) -> Path:
    """Install the packages once, into the user's cache under `name`. Return the folder of their programs."""
    folder = cache_folder() / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{name}.lock")):
        if not (folder / ".installed").exists():
            command = [sys.executable, "-c", _INSTALL, str(folder), *specs]
            env = os.environ | {"CONDA_CHANNEL": channel or "conda-forge"}
            done = network.run("the conda installer", lambda: processes.run(command, env=env, timeout=1800))
            if done.code != 0:
                raise NotReady(
                    f"{name} could not be installed into {folder.parent}: {done.stderr.strip()[-400:]}",
                    "Check the network and SSL_CERT_FILE, or set indexes.conda to a mirror.",
                )
            (folder / ".installed").touch()
    return folder / "bin"
