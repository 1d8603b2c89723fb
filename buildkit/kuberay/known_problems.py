"""Releases of Ray, and of packages beside it, that are known to misbehave, from known_problems.toml."""

import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from buildkit.results import Status
from buildkit.util import versions


@dataclass(frozen=True)
class Problem:
    """A release that misbehaves in some set-up."""

    id: str
    ray: str
    when: str
    status: Status
    plan: bool
    detail: str
    remedy: str


@dataclass(frozen=True)
class Constraint:
    """The versions of a dependency that a release works with."""

    needed_by: str
    allowed: str
    reason: str
    is_fatal: bool = False
    """Whether Ray cannot even be imported with another version."""


@cache
def _data() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def _entries(kind: str, version: str) -> list[dict[str, Any]]:
    parsed = versions.parse(versions.release_of(version))
    return [entry for entry in _data()[kind] if parsed and SpecifierSet(entry["ray"]).contains(parsed.base_version)]


def of(version: str) -> list[Problem]:
    """The problems of this release."""
    return [Problem(**entry) for entry in _entries("problem", version)]


def _is_for(entry: dict[str, Any], extras: Collection[str]) -> bool:
    return "extras" not in entry or not set(extras).isdisjoint(entry["extras"])


def undeclared(version: str, extras: Collection[str]) -> list[str]:
    """Requirements that these extras need, and that this release forgot to name."""
    return [entry["requirement"] for entry in _entries("undeclared", version) if _is_for(entry, extras)]


def constraints(version: str, extras: Collection[str]) -> list[Constraint]:
    """What this release, with these extras, needs of its dependencies beyond what it declares."""
    entries = (entry for entry in _entries("constraint", version) if _is_for(entry, extras))
    return [Constraint(f"Ray {version}", each["allowed"], each["reason"], each.get("fatal", False)) for each in entries]


def constraints_of_packages(packages: Iterable[tuple[str, str]]) -> list[Constraint]:
    """What these packages, each a name and a version, need beyond what they declare."""
    return [
        Constraint(f"{name} {version}", entry["allowed"], entry["reason"])
        for name, version in sorted(set(packages))
        for entry in _data()["package"]
        if name == entry["name"] and version and SpecifierSet(entry["versions"]).contains(version, prereleases=True)
    ]
