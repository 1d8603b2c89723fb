"""What an image must pass after its smoke test, before its tags move.

A gate returns Results. `apply_verdict` alone turns Results into a reason to hold an image back.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from buildkit.checks import audit, scan
from buildkit.checks.audit import lookup
from buildkit.checks.scan.sbom import Sbom
from buildkit.checks.smoke.suite import SUITES, checks_of
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput, Failure, NotReady, first_few, suggest
from buildkit.matrix.plan.images import Target
from buildkit.matrix.values import SEVERITIES
from buildkit.release import local_registry
from buildkit.release.outcomes import NO_TAG_MOVED, with_results
from buildkit.release.publish import Outcome, sbom
from buildkit.results import Result, failures, not_run
from buildkit.state.current import Builds, NotBuilt
from buildkit.state.project import Project

if TYPE_CHECKING:
    from buildkit.checks.e2e import E2eOptions


def apply_verdict(outcome: Outcome, gate: str, results: Sequence[Result]) -> None:
    """Hold the image back unless every result settles its check. A check that could not run is no pass."""
    unsettled = failures(results) or [result for result in results if not result.settles]
    if not unsettled:
        return
    first, names = unsettled[0], first_few(list(dict.fromkeys(result.check for result in unsettled)))
    said = f"{gate} {first.reason or 'failed'} {names}: {first.detail.rstrip('.')}"
    outcome.problem = f"{said}. {NO_TAG_MOVED}"
    outcome.not_ready = not failures(results) and bool(not_run(results))


def compare_gate(builds: Builds, outcome: Outcome) -> list[Result]:
    """Run the checks that had to wait until all architectures were built, and add them to the evidence."""
    image, project, suite = outcome.image, builds.project, checks_of(outcome.image)
    receipts = dict(outcome.receipts)
    waiting = {check.name for each in receipts.values() for check in suite.unsettled(each.evidence, "quick")}
    if not waiting:
        return []
    with project.progress.step(f"compare the architectures of {image.id}"):
        sources = [lookup.of_build(builds, builds.require(target)) for target in image.targets]
        _, results = audit.examine(sources, receipts, is_ray=SUITES[image.suite].holds_ray)
    for arch, receipt in receipts.items():
        outcome.receipts[arch] = with_results(image, receipt, results)
        if project.receipts.get(receipt.target) == receipt:
            project.save(outcome.receipts[arch])
    return [result for result in results if result.check in waiting]


def operator_targets(project: Project, engine: Engine, options: "E2eOptions") -> list[Target]:
    """Return what must be built for the e2e gate, whether or not it was selected."""
    from buildkit.checks import e2e

    operator = None if options.operator_image else e2e.own_operator(project)
    return [target for target in operator.targets if target.arch == engine.info.arch] if operator else []


def e2e_gate(builds: Builds, outcome: Outcome, options: "E2eOptions") -> list[Result]:
    """Run an image that holds Ray under the operator."""
    from buildkit.checks import e2e

    return e2e.run(builds.project, [outcome.image], options, builds)


def _sbom_of(builds: Builds, target: Target) -> Sbom:
    """Return the attached SBOM, which spares reading the layers, or else a new one that is not attached."""
    try:
        build = builds.require(target)
    except NotBuilt as error:  # the scan of this target could not run, and those of the others go on
        raise Failure(error.cause, error.remedy) from None
    attached = build.receipt.attachments.get("sbom")
    if attached and (content := builds.holder(target.image, attached)):
        return sbom.read_sbom(content, attached)
    return sbom.make_sbom(builds.project.store, build.content, build.receipt)


def scan_targets(builds: Builds, targets: Sequence[Target], fail_on: str | None = None) -> list[Result]:
    """Scan built or published targets. `fail_on` replaces the matrix's threshold."""
    project = builds.project
    if fail_on and fail_on not in SEVERITIES:
        raise BadInput(f"{fail_on!r} is not a severity.", suggest(fail_on, SEVERITIES))
    rules = project.matrix.scan.model_copy(update={"fail_on": fail_on} if fail_on else {})
    if not all(map(builds.is_stored, targets)):
        local_registry.relocate(project)
        targets = project.plan.again(targets)
    return scan.run(project, targets, partial(_sbom_of, builds), rules)


def warn_if_scan_cannot_run(project: Project) -> None:
    """Say before the builds that the scan could not run, so that there is time to fix that."""
    try:
        scan.Scanner.find(project.matrix.scan.max_database_age_days)
    except NotReady as error:
        project.progress.warn(f"{error.cause} {error.remedy} Until then, no tag can move.")


def scan_gate(builds: Builds, outcome: Outcome) -> list[Result]:
    """Look for known vulnerabilities in each architecture of an image."""
    project = builds.project
    return scan.run(project, outcome.image.targets, partial(_sbom_of, builds), project.matrix.scan)
