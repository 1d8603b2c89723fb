"""Findings become results, by the matrix's threshold and exceptions."""

from collections.abc import Mapping
from datetime import date
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from buildkit.checks.scan.fixes import PatchEffect
from buildkit.checks.scan.grype import Vulnerability, clean
from buildkit.lock.project_locks import ProjectUpdate
from buildkit.matrix.model import Scan, ScanException
from buildkit.matrix.plan.images import Target
from buildkit.matrix.values import SEVERITIES
from buildkit.results import Result, Status

_PATCH = "Run `ray-buildkit patch`, and release again."
_EXCUSE = "If it cannot harm you, list it under scan.exceptions with a reason and an end date."


def _covers(exception: ScanException, finding: Vulnerability, target: Target) -> bool:
    if exception.id.lower() not in {name.lower() for name in (finding.id, *finding.aliases)}:
        return False
    if exception.package and canonicalize_name(clean(exception.package)) != canonicalize_name(finding.package):
        return False
    return any(fnmatchcase(name, glob) for glob in exception.images or ("*",) for name in (target.id, target.image.id))


def _standing(finding: Vulnerability, target: Target, rules: Scan, today: date) -> tuple[Status, str]:
    if finding.severity not in SEVERITIES:
        return "warned", "Nobody has rated it yet."
    if finding.rank < SEVERITIES.index(rules.fail_on):
        return "warned", f"It is below {rules.fail_on}."
    if not finding.fixed_in and not rules.fail_unfixed:
        return "warned", "scan.fail_unfixed is off."
    covering = [exception for exception in rules.exceptions if _covers(exception, finding, target)]
    latest = max(covering, key=lambda exception: exception.until, default=None)
    if latest is None:
        return "failed", ""
    if latest.until < today:
        return "failed", f"Its exception ended on {latest.until}: {latest.reason}"
    return "warned", f"Excused until {latest.until}: {latest.reason}"


def fails(finding: Vulnerability, target: Target, rules: Scan, today: date) -> bool:
    """Whether the finding holds the image back."""
    return _standing(finding, target, rules, today)[0] == "failed"


def _project_remedy(finding: Vulnerability, effect: PatchEffect, project: ProjectUpdate) -> str:
    name = canonicalize_name(finding.inside or finding.package)
    if not project.has_tool:
        return f"Move {name} in {project.lock_file} with the tool that wrote that file. {_EXCUSE}"
    if effect.fixes_it is False:
        return f"Allow a newer {name} in the project's requirements, and run `{project.commands[name]}`. {_EXCUSE}"
    how = (
        f"Run `ray-buildkit patch --project`, or `{project.commands[name]}` for this package alone, and release again."
    )
    return how if effect.fixes_it else f"{how} {_EXCUSE}"


def _remedy(finding: Vulnerability, effect: PatchEffect) -> str:
    if effect.project and finding.fixed_in:
        return _project_remedy(finding, effect, effect.project)
    if effect.fixes_it:
        return _PATCH
    if effect.fixes_it is None:
        return f"Try `ray-buildkit patch`. {_EXCUSE}"
    if finding.inside:
        return f"Take a newer {finding.inside}. {_EXCUSE}"
    if finding.fixed_in:
        return f"If a pin holds {finding.package} below {finding.fixed_in[0]}, remove that pin. {_EXCUSE}"
    return _EXCUSE


def _metrics(effect: PatchEffect | None) -> dict[str, float]:
    if effect is None or effect.fixes_it is None:
        return {}
    if effect.project:
        return {"patch_mends": 0.0, "patch_project_mends": float(effect.fixes_it)}
    return {"patch_mends": float(effect.fixes_it)}


def _name(finding: Vulnerability) -> str:
    return f"{finding.id} in {finding.package}" + (f" inside {finding.inside}" if finding.inside else "")


def _result(finding: Vulnerability, effect: PatchEffect | None, target: Target, rules: Scan, today: date) -> Result:
    status, why = _standing(finding, target, rules, today)
    also = f" ({', '.join(finding.aliases)})" if finding.aliases else ""
    fix = f"is fixed in {', '.join(finding.fixed_in)}" if finding.fixed_in else "has no fix"
    about = f"{finding.severity}{also}: {finding.package} {finding.version} {fix}."
    detail = " ".join(str(part) for part in (about, effect, why) if part)
    remedy = _remedy(finding, effect) if effect and status == "failed" else ""
    return Result(target.id, _name(finding), status, "static", 0.0, detail, remedy, _metrics(effect))


def judge(found: Mapping[Vulnerability, PatchEffect | None], target: Target, rules: Scan, today: date) -> list[Result]:
    """The failures first, and the worst first. What syft found twice, as a program and as a package, stands once."""
    results: dict[tuple[str, str, Status], Result] = {}
    for finding in sorted(found, key=lambda each: (-each.rank, each.package, each.id, each.kind == "binary")):
        result = _result(finding, found[finding], target, rules, today)
        results.setdefault((result.check, finding.version, result.status), result)
    return sorted(results.values(), key=lambda result: result.status != "failed")
