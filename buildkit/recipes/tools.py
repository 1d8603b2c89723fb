"""The scripts in steps/, and the stages that every Dockerfile runs them in."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from buildkit.lock import download, entries, unpack
from buildkit.lock.python import router
from buildkit.project import uv_run
from buildkit.project.snapshot import Snapshot
from buildkit.recipes.dockerfile import STEPS, Copy, Mount, Needs, Run, Stage, text_of
from buildkit.util import collisions

FOLDER = Path(__file__).with_name("steps")


@cache
def scripts() -> dict[str, str]:
    """Return every script by its name. Some modules of the package run in the builder too."""
    shared = (Path(str(module.__file__)) for module in (collisions, download, entries, router, unpack, uv_run))
    own = (path for path in FOLDER.iterdir() if path.suffix in (".py", ".sh", ".txt"))
    return {path.name: path.read_text("utf-8") for path in sorted([*own, *shared])}


def write_context(folder: Path, texts: Mapping[str, str]) -> Path:
    """Make a build context of generated files."""
    Snapshot(None, texts).copy_to(folder)
    return folder


def write_build(scratch: Path, stage: Stage, lists: Mapping[str, str]) -> tuple[Path, dict[str, Path]]:
    """Write a Dockerfile for this stage alone, and return its folder and the context of its scripts.

    They hold only the lists and scripts that the stage names, so it can read none that a fingerprint lacks.
    """
    needs = Needs.of(stage)
    beside = {"Dockerfile": text_of(stage), **{name: lists[name] for name in needs.files}}
    used = {name: scripts()[name] for name in needs.steps}
    return write_context(scratch / "recipe", beside), {STEPS.name: write_context(scratch / STEPS.name, used)}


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
