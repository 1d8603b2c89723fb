"""Build and install each package of a list that has no wheel, into a folder of its own under /built.

With no architecture it runs once, on the build platform, and takes pure Python alone.
"""

import argparse
import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import entries
import origins
from entries import Entry
from router import Index, Router

BUILT = Path("/built")
_TREES = Path("/tmp/trees")


def is_native(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def source_of(entry: Entry) -> tuple[str, list[str]]:
    """A build writes into its source tree, so that gets a copy."""
    if entry.origin.keys() & {"folder", "git"}:
        tree = shutil.copytree(origins.SOURCES / entry.context, _TREES / entry.context, symlinks=True)
        return f"{(tree / entry.origin.get('subdirectory', '')).as_uri()}\n", ["--no-sources"]
    return origins.requirement(entry), ["--require-hashes", f"--no-binary={entry.name}"]


def build(entry: Entry, options: list[str], version: str, *, pure: bool) -> None:
    lines, own = source_of(entry)
    prefix = BUILT / (entry.machine or "any") / entry.name
    environment = {
        "no_proxy": ",".join(filter(None, (os.environ.get("no_proxy"), "127.0.0.1"))),
        "PATH": f"/opt/ray/bin:{os.environ['PATH']}",
        "CPPFLAGS": "-g0",  # debugging symbols would hold the name of a temporary folder
        # The tree comes without its .git.
        "SETUPTOOLS_SCM_PRETEND_VERSION": entry.version or version,
    }
    environment["NO_PROXY"] = environment["no_proxy"]
    remedy = f"If {entry.name} has native code, add to the matrix:  compile: [{entry.name}]"
    if not origins.install(lines, prefix, [*options, *own], environment):
        sys.exit(remedy if pure else f"If {entry.name} lacks a header or a program, add its package under build_apt.")
    if pure and (native := next(filter(is_native, prefix.rglob("*")), None)):
        sys.exit(f"{entry.name} holds {native.name}, which is for one CPU. {remedy}")


parser = argparse.ArgumentParser()
parser.add_argument("listing", type=Path)
parser.add_argument("--arch", choices=origins.MACHINES)
parser.add_argument("--version", default="0", help="for a folder that would ask git for its version")
arguments = parser.parse_args()

listed = entries.parse(arguments.listing.read_text())
indexes = [Index(**index) for index in origins.known()["indexes"]]
# A build's own requirements may be private too.
router = Router(indexes, {entry.name: entry.origin.get("index", "") for entry in listed})
BUILT.mkdir()
with router.serving(origins.SCRATCH) if len(indexes) > 1 else nullcontext(["--no-config"]) as options:
    for entry in listed:
        if not arguments.arch or entry.applies_to(origins.MACHINES[arguments.arch]):
            build(entry, options, arguments.version, pure=not arguments.arch)
