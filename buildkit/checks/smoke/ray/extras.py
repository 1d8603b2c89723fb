"""Ray's extras, and which of them an image has."""

from dataclasses import dataclass

from buildkit.checks.audit import ScannedImage


@dataclass(frozen=True)
class Extra:
    """What a check shows of an extra."""

    does: str
    compiled: tuple[str, ...]
    """Modules with native code; those that this Ray's version does not bring are passed over."""


EXTRAS = {
    "default": Extra("a job was submitted and ran", ("aiohttp", "grpc")),
    "serve": Extra("a FastAPI ingress answered over HTTP", ("pydantic_core", "watchfiles", "httptools", "uvloop")),
    "data": Extra("Parquet was written and read back", ("pandas", "pyarrow.parquet")),
    "tune": Extra("a trial ran", ("pandas", "pyarrow.fs")),
    "train": Extra("a trainer ran one worker", ("pandas", "pyarrow.fs")),
    "rllib": Extra("an environment was sampled", ("tree", "lz4.frame", "scipy.signal", "ormsgpack")),
    "client": Extra("a client connected, and got an object back", ("grpc",)),
}
_INCLUDES = {"all": tuple(EXTRAS), "air": ("serve", "data", "tune", "train"), "serve-grpc": ("serve",)}


def stated(scanned: ScannedImage) -> set[str]:
    """Those that the image's label names."""
    return set(filter(None, scanned.labels.get("io.ray-buildkit.extras", "").split(",")))


def extras_of(scanned: ScannedImage) -> list[str]:
    """Those that have a check. An image of others has no label, so its packages tell."""
    named = {each for extra in stated(scanned) for each in _INCLUDES.get(extra, (extra,))}
    named |= {"default", *(["serve"] if scanned.has_serve else [])}
    if "io.ray-buildkit.extras" not in scanned.labels and {"pyarrow", "pandas"} <= scanned.packages.keys():
        named.add("data")
    return [name for name in EXTRAS if name in named]


def compiled_modules(scanned: ScannedImage) -> list[str]:
    """Those of the image's extras."""
    return list(dict.fromkeys(module for name in extras_of(scanned) for module in EXTRAS[name].compiled))
