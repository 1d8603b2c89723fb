"""The scripts in steps/, and the stages that every Dockerfile runs them in."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from buildkit.lock import download, entries
from buildkit.lock.python import router
from buildkit.recipes.dockerfile import STEPS, Copy, Mount, Run, Stage

FOLDER = Path(__file__).parent.parent / "templates" / "steps"


@cache
def scripts() -> dict[str, str]:
    """Return every script by its name. Three modules of the package run in the builder too."""
    shared = (Path(str(module.__file__)) for module in (download, entries, router))
    own = (path for path in FOLDER.iterdir() if path.suffix in (".py", ".sh", ".txt"))
    return {path.name: path.read_text("utf-8") for path in sorted([*own, *shared])}


def steps(*names: str) -> Copy:
    """Copy scripts to /steps."""
    return Copy(names, "/steps/", STEPS)


def locked(name: str) -> Mount:
    """Mount a list under /lock.

    BuildKit 0.13 hashes the whole root of a RUN that has a secret. With a mount in place of COPY, stages share a root.
    """
    return Mount(f"/lock/{name}", name)


def online(
    command: str, *mounts: Mount, secrets: Sequence[str] = (), cached: bool = False, folder: str = "/steps"
) -> Run:
    """Run a command with the machine's CA, proxies and mirrors. `folder` is where the stage has online.sh."""
    return Run(f"sh {folder}/online.sh {command}", mounts, ("ca", "env", *secrets), cached)


BUILD_BASE = Stage(
    "build-base",
    "--platform=$BUILDPLATFORM ${BASE}",
    [
        "USER 0:0",
        "ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH PYTHONPATH=/tools PYTHONHOME= PYTHONSAFEPATH= PYTHONNOUSERSITE=1",
        steps("online.sh", "tools.sh", "tools.txt"),
    ],
    "The stages that start from this one run on the build platform.\n"
    "Whatever user and Python the base has, they are root and use the distribution's own.",
)
TOOLS = Stage("tools", BUILD_BASE, [online("sh /steps/tools.sh"), steps("install_conda.py", "seal.py")])
