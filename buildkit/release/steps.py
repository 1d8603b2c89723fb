"""The commands that span several steps: publish, verify and release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit import lock
from buildkit.build import receipts, render
from buildkit.build.receipts import Receipt
from buildkit.errors import BadInput, Failure
from buildkit.plan import by_image
from buildkit.plan.images import Image, Target
from buildkit.publish import Outcome, Publisher, supply
from buildkit.publish.supply import Signer
from buildkit.publish.verify import verify
from buildkit.release.local_registry import ensure_running, is_default
from buildkit.release.pipeline import Pipeline
from buildkit.results import Result, failures
from buildkit.util import tasks


@dataclass(frozen=True)
class Policy:
    dry_run: bool = False
    stage: bool = False
    """Upload the selected targets by digest, and leave the tags to a later job."""
    overwrite: bool = False
    signer: Signer | None = None


def read_receipts(folder: Path) -> dict[str, Receipt]:
    """Receipts from other machines, in a folder or its subfolders."""
    found: dict[str, Receipt] = {}
    for path in sorted(folder.rglob("*.json")):
        receipt = receipts.read(path)
        if found.setdefault(receipt.target, receipt) != receipt:
            raise BadInput(f"{folder} holds two different receipts for {receipt.target}.", "Keep one run's only.")
    return found


def publisher(pipeline: Pipeline, policy: Policy) -> Publisher:
    project = pipeline.project
    overwrite = policy.overwrite or is_default(project.matrix.registry)
    return Publisher(project.registries, pipeline.uploader, project.progress, overwrite, policy.signer)


def _prepare(pipeline: Pipeline, policy: Policy) -> None:
    for program, wanted in (("syft", pipeline.options.sbom), ("cosign", policy.signer and not policy.stage)):
        if wanted:
            supply.require(program)
    ensure_running(pipeline.project, lambda: pipeline.engine)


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
    return outcomes


def _tag(pipeline: Pipeline, outcomes: Sequence[Outcome], policy: Policy) -> None:
    for outcome in outcomes:
        try:
            for target in () if outcome.problem else outcome.image.targets:
                outcome.receipts[target.arch] = pipeline.describe(target, outcome.receipts[target.arch])
        except Failure as error:
            outcome.problem = str(error)
    publisher(pipeline, policy).publish(outcomes, dry_run=policy.dry_run)


def publish(
    pipeline: Pipeline, targets: Sequence[Target], policy: Policy, given: Mapping[str, Receipt] | None = None
) -> list[Outcome]:
    _prepare(pipeline, policy)
    staged = targets if policy.stage and not policy.dry_run else ()
    outcomes = _outcomes(pipeline, targets, pipeline.run(staged, (pipeline.stage, staged)), policy, given)
    if not policy.stage:
        _tag(pipeline, outcomes, policy)
    return outcomes


def verify_image(pipeline: Pipeline, image: Image, given: Mapping[str, Receipt] | None = None) -> list[Result]:
    """Without a receipt at hand, the registry's own record of the inputs and the smoke level stands in."""
    known = pipeline.outcome(image, image.targets, given).receipts
    tested = {}
    for target in image.targets:
        try:
            receipt = known.get(target.arch) or pipeline.published(target)
        except Failure:
            continue  # each tag's own result will say what is wrong
        if receipt and receipt.smoke and receipt.smoke.passed:
            tested[target.arch] = receipt.image.digest
    return verify(pipeline.repository(image), image, tested)


def release(pipeline: Pipeline, targets: Sequence[Target], policy: Policy) -> list[Outcome]:
    project, force = pipeline.project, pipeline.options.force
    images = [image for image, _ in by_image(targets)]
    lock.update(project, images)
    render.write(project, images)
    _prepare(pipeline, policy)

    to_build = [target for target in targets if force or not pipeline.is_built(target)]
    to_test = [target for target in targets if force or not pipeline.is_tested(target)]
    if to_build or to_test:
        from buildkit.release import doctor

        doctor.require(pipeline, to_build, to_test, pushes=not policy.dry_run)
    else:
        project.progress.note("every target is built and tested already")

    def smoke(image: Image, own: Sequence[Target]) -> None:
        # A rebuild that gave the same digest has kept its results.
        if untested := [target for target in own if force or not pipeline.is_tested(target)]:
            pipeline.smoke(image, untested)

    to_stage = () if policy.dry_run else targets if policy.stage else [*to_build, *to_test]
    problems = pipeline.run(
        targets, (pipeline.build, to_build), (smoke, [*to_build, *to_test]), (pipeline.stage, to_stage)
    )
    outcomes = _outcomes(pipeline, targets, problems, policy, None)
    if not policy.stage:
        _tag(pipeline, outcomes, policy)
        published = [] if policy.dry_run else [outcome for outcome in outcomes if not outcome.problem]
        for outcome, results in zip(
            published, tasks.each(lambda o: verify_image(pipeline, o.image), published, 2), strict=True
        ):
            outcome.problem = "; ".join(f"{result.target}: {result.detail}" for result in failures(results)) or None
    return outcomes
