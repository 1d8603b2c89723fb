"""Gather what build_sources.py left under /built into one architecture's layer, with an application's own files."""

import argparse
from pathlib import Path

from bytecode import compile_all
from collisions import merge  # type: ignore[import-not-found]
from seal import PREFIX, seal, staged

ROOT = staged(PREFIX)
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}

parser = argparse.ArgumentParser()
parser.add_argument("arch", choices=MACHINES)
parser.add_argument("--project", action="store_true", help="this layer holds the user's own code")
parser.add_argument("--workdir", type=Path, help="where the application's files are")
parser.add_argument("--owned", type=Path, help="the user's outermost folder that holds them")
parser.add_argument("--direct", nargs="*", default=(), help="the direct dependencies among the packages")
parser.add_argument("--linked", action="store_true", help="steps may have generated modules of the packages")
arguments = parser.parse_args()

ROOT.mkdir(parents=True, exist_ok=True)
built = (package for machine in ("any", MACHINES[arguments.arch]) for package in Path("/built", machine).glob("*"))
merge({package.name: package for package in built}, ROOT, arguments.direct)
if arguments.project:
    # The audit knows the layer by this file. Its line lets the application's modules import from any folder.
    site = staged(next(PREFIX.glob("lib/python3.*/site-packages")))
    site.mkdir(parents=True, exist_ok=True)
    folders = [arguments.workdir] if arguments.workdir else []
    if arguments.linked:
        from linked_packages import link  # only such an app's stage has this file

        folders += link(site, staged(arguments.workdir), arguments.workdir)
    (site / "ray-buildkit-project.pth").write_text("".join(f"{folder}\n" for folder in folders))
compile_all(*([staged(arguments.workdir)] if arguments.workdir else []))
seal(PREFIX, *([arguments.owned] if arguments.owned else []))
