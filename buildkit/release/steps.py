"""The commands that span several steps: build, smoke, publish and release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit import kinds, lock
from buildkit.build import receipts, render
from buildkit.build.receipts import Receipt
from buildkit.errors import BadInput, Failure
from buildkit.plan import by_image
from buildkit.plan.images import Target
from buildkit.publish import Outcome, Publisher, lists, supply
from buildkit.publish.supply import Signer
from buildkit.release import comparing, destination, preflight, rehearsal, scanning
from buildkit.release.local_registry import ensure_running, is_default
from buildkit.release.pipeline import Pipeline
from buildkit.release.verifying import verify_image
from buildkit.results import Result, failures
from buildkit.smoke.suite import checks_of
from buildkit.util import tasks

if TYPE_CHECKING:
    from buildkit.e2e import Options as E2eOptions


@dataclass(frozen=True)
class Policy:
    """How to publish."""

    dry_run: bool = False
    stage: bool = False
    """Upload the selected targets by digest, and leave the tags to a later job."""
    overwrite: bool = False
    signer: Signer | None = None
    e2e: "E2eOptions | None" = None
    """With these, `release` lets tags wait until each image has run under an operator."""
    scan: bool = False
    """Let tags wait until each image has passed a scan for known vulnerabilities."""


def read_receipts(folder: Path) -> dict[str, Receipt]:
    """Receipts from other machines, in a folder or its subfolders."""
    found: dict[str, Receipt] = {}
    for path in sorted(folder.rglob("*.json")):
        receipt = receipts.read(path)
        if found.setdefault(receipt.target, receipt) != receipt:
            raise BadInput(f"{folder} holds two different receipts for {receipt.target}.", "Keep one run's only.")
    return found


def publisher(pipeline: Pipeline, policy: Policy) -> Publisher:
    """On the default local registry, version tags may change unasked."""
    project = pipeline.project
    overwrite = policy.overwrite or is_default(project.named_registry)
    return Publisher(project.registries, pipeline.uploader, project.progress, overwrite, policy.signer)


def _with_signer_ready(pipeline: Pipeline, policy: Policy) -> Policy:
    """Find out first what syft and cosign lack, while the user is still there to give a password."""
    if pipeline.options.sbom:
        supply.require("syft")
    if policy.signer is None or policy.stage:
        return policy
    supply.require("cosign")
    return policy if policy.dry_run else replace(policy, signer=policy.signer.prepared(pipeline.project.progress))


def _at_a_registry(pipeline: Pipeline, targets: Sequence[Target], policy: Policy) -> list[Target]:
    """The targets, with a destination that answers. The default one may have had to move to another port."""
    project = pipeline.project
    ensure_running(project, lambda: pipeline.engine)
    destination.require_registry(project, project.registries)
    placed = [replace(target, image=project.at_destination(target.image)) for target in targets]
    for target in placed:
        pipeline.repository(target.image).access.intent = "rehearse" if policy.dry_run else "push"
    return placed


def _outcomes(
    pipeline: Pipeline,
    targets: Sequence[Target],
    problems: Mapping[str, str],
    policy: Policy,
    given: Mapping[str, Receipt] | None,
) -> list[Outcome]:
    """Tags need every architecture of an image, however few were selected."""
    outcomes = []
    for image, own in by_image(targets):
        outcome = pipeline.outcome(image, own if policy.stage else image.targets, given)
        outcome.problem = problems.get(image.id) or (outcome.problem and f"{outcome.problem}. None of its tags moved.")
        outcomes.append(outcome)
        for receipt in outcome.receipts.values():
            pipeline.review(receipt)
    return outcomes


def _complete(pipeline: Pipeline, outcome: Outcome) -> None:
    """Do what had to wait until all architectures were at hand."""
    try:
        outcome.receipts = pipeline.compare(outcome.image, outcome.receipts)
        if objections := pipeline.objections(outcome, alone=False):
            raise Failure(f"{'; '.join(objections)}. None of its tags moved.")
        for target in outcome.image.targets:
            outcome.receipts[target.arch] = pipeline.describe(target, outcome.receipts[target.arch])
    except Failure as error:
        outcome.problem = str(error)


def _tag(pipeline: Pipeline, outcomes: Sequence[Outcome], policy: Policy) -> None:
    for outcome in outcomes:
        if not outcome.problem:
            _complete(pipeline, outcome)
    if policy.scan:
        scanning.hold_back(pipeline, outcomes)
    publisher(pipeline, policy).publish(outcomes, dry_run=policy.dry_run)
    comparing.add_diffs(pipeline.project, outcomes)


def build(pipeline: Pipeline, targets: Sequence[Target]) -> tuple[list[Target], dict[str, str]]:
    """Build the targets that the store lacks. Return those, and the problems by image."""
    needed = [target for target in targets if pipeline.options.force or not pipeline.is_stored(target)]
    if needed:
        preflight.require(pipeline, needed, ())
    return needed, pipeline.run(needed, (pipeline.build, needed))


def smoke(pipeline: Pipeline, targets: Sequence[Target]) -> list[Result]:
    """Run what is open of the level. Return its results, earlier ones too, and the failures that stand above it."""
    level, progress = pipeline.options.level, pipeline.project.progress
    needed = [target for target in targets if pipeline.level_to_run(target)]
    if any(pipeline.level_to_run(target) != "quick" for target in needed):
        preflight.require(pipeline, (), needed)
    if len(needed) < len(targets):
        progress.note(f"Passed already, and not run again without --force: {len(targets) - len(needed)}.")
    problems = pipeline.run(needed, (pipeline.smoke, needed))
    results = [Result(image_id, "run", "failed", "static", 0.0, problem) for image_id, problem in problems.items()]
    for target in targets:
        receipt = pipeline.receipt(target)
        if receipt and (evidence := receipt.evidence) and target.image.id not in problems:
            results += checks_of(target.image).shown(evidence, level)
            if evidence.inherited:
                results.append(lists.note(target.id, evidence.level))
    return results


def publish(
    pipeline: Pipeline, targets: Sequence[Target], policy: Policy, given: Mapping[str, Receipt] | None = None
) -> list[Outcome]:
    """Publish what has passed. `given` holds other machines' receipts, to use instead of the project's."""
    policy = _with_signer_ready(pipeline, policy)
    targets = _at_a_registry(pipeline, targets, policy)
    staged = targets if policy.stage and not policy.dry_run else ()
    outcomes = _outcomes(pipeline, targets, pipeline.run(staged, (pipeline.stage, staged)), policy, given)
    if not policy.stage:
        _tag(pipeline, outcomes, policy)
    return outcomes


def release(pipeline: Pipeline, targets: Sequence[Target], policy: Policy) -> list[Outcome]:
    """Lock, render, build, smoke, publish and verify, skipping what is current."""
    project = pipeline.project
    policy = _with_signer_ready(pipeline, policy)
    if policy.scan and not policy.stage:
        scanning.warn_early(pipeline)
    beside = rehearsal.prepare(pipeline, policy.e2e) if policy.e2e else []
    images = [image for image, _ in by_image([*targets, *beside])]
    for warning in kinds.warnings(images):
        project.progress.warn(warning)
    lock.update(project, images)
    render.write(project, images)
    targets = _at_a_registry(pipeline, targets, policy)

    is_at_hand = pipeline.is_stored if policy.e2e else pipeline.is_built  # a node takes its images from the store
    to_build = [target for target in targets if pipeline.options.force or not is_at_hand(target)]
    to_test = [target for target in targets if pipeline.level_to_run(target)]
    to_work = [*to_build, *to_test]
    if to_work:
        preflight.require(pipeline, to_build, to_test, pushes=not policy.dry_run)
    else:
        project.progress.note("every target is built and tested already")

    to_stage = () if policy.dry_run else targets if policy.stage else to_work
    problems = pipeline.run(targets, (pipeline.build, to_build), (pipeline.smoke, to_work), (pipeline.stage, to_stage))
    outcomes = _outcomes(pipeline, targets, problems, policy, None)
    if policy.stage:
        return outcomes
    if policy.e2e:
        _, unbuilt = build(pipeline, beside)
        rehearsal.run(pipeline, outcomes, policy.e2e, unbuilt)
    _tag(pipeline, outcomes, policy)

    def confirm(outcome: Outcome) -> None:
        wrong = failures(verify_image(pipeline, outcome.image))
        outcome.problem = "; ".join(f"{result.target}: {result.detail}" for result in wrong) or None

    if not policy.dry_run:
        tasks.each(confirm, [outcome for outcome in outcomes if not outcome.problem], limit=2)
    return outcomes
