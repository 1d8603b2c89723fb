"""Known vulnerabilities of built targets, by grype. No result is kept as evidence, since the database changes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from buildkit import lock
from buildkit.checks.scan import fixes, sbom, verdicts
from buildkit.checks.scan.fixes import PatchEffect
from buildkit.checks.scan.grype import Scanner, Vulnerability
from buildkit.checks.scan.sbom import Sbom
from buildkit.errors import BuildkitError, Failure, NotReady
from buildkit.matrix.model import Scan
from buildkit.matrix.plan import by_image
from buildkit.matrix.plan.images import Target
from buildkit.results import Result, Status
from buildkit.state.project import Project

__all__ = ["SUMMARY", "Scanner", "run"]

SUMMARY = "scan"
"""The name of the result that is no finding."""


@dataclass(frozen=True)
class _Scanned:
    target: Target
    document: Sbom
    findings: list[Vulnerability]
    seconds: float


def _not_run(target: Target, error: BuildkitError) -> Result:
    return Result(target.id, SUMMARY, "skipped", "static", 0.0, error.cause, error.remedy, reason="could not run")


def _scan(scanner: Scanner, target: Target, sbom_of: Callable[[Target], Sbom]) -> _Scanned:
    started, document = time.monotonic(), sbom_of(target)
    if not sbom.packages(document):
        raise Failure("its SBOM lists no package, so there is nothing to look up.", "See what `syft` finds in it.")
    return _Scanned(target, document, scanner.findings(document), round(time.monotonic() - started, 2))


def _effects(
    project: Project, scanner: Scanner, affected: Sequence[_Scanned]
) -> dict[str, dict[Vulnerability, PatchEffect]]:
    """Return the effects by target. This resolves the images' locks again, which needs the network and Docker."""
    if not affected:
        return {}
    try:
        update = lock.outdated(project, [image for image, _ in by_image([each.target for each in affected])])
        effects = {}
        for each in affected:
            image_id, arch = each.target.image.id, each.target.arch
            moved, own = update.moved.get(image_id, {}), update.project.get(image_id)
            effects[each.target.id] = fixes.patch_effects(scanner, each.document, each.findings, moved, arch, own)
        return effects
    except BuildkitError as error:
        project.progress.warn(f"cannot tell what `patch` would move: {error}")
        unknown = PatchEffect(None, "`outdated` could not run")
        return {each.target.id: dict.fromkeys(each.findings, unknown) for each in affected}


def _summary(scanner: Scanner, scanned: _Scanned, results: Sequence[Result]) -> Result:
    count, failing = len(sbom.packages(scanned.document)), sum(result.status == "failed" for result in results)
    detail = (
        f"{count} packages, against grype's database of {scanner.built:%Y-%m-%d}. "
        f"Findings: {len(results)}, of which {failing} fail."
    )
    metrics = {"packages": count, "findings": len(results)}
    status: Status = "failed" if failing else "passed"
    return Result(scanned.target.id, SUMMARY, status, "static", scanned.seconds, detail, metrics=metrics)


def run(project: Project, targets: Sequence[Target], sbom_of: Callable[[Target], Sbom], rules: Scan) -> list[Result]:
    """For each target, one result a finding, and then the result `scan`, which sums them up."""
    try:
        scanner = Scanner.find(rules.max_database_age_days)
    except NotReady as error:
        return [_not_run(target, error) for target in targets]
    scans, results = [], {}
    for target in targets:
        try:
            with project.progress.step(f"scan {target.id}"):
                scans.append(_scan(scanner, target, sbom_of))
        except (Failure, NotReady) as error:
            results[target.id] = [_not_run(target, error)]
    today = datetime.now(UTC).date()
    failing = [each for each in scans if any(verdicts.fails(one, each.target, rules, today) for one in each.findings)]
    effects = _effects(project, scanner, failing)
    for scanned in scans:
        found = effects.get(scanned.target.id) or dict.fromkeys(scanned.findings)
        judged = verdicts.judge(found, scanned.target, rules, today)
        results[scanned.target.id] = [*judged, _summary(scanner, scanned, judged)]
    return [result for target in targets for result in results[target.id]]
