"""What an image has, it uses: the smallest real use of each of Ray's extras.

That takes many Python processes, so under QEMU level standard only imports the extras' compiled modules.
"""

from collections.abc import Callable
from dataclasses import dataclass

from buildkit.audit import ScannedImage
from buildkit.results import Check, Rejected, Verdict, check, failed, passed, skipped, warned
from buildkit.smoke.ray.node_checks import ClusterMember
from buildkit.smoke.ray.shell_checks import Shell

_ANSWER = 42
_IMPORT = "import importlib.util as u, sys; [__import__(m) for m in sys.argv[1:] if u.find_spec(m.split('.')[0])]"


@dataclass(frozen=True)
class _Extra:
    does: str
    compiled: tuple[str, ...]
    """Modules with native code; those that this Ray's version does not bring are passed over."""


_EXTRAS = {
    "default": _Extra("a job was submitted and ran", ("aiohttp", "grpc")),
    "serve": _Extra("a FastAPI ingress answered over HTTP", ("pydantic_core", "watchfiles", "httptools", "uvloop")),
    "data": _Extra("Parquet was written and read back", ("pandas", "pyarrow.parquet")),
    "tune": _Extra("a trial ran", ("pandas", "pyarrow.fs")),
    "train": _Extra("a trainer ran one worker", ("pandas", "pyarrow.fs")),
    "rllib": _Extra("an environment was sampled", ("tree", "lz4.frame", "scipy.signal", "ormsgpack")),
    "client": _Extra("a client connected, and got an object back", ("grpc",)),
}
_INCLUDES = {"all": tuple(_EXTRAS), "air": ("serve", "data", "tune", "train"), "serve-grpc": ("serve",)}


def _stated(scanned: ScannedImage) -> set[str]:
    return set(filter(None, scanned.labels.get("io.ray-buildkit.extras", "").split(",")))


def extras_of(scanned: ScannedImage) -> list[str]:
    """Those that have a check. An image of others has no label, so its packages tell."""
    named = {each for extra in _stated(scanned) for each in _INCLUDES.get(extra, (extra,))}
    named |= {"default", *(["serve"] if scanned.has_serve else [])}
    if "io.ray-buildkit.extras" not in scanned.labels and {"pyarrow", "pandas"} <= scanned.packages.keys():
        named.add("data")
    return [name for name in _EXTRAS if name in named]


def _use(member: ClusterMember, name: str) -> Verdict:
    answer = member.drive(f"use_{name}", member.node.container.address, seconds=150)
    return passed(_EXTRAS[name].does) if answer == _ANSWER else failed(f"it gave {answer!r:.200}, not {_ANSWER}")


def _natively(name: str) -> Callable[[ClusterMember], Verdict]:
    def judge(member: ClusterMember) -> Verdict:
        if name not in extras_of(member.loaded.scanned):
            return skipped(f"the extra '{name}' is not installed")
        if member.loaded.emulated:
            return skipped("under QEMU, level standard only imports its compiled modules; level full uses it")
        return _use(member, name)

    return judge


_REMEDY = "A dependency's version is the usual cause: the detail names the module. Pin a working one under 'pip'."
NATIVE = tuple(Check(f"extra-{name}", _REMEDY, _natively(name)) for name in _EXTRAS)
ALONE = tuple(each for each in NATIVE if each.name == "extra-data")
"""For a head that no worker has joined yet: from 2.58, Ray Data looks for a node's files on other nodes too."""


@check("extras-import", "A wheel for this architecture is broken, or lacks a library. Add that under 'apt'.")
def extras_import(shell: Shell) -> Verdict:
    scanned = shell.loaded.scanned
    modules = list(dict.fromkeys(module for name in extras_of(scanned) for module in _EXTRAS[name].compiled))
    shell.require(["python", "-c", _IMPORT, *modules], "importing the extras' compiled modules")
    return passed(f"the compiled modules of {', '.join(extras_of(scanned))} import")


@check("extras-untested", "Add a check of your own for it, under 'checks'.")
def extras_untested(shell: Shell) -> Verdict:
    if untested := sorted(_stated(shell.loaded.scanned) - _EXTRAS.keys() - {"air"}):
        return warned(f"untested, as a whole: {', '.join(untested)}")
    return passed("each extra has a check")


@check("extras-emulated", _REMEDY)
def extras_emulated(member: ClusterMember) -> Verdict:
    """`job` and `serve` stand for the extras default and serve. A client's server is the head's."""
    rest = [name for name in extras_of(member.loaded.scanned) if name not in ("default", "serve", "client")]
    if not (member.loaded.emulated and rest):
        return skipped("no extra is left to use under QEMU")
    for name in rest:
        if (verdict := _use(member, name)).status != "passed":
            raise Rejected(f"{name}: {verdict.detail}")
    return passed("; ".join(_EXTRAS[name].does for name in rest))
