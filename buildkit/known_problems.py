"""Ray releases that are known to misbehave, from known_problems.toml."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from buildkit import versions
from buildkit.results import Status


@dataclass(frozen=True)
class Problem:
    id: str
    ray: str
    when: str
    status: Status
    plan: bool
    detail: str
    remedy: str


@cache
def _data() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def _entries(kind: str, version: str) -> list[dict[str, Any]]:
    parsed = versions.parse(versions.release_of(version))
    return [entry for entry in _data()[kind] if parsed and SpecifierSet(entry["ray"]).contains(parsed.base_version)]


def of(version: str) -> list[Problem]:
    return [Problem(**entry) for entry in _entries("problem", version)]


def undeclared(version: str, extras: Collection[str]) -> list[str]:
    """Requirements that these extras need, and that this release forgot to name."""
    return [entry["requirement"] for entry in _entries("undeclared", version) if set(extras) & set(entry["extras"])]
