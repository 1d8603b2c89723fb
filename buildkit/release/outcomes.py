"""Judge an image by its receipts: is each target built from today's inputs, and has it passed?"""

from collections.abc import Sequence
from dataclasses import replace

from buildkit.checks.smoke.suite import checks_of
from buildkit.matrix.plan.images import Image, Target
from buildkit.release.publish import Outcome
from buildkit.results import Result, failures, not_run
from buildkit.state import own_source
from buildkit.state.current import Builds
from buildkit.state.evidence import Suite
from buildkit.state.receipts import Receipt

NO_TAG_MOVED = "None of its tags moved."


def with_results(
    image: Image, receipt: Receipt, results: Sequence[Result], seconds: float = 0.0, suite: Suite | None = None
) -> Receipt:
    """Add those of a run's results that are about the receipt's target to its evidence. `suite` is what the run had."""
    own = [result for result in results if result.target == receipt.target]
    before = with_failures_dated(receipt).evidence
    return replace(receipt, smoke=(suite or checks_of(image)).add(before, receipt.image.digest, own, seconds))


def _dated(result: Result) -> Result:
    if result.status != "failed" or result.from_earlier_run:
        return result
    return replace(result, detail=f"in an earlier run: {result.detail}", from_earlier_run=True)


def with_failures_dated(receipt: Receipt) -> Receipt:
    """Mark the failures so far as those of an earlier run. They stand until their checks have been run again."""
    if (evidence := receipt.evidence) is None:
        return receipt
    return replace(receipt, smoke=replace(evidence, results=tuple(map(_dated, evidence.results))))


def objections(outcome: Outcome, level: str, *, alone: bool) -> list[str]:
    """Say what the evidence leaves unproved. With `alone`, the checks that compare architectures may wait."""
    suite, found = checks_of(outcome.image), []
    for receipt in outcome.receipts.values():
        if objection := suite.objection(receipt.evidence, level, alone=alone):
            found.append(f"{receipt.target} {objection}")
    return found


def outcome_of(builds: Builds, image: Image, targets: Sequence[Target], level: str) -> Outcome:
    """Return the receipts of `targets`, and what keeps them from being published."""
    outcome, unbuilt = Outcome(image), []
    for target in targets:
        if receipt := builds.receipt(target):
            outcome.receipts[target.arch] = receipt
        else:
            unbuilt.append(builds.why_no_receipt(target))
    outcome.ray_version = builds.inputs(image).lock.resolved.get("ray")
    outcome.source = own_source.of(builds.project, image, builds.inputs(image))
    outcome.problem = "; ".join([*unbuilt, *objections(outcome, level, alone=True)]) or None
    suite = checks_of(image)
    shown = [result for receipt in outcome.receipts.values() for result in suite.shown(receipt.evidence, level)]
    outcome.not_ready = bool(not_run(shown)) and not (unbuilt or failures(shown))
    return outcome
