"""The suites that an image can be put to, and which checks each of their levels has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit import audit
from buildkit.build import format1
from buildkit.build.evidence import Required, Suite
from buildkit.matrix.model import Contents
from buildkit.plan.images import Image
from buildkit.results import Check, Result
from buildkit.smoke.control_plane import ControlPlanes
from buildkit.smoke.lab import Lab, LoadedImage
from buildkit.smoke.operator import checks as operator_checks
from buildkit.smoke.ray import order
from buildkit.util import files, tasks


@dataclass(frozen=True)
class Run:
    """What a suite's running checks are given."""

    lab: Lab
    loaded: Sequence[LoadedImage]
    tested: set[str]
    level: str
    planes: ControlPlanes
    crds: Path | None
    say: Callable[[str], None]


@dataclass(frozen=True)
class Definition:
    """The checks beyond the audit, and how to run them."""

    holds_ray: bool = False
    standard: Callable[[Contents], Sequence[Check[Any]]] = lambda expected: ()
    full: Sequence[Check[Any]] = ()
    run: Callable[[Run], list[Result]] | None = None


def _run_ray(run: Run) -> list[Result]:
    return order.run(run.lab, run.loaded, run.tested, run.level, run.planes, run.say)


def _run_operator(run: Run) -> list[Result]:
    run.say("operator")
    each = tasks.each(lambda loaded: operator_checks.run(run.lab, loaded, run.level, run.planes, run.crds), run.loaded)
    return [result for results in each for result in results]


SUITES = {
    "audit": Definition(),
    "ray": Definition(True, order.standard_checks, order.full_checks(), _run_ray),
    "operator": Definition(False, lambda expected: operator_checks.STANDARD, operator_checks.FULL, _run_operator),
}
"""By `Image.suite`."""


def _settings(contents: Contents) -> dict[str, object]:
    """What the matrix sets for a check. Another setting makes it another check."""
    own = {f"own-{check.name}": check.model_dump(mode="json") for check in contents.checks}
    return {
        "elf-machine": contents.allow_foreign,
        "size-budget": contents.size_budget_mb,
        "secrets": contents.files,
        **own,
    }


def checks_of(image: Image) -> Suite:
    """Every check that the image can be put to, with its version and level."""
    definition, settings = SUITES[image.suite], _settings(image.contents)

    def required(checks: Sequence[Check[Any]], level: str, *, pair: bool = False) -> list[Required]:
        found = []
        for check in checks:
            setting = settings.get(check.name)
            version = f"{check.version}-{files.hash_value(setting)[:12]}" if setting else check.version
            found.append(Required(check.name, version, level, pair))
        return found

    pairs = audit.pair_checks(is_ray=definition.holds_ray) if len(image.architectures) > 1 else ()
    checks = (
        *required(audit.single_checks(is_ray=definition.holds_ray), "quick"),
        *required(pairs, "quick", pair=True),
        *required(definition.standard(image.contents), "standard"),
        *required(definition.full, "full"),
    )
    return Suite(checks, format1.suite(image.contents))


def suite_of(image: Image) -> str:
    """A hash of the image's checks and their versions."""
    return checks_of(image).id
