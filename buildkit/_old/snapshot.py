"""Old names of snapshots, fingerprints and receipts."""

from typing import Any

from buildkit._old import Moved, find


def _objection(self: Any, level: str, suite: str) -> str | None:
    smoke = self.evidence
    if smoke is None or not (smoke.results or smoke.inherited):
        return "is untested"
    if not smoke.passed:
        return "failed " + ", ".join(result.check for result in find("results:failures")(smoke.results))
    if smoke.suite != suite:
        return "was tested with other checks"
    is_covered = smoke.level in find("results:LEVELS") and find("results:covers")(smoke.level, level)
    return None if is_covered else f"was tested only at level {smoke.level}"


def _lie_in(self: Any, folder: Any) -> bool:
    return any(folder in path.parents for path in (*self.paths, *self.folders))


MOVED = Moved(
    modules={name: [f"build.{name}"] for name in ("fingerprint", "receipts")},
    names={"cli.generating": {"plan": "cli.planning:plan"}},
    members={
        "build.receipts": {"Receipt.objection": (_objection, "smoke.suite.checks_of(image).objection")},
        "build.outputs": {"Outputs.lie_in": (_lie_in, "build.selection.Selection")},
    },
)
