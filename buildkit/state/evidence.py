"""Evidence by check and digest: a run adds to it, and a level is proved only if each of its checks is settled."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from buildkit.results import LEVELS, Demand, Demands, Result, covers, failures
from buildkit.state.receipts import Evidence
from buildkit.util import files

UNPROVED = "none"
"""The level of evidence that proves none."""


@dataclass(frozen=True)
class Required:
    """A check that an image must settle."""

    name: str
    version: str
    """The check's own, and after a '-' a hash of what the matrix sets for it."""
    level: str
    pair: bool = False
    """It compares the architectures, so it may wait until all of them are built."""


@dataclass(frozen=True)
class Suite:
    """The checks of one image, at every level."""

    checks: tuple[Required, ...]

    @cached_property
    def id(self) -> str:
        return files.hash_value([(check.name, check.version) for check in self.checks])

    def at(self, level: str) -> list[Required]:
        return [check for check in self.checks if covers(level, check.level)]

    def standing_failures(self, evidence: Evidence | None) -> list[Result]:
        """A failure stands, whatever its level and version, until its check passes or leaves the matrix."""
        names = {check.name for check in self.checks}
        return [result for result in failures(evidence.results if evidence else ()) if result.check in names]

    def unsettled(self, evidence: Evidence | None, level: str) -> list[Required]:
        """The checks of a level that have failed, or have no result in today's version."""
        known = settled(evidence) if evidence else {}
        return [check for check in self.at(level) if known.get(check.name) != check.version]

    def shown(self, evidence: Evidence | None, level: str) -> list[Result]:
        """The results of a level, and the failures that stand at others."""
        names = {check.name for check in self.at(level)} | {result.check for result in self.standing_failures(evidence)}
        return [result for result in (evidence.results if evidence else ()) if result.check in names]

    def objection(self, evidence: Evidence | None, level: str, *, alone: bool = False) -> str | None:
        """Why this does not prove a pass at `level`; None if it does. `alone` lets the pair checks wait."""
        if evidence is None or not (evidence.results or evidence.inherited):
            return "is untested"
        if broken := self.standing_failures(evidence):
            names, needed = ", ".join(result.check for result in broken), self._level_of(broken)
            rerun = "" if covers(level, needed) else f", which stands until `smoke --level {needed}` passes it"
            return f"failed {names}{rerun}"
        missing = [check for check in self.unsettled(evidence, level) if not (alone and check.pair)]
        if not missing:
            return None
        result = next((result for result in evidence.results if result.check == missing[0].name), None)
        if result and result.reason and not result.settles:
            return f"has no verdict on {result.check} ({result.reason}: {result.detail})"
        proved = self._proved(evidence)
        if result is None and proved != UNPROVED and not covers(proved, level) and evidence.level == proved:
            return f"was tested only at level {proved}"
        return f"was tested with other checks: it has no result of today's {missing[0].name}"

    def _level_of(self, results: Iterable[Result]) -> str:
        names = {result.check for result in results}
        return max((check.level for check in self.checks if check.name in names), key=LEVELS.index)

    def _proved(self, evidence: Evidence) -> str:
        """A level that adds no check to the one below is not claimed."""
        proved = UNPROVED
        for level in LEVELS:
            if not all(check.pair for check in self.unsettled(evidence, level)):
                break
            if any(check.level == level for check in self.checks):
                proved = level
        return proved

    def add(self, evidence: Evidence | None, digest: str, results: Iterable[Result], seconds: float = 0.0) -> Evidence:
        """The evidence with a run's results. A skip replaces no verdict of the same version."""
        before = evidence or Evidence(digest, UNPROVED, self.id, ())
        today = {check.name: check.version for check in self.checks}
        kept, versions = {result.check: result for result in before.results}, dict(before.versions)
        for result in results:
            old, is_same = kept.get(result.check), versions.get(result.check) == today.get(result.check)
            if result.check in today and (old is None or _replaces(result, old, is_same=is_same)):
                kept[result.check], versions[result.check] = result, today[result.check]
        ordered = tuple(kept[name] for name in today if name in kept)
        after = replace(
            before,
            suite=self.id,
            results=ordered,
            seconds=round(before.seconds + seconds, 1),
            versions={result.check: versions.get(result.check, "") for result in ordered},
        )
        broken = self.standing_failures(after)
        return replace(after, level=self._level_of(broken) if broken else self._proved(after))

    def inherit(self, evidence: Evidence | None, published: Evidence) -> Evidence:
        """The evidence with what a published list says of the same digest. A failure seen here still stands."""
        local = self.add(evidence, published.digest, ())
        inherited = {**local.inherited, **published.inherited}
        relies_on = (*local.relies_on, *published.relies_on)
        kept = {name: each for name, each in local.inherited_demands.items() if name not in published.inherited}
        local = replace(local, inherited_demands={**kept, **published.inherited_demands})
        return self.add(replace(local, inherited=inherited, relies_on=relies_on), published.digest, ())

    def demands(self, all_evidence: Iterable[Evidence | None]) -> Demands:
        """What an app asked of Ray on any of its architectures, in checks as the matrix sets them today."""
        today = {check.name: check.version for check in self.checks}
        found: dict[str, list[Demand]] = defaultdict(list)
        for evidence in filter(None, all_evidence):
            for name, reported in demands_in(evidence).items():
                if settled(evidence)[name] == today.get(name):
                    found[name] += [demand for demand in reported if demand not in found[name]]
        return {name: tuple(reported) for name, reported in found.items()}


def settled(evidence: Evidence) -> dict[str, str]:
    """Each check that has no more to say against the digest, with its version."""
    versions = evidence.versions
    own = {
        result.check: versions[result.check]
        for result in evidence.results
        if result.settles and result.check in versions
    }
    broken = {result.check for result in failures(evidence.results)}
    return {name: version for name, version in {**evidence.inherited, **own}.items() if name not in broken}


def demands_in(evidence: Evidence) -> Demands:
    """What the app asked of Ray in each settled check. Where this machine's run has no report, the list's stands."""
    versions, found = settled(evidence), {}
    for name, reported in evidence.inherited_demands.items():
        if name in versions and versions[name] == evidence.inherited.get(name):
            found[name] = reported
    own = (result for result in evidence.results if result.settles and result.check in evidence.versions)
    return found | {result.check: result.demands for result in own if result.demands is not None}


def _replaces(new: Result, old: Result, *, is_same: bool) -> bool:
    if new.status != "skipped":
        return True
    if new.settles:
        return not is_same or old.status == "skipped"
    return old.status != "failed" and not (is_same and old.settles)
