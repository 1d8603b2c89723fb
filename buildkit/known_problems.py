"""Ray releases that are known to misbehave, from known_problems.toml."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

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
def _all() -> list[Problem]:
    return [
        Problem(**entry) for entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["problem"]
    ]


def of(version: str) -> list[Problem]:
    parsed = versions.parse(versions.release_of(version))
    return [problem for problem in _all() if parsed and SpecifierSet(problem.ray).contains(parsed.base_version)]
