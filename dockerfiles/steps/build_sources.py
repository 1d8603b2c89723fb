"""Build and install each package of a list that has no wheel, into a folder of its own under /built.

With no architecture it runs once, on the build platform, and takes pure Python alone.
"""

import argparse
import json
import os
import platform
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
_ENVIRONMENTS = Path("/tmp/environments")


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


def remedy_for(entry: Entry, *, pure: bool) -> str:
    if pure:
        text = f"If {entry.name} has native code, add to the matrix:  compile: [{entry.name}]"
    else:
        text = f"If {entry.name} lacks a header or a program, add its package under build_apt."
    if entry.origin.keys() & {"folder", "git"}:
        text += (
            " The build has no .git. Only setuptools-scm, hatch-vcs, uv-dynamic-versioning, pdm-backend, pbr and"
            " poetry-dynamic-versioning can be told the version; with another backend, state it in the project."
        )
    return text


def require_known_version(entry: Entry, prefix: Path) -> None:
    """versioneer and its kin fall back to a version such as 0+unknown when they find no .git."""
    for info in prefix.glob("lib/python3*/site-packages/*.dist-info"):
        if "unknown" in (version := info.stem.partition("-")[2]):
            sys.exit(
                f"{entry.name} was built as version {version}, since the build has no .git. "
                "Ask for a release of it from an index, or state the version in its project."
            )


def build(entry: Entry, options: list[str], told: dict[str, str], *, pure: bool) -> None:
    lines, own = source_of(entry)
    prefix = BUILT / (entry.machine or "any") / entry.name
    environment = {
        "no_proxy": ",".join(filter(None, (os.environ.get("no_proxy"), "127.0.0.1"))),
        "PATH": f"/opt/ray/bin:{os.environ['PATH']}",
        "CPPFLAGS": "-g0",  # debugging symbols would hold the name of a temporary folder
        **told,
    }
    environment["NO_PROXY"] = environment["no_proxy"]
    # A package that the project builds without isolation sees the image's other packages.
    if others := json.loads(entry.origin.get("build", "{}")).get("environment"):
        place = _ENVIRONMENTS / entry.name
        if not origins.install("\n".join(others), place, options, environment):
            sys.exit(f"The packages that {entry.name} is built with could not be installed.")
        environment["PYTHONPATH"] = str(next(place.glob("lib/python3*/site-packages")))
        environment["PATH"] = f"{place / 'bin'}:{environment['PATH']}"
        own.append("--no-build-isolation")
    if not origins.install(lines, prefix, [*options, *own], environment):
        sys.exit(remedy_for(entry, pure=pure))
    if entry.origin.keys() & {"folder", "git"}:
        require_known_version(entry, prefix)
    if pure and (native := next(filter(is_native, prefix.rglob("*")), None)):
        sys.exit(f"{entry.name} holds {native.name}, which is for one CPU. {remedy_for(entry, pure=True)}")


def build_with_settings(entry: Entry, listed: list[Entry], arguments: argparse.Namespace) -> None:
    """A build's own requirements may be private too, so uv asks the router for them."""
    settings = json.loads(entry.origin.get("build", "{}"))
    fixed = {each.name: each.origin.get("index", "") for each in listed}
    fixed |= {name: index for machine, name, index in settings.get("indexes", ()) if machine == platform.machine()}
    indexes = [Index(**index) for index in origins.known()["indexes"]]
    router = Router(indexes, {name: origins.index_name(index) for name, index in fixed.items()})
    config = origins.SCRATCH / "uv.toml"
    config.write_text(settings.get("settings", "") + router.logins(), "utf-8")
    told = dict.fromkeys(entries.VERSION_VARIABLES, entry.version or arguments.version)
    with router.listening() if len(indexes) > 1 else nullcontext("") as option:
        build(entry, [f"--config-file={config}", *filter(None, [option])], told, pure=not arguments.arch)


parser = argparse.ArgumentParser()
parser.add_argument("listing", type=Path)
parser.add_argument("--arch", choices=origins.MACHINES)
parser.add_argument("--version", default="0", help="for a folder that would ask git for its version")
given = parser.parse_args()

BUILT.mkdir()
packages = entries.parse(given.listing.read_text())
for package in packages:
    if not given.arch or package.applies_to(origins.MACHINES[given.arch]):
        build_with_settings(package, packages, given)
