"""The suites that an image can be put to, and which checks each of their levels has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.checks import audit
from buildkit.checks.audit.matches_lock import key_of
from buildkit.checks.smoke import operator
from buildkit.checks.smoke.app import app_suite
from buildkit.checks.smoke.ray import ray_suite
from buildkit.matrix.model import Contents
from buildkit.matrix.plan.images import Image
from buildkit.results import Check, Result
from buildkit.runtime.kubernetes.helper_images import HelperImages
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.state.evidence import Required, Suite
from buildkit.util import files, tasks
from buildkit.util.progress import Doing


@dataclass(frozen=True)
class SuiteRun:
    """What a suite's running checks are given."""

    lab: Lab
    loaded: Sequence[LoadedImage]
    tested: set[str]
    level: str
    helpers: HelperImages
    crds: Path | None
    doing: Doing
    only_app: bool = False
    """Leave out the checks that `checks_of_ray` names."""
    note: Callable[[str], None] = lambda text: None


@dataclass(frozen=True)
class Definition:
    """The checks beyond the audit, and how to run them."""

    holds_ray: bool = False
    standard: Callable[[Contents], Sequence[Check[Any]]] = lambda expected: ()
    full: Sequence[Check[Any]] = ()
    run: Callable[[SuiteRun], list[Result]] | None = None
    of_app: Callable[[Image], Sequence[Check[Any]]] = lambda image: ()
    """More checks of level standard, which judge what a team has put into the image."""


def _run_ray(run: SuiteRun) -> list[Result]:
    if run.only_app:
        return app_suite.run(run.lab, run.loaded, run.tested, run.doing, run.note)
    return ray_suite.run(run.lab, run.loaded, run.tested, run.level, run.helpers, run.doing, run.note)


def _checks_of_app(image: Image) -> list[Check[Any]]:
    return app_suite.checks_for(image.contents, image).all


def _run_operator(run: SuiteRun) -> list[Result]:
    with run.doing("operator"):
        each = tasks.each(lambda loaded: operator.run(run.lab, loaded, run.level, run.helpers, run.crds), run.loaded)
    return [result for results in each for result in results]


SUITES = {
    "audit": Definition(),
    "ray": Definition(
        True, lambda expected: ray_suite.STANDARD_OF_RAY, ray_suite.full_checks(), _run_ray, _checks_of_app
    ),
    "operator": Definition(False, lambda expected: operator.STANDARD, operator.FULL, _run_operator),
}
"""By `Image.suite`."""


def _settings(image: Image) -> dict[str, object]:
    """What the matrix sets for a check. Another setting makes it another check."""
    contents = image.contents
    return {
        "elf-machine": contents.allow_foreign,
        "size-budget": contents.size_budget_mb,
        "secrets": contents.files,
        "matches-lock": key_of(image) if image.application else None,
        "triton-compiler": "triton" in contents.test.skip_imports,
        **app_suite.settings_of(image),
    }


def checks_of(image: Image) -> Suite:
    """Every check that the image can be put to, with its version and level."""
    definition, settings = SUITES[image.suite], _settings(image)

    def required(checks: Sequence[Check[Any]], level: str, *, pair: bool = False) -> list[Required]:
        found = []
        for check in checks:
            setting = settings.get(check.name)
            version = f"{check.version}-{files.hash_value(setting)[:12]}" if setting else check.version
            found.append(Required(check.name, version, level, pair))
        return found

    pairs = audit.pair_checks(is_ray=definition.holds_ray) if len(image.architectures) > 1 else ()
    sooner = ray_suite.AFTER_REPLACING_VENDORED if image.ray and image.ray.replaces_vendored else ()
    checks = (
        *required(audit.single_checks(is_ray=definition.holds_ray, planned=image), "quick"),
        *required(pairs, "quick", pair=True),
        *required(definition.standard(image.contents), "standard"),
        *required(sooner, "standard"),
        *required(definition.of_app(image), "standard"),
        *required([check for check in definition.full if check not in sooner], "full"),
    )
    return Suite(checks)


def checks_of_ray(image: Image) -> frozenset[str]:
    """Return the names of the checks, at every level, that a run with `only_app` leaves out.

    They judge Ray and its base. The audit, `task` and the checks of the image's own contents are not among them.
    """
    definition = SUITES[image.suite]
    checks = (*definition.standard(image.contents), *definition.full) if definition.holds_ray else ()
    return frozenset(check.name for check in checks) - {app_suite.task.name}
