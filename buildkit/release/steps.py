"""The commands that span several steps: build, smoke, publish and release."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from buildkit import lock, recipes
from buildkit.checks.smoke.suite import checks_of
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput, Failure, NotReady
from buildkit.matrix.plan import by_image, environment
from buildkit.matrix.plan.images import Target
from buildkit.release import (
    comparing,
    destination,
    gates,
    own_manifests,
    pinning,
    preflight,
    private_files,
    record,
    tag_guards,
)
from buildkit.release.local_registry import ensure_running, is_default
from buildkit.release.outcomes import NO_TAG_MOVED, outcome_of, with_failures_dated
from buildkit.release.pipeline import Pipeline
from buildkit.release.publish import Outcome, Publisher, programs
from buildkit.release.publish.signing import Signer
from buildkit.release.verifying import verify_image
from buildkit.results import Result, failures
from buildkit.state import published, receipts, render
from buildkit.state.archives import write_archive
from buildkit.state.current import Builds, NotBuilt
from buildkit.state.receipts import Receipt
from buildkit.util import files, tasks

if TYPE_CHECKING:
    from buildkit.checks.e2e import E2eOptions


@dataclass(frozen=True)
class Policy:
    """How to publish."""

    dry_run: bool = False
    stage: bool = False
    """Upload the selected targets by digest, and leave the tags to a later job."""
    overwrite: bool = False
    signer: Signer | None = None
    e2e: "E2eOptions | None" = None
    """With these, tags wait until each image has run under an operator."""
    scan: bool = False
    """Let tags wait until each image has passed a scan for known vulnerabilities."""
    summary: Path | None = None
    """A file to which a summary in Markdown is appended."""
    outputs: Path | None = None
    """A file to which the published references and digests are appended, as NAME=VALUE lines for CI."""
    pin: bool = False
    """Write the published tag and digest into each app's `deploy` files."""


class Built(list[Receipt]):
    """The receipt of each selected target that has a build, and what the run did."""

    def __init__(self, found: Iterable[Receipt], new: set[str], problems: dict[str, str], loaded: list[str]) -> None:
        super().__init__(found)
        self.new = new
        """The ids of the targets that were not current."""
        self.problems = problems
        """Why an image could not be built, by its id."""
        self.loaded = loaded
        """The names under which images were put into the engine."""


class Released(list[Outcome]):
    """The outcome of each image, and what was written about them."""

    def __init__(self, outcomes: Iterable[Outcome], made: dict[str, Any], folder: Path) -> None:
        super().__init__(outcomes)
        self.record = made
        """The content of release.json."""
        self.folder = folder
        """Where the record, the report and the deploy files are."""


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
        programs.require("syft")
    if policy.signer is None:
        return policy
    if pipeline.options.cache not in (None, "gha"):
        raise BadInput(
            "--cache names a repository that anyone who may push can write to, and this run signs what it builds.",
            "Leave --cache out. The layers of signed images are reused without it.",
        )
    signs = not (policy.stage or policy.dry_run)
    return replace(policy, signer=policy.signer.prepared(pipeline.project.progress, signs=signs))


def _at_a_registry(pipeline: Pipeline, targets: Sequence[Target], policy: Policy) -> list[Target]:
    """The targets, with a destination that answers. The default one may have had to move to another port."""
    project = pipeline.project
    private_files.before_publishing(pipeline.builds, targets)
    ensure_running(project, lambda: pipeline.engine)
    destination.require_registry(project, project.registries)
    placed = project.plan.again(targets)
    for target in placed:
        pipeline.repository(target.image).access.intent = "dry run" if policy.dry_run else "push"
    tag_guards.trust_only(project, policy.signer)
    if policy.pin:
        pinning.require_pinnable([image for image, _ in by_image(placed)], project.plan.images)
    return placed


def _prepared(pipeline: Pipeline, targets: Sequence[Target], policy: Policy) -> Policy:
    """Refuse, before any work, a policy that cannot be followed."""
    if policy.stage and (policy.scan or policy.e2e):
        raise BadInput(
            "a scan or e2e holds tags back, and staging writes none.", "Ask for it in the job that publishes."
        )
    if policy.pin and (policy.stage or policy.dry_run):
        raise BadInput("--pin writes the published digest, and this run writes no tag.", "Leave --pin out.")
    tag_guards.require_committed(pipeline.project, [image for image, _ in by_image(targets)])
    for option, path in (("--summary", policy.summary), ("--outputs", policy.outputs)):
        if path:
            files.require_writable(path, option)
            pipeline.project.outputs.add([path])
    if policy.e2e:
        from buildkit.checks import e2e

        e2e.preflight(pipeline.project, policy.e2e)
        environment.require(target.image for target in targets)
    return _with_signer_ready(pipeline, policy)


def _outcomes(
    pipeline: Pipeline, builds: Builds, targets: Sequence[Target], problems: Mapping[str, str], policy: Policy
) -> list[Outcome]:
    """Tags need every architecture of an image, however few were selected."""
    outcomes = []
    for image, own in by_image(targets):
        outcome = outcome_of(builds, image, own if policy.stage else image.targets, pipeline.options.level)
        outcome.problem = problems.get(image.id) or (outcome.problem and f"{outcome.problem}. {NO_TAG_MOVED}")
        outcomes.append(outcome)
    return outcomes


def _pass_gates(pipeline: Pipeline, builds: Builds, outcome: Outcome, policy: Policy) -> None:
    """The quick gates come first, and the first that holds the image back is the last to run."""
    gates.apply_verdict(outcome, "the comparison of its architectures", gates.compare_gate(builds, outcome))
    if not outcome.problem:
        gates.apply_verdict(outcome, "the check of its manifests", own_manifests.manifests_gate(builds, outcome))
    if not outcome.problem:
        for target in outcome.image.targets:
            outcome.receipts[target.arch] = pipeline.attachments.complete(target, outcome.receipts[target.arch])
    if policy.scan and not outcome.problem:
        outcome.scan = gates.scan_gate(builds, outcome)
        gates.apply_verdict(outcome, "the scan", outcome.scan)
    if policy.e2e and outcome.image.ray and not outcome.problem:
        outcome.e2e = gates.e2e_gate(builds, outcome, policy.e2e)
        gates.apply_verdict(outcome, "e2e", outcome.e2e)


def _tag(pipeline: Pipeline, builds: Builds, outcomes: Sequence[Outcome], policy: Policy) -> None:
    for outcome in outcomes:
        try:
            if not outcome.problem:
                outcome.may_be_shared = private_files.may_be_shared(builds, outcome.image)
                _pass_gates(pipeline, builds, outcome, policy)
        except (Failure, NotBuilt) as error:
            outcome.problem = str(error)
    publisher(pipeline, policy).publish(outcomes, dry_run=policy.dry_run)
    comparing.add_diffs(pipeline.project, outcomes)


def _confirm(builds: Builds, outcome: Outcome) -> None:
    wrong = failures(verify_image(builds, outcome.image))
    outcome.problem = "; ".join(f"{result.target}: {result.detail}" for result in wrong) or None


def _append(path: Path, text: str) -> None:
    """A later job would deploy from an empty or stale file, so this fails the run although the tags have moved."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as out:
            out.write(text)
    except OSError as error:
        raise NotReady(
            f"{path} could not be written at the end of the run: {error.strerror}.",
            "Correct that, and run this again. What was published stays, and is not done again.",
        ) from None


def _write_files(builds: Builds, outcomes: Sequence[Outcome], policy: Policy) -> Released:
    """Write the pins, the record, the report, the deploy files and the summary."""
    project = builds.project
    if policy.pin:
        pinning.pin_released(builds, outcomes)
    made = record.make(outcomes, dry_run=policy.dry_run)
    record.write(record.folder_of(project), made, outcomes)
    for image in made["images"]:
        for warning in record.warnings(image):
            project.progress.warn(warning)
    if policy.outputs:
        _append(policy.outputs, record.job_outputs(made))
    if policy.summary:
        _append(policy.summary, record.markdown(made))
    project.outputs.save()
    return Released(outcomes, made, record.folder_of(project))


def _require_test_variables(pipeline: Pipeline, targets: Sequence[Target]) -> None:
    """Only the images that will be started need those, so a run with nothing to test needs no secret."""
    environment.require(target.image for target in targets if pipeline.level_to_run(target) not in (None, "quick"))


def _date_failures(pipeline: Pipeline, targets: Sequence[Target]) -> None:
    """A run shows the failures that stand, also those whose checks it does not get to."""
    for receipt in filter(None, map(pipeline.builds.receipt, targets)):
        if (dated := with_failures_dated(receipt)) != receipt:
            pipeline.project.save(dated)


def build(pipeline: Pipeline, targets: Sequence[Target]) -> tuple[list[Target], dict[str, str]]:
    """Build the targets that the store lacks. Return those, and the problems by image."""
    needed = [target for target in targets if pipeline.options.force or not pipeline.builds.is_stored(target)]
    if needed:
        private_files.before_building(pipeline.builds, needed, pipeline.options.cache)
        preflight.require(pipeline, needed, ())
    return needed, pipeline.run(needed, (pipeline.build, needed))


def _engine_names(target: Target, *, has_plain_tags: bool) -> list[str]:
    image = target.image
    tags = [*(image.tags if has_plain_tags else ()), *(image.aarch64_tags if target.arch == "arm64" else ())]
    return [f"{image.repository}:{tag}" for tag in tags]


def _load(builds: Builds, engine: Engine, targets: Sequence[Target]) -> list[str]:
    """Put built images into the engine, under the names that they would be published as, and return those.

    An engine's tag holds one architecture, so a plain tag gets the engine's own, if that was built.
    """
    project, loaded = builds.project, []
    for _, own in by_image([target for target in targets if builds.is_stored(target)]):
        plain = next((target for target in own if target.arch == engine.info.arch), own[0])
        for target in own:
            receipt, names = builds.receipt(target), _engine_names(target, has_plain_tags=target is plain)
            if receipt and names:
                with project.progress.step(f"load {target.id}"), engine.loading() as archive:
                    write_archive(project.store, receipt.image, names[0], archive)
                for name in names[1:]:
                    engine.tag(names[0], name)
                loaded += names
    return loaded


def build_and_load(pipeline: Pipeline, targets: Sequence[Target], *, load: bool) -> Built:
    """Build the targets that the store lacks, and with `load` put all that are built into the engine."""
    needed, problems = build(pipeline, targets)
    loaded = _load(pipeline.builds, pipeline.engine, targets) if load else []
    return Built(filter(None, map(pipeline.builds.receipt, targets)), {each.id for each in needed}, problems, loaded)


def smoke(pipeline: Pipeline, targets: Sequence[Target]) -> list[Result]:
    """Run what is open of the level. Return its results, earlier ones too, and the failures that stand above it."""
    level, progress = pipeline.options.level, pipeline.project.progress
    needed = [target for target in targets if pipeline.level_to_run(target)]
    _require_test_variables(pipeline, needed)
    if any(pipeline.level_to_run(target) != "quick" for target in needed):
        preflight.require(pipeline, (), needed)
    if len(needed) < len(targets):
        progress.note(f"Passed already, and not run again without --force: {len(targets) - len(needed)}.")
    _date_failures(pipeline, targets)
    problems = pipeline.run(needed, (pipeline.smoke, needed))
    results = [Result(image_id, "run", "failed", "static", 0.0, problem) for image_id, problem in problems.items()]
    for target in targets:
        receipt = pipeline.builds.receipt(target)
        if receipt and (evidence := receipt.evidence) and target.image.id not in problems:
            results += checks_of(target.image).shown(evidence, level)
            if evidence.inherited:
                results.append(published.note(target.id, evidence.level))
    return results


def publish(
    pipeline: Pipeline, targets: Sequence[Target], policy: Policy, given: Mapping[str, Receipt] | None = None
) -> Released:
    """Publish what has passed. `given` holds other machines' receipts, to use instead of the project's."""
    policy, builds = _prepared(pipeline, targets, policy), pipeline.builds.with_receipts(given)
    targets = _at_a_registry(pipeline, targets, policy)
    tag_guards.require_trusted(pipeline.project, (given or {}).values())
    staged = targets if policy.stage and not policy.dry_run else ()
    outcomes = _outcomes(pipeline, builds, targets, pipeline.run(staged, (pipeline.stage, staged)), policy)
    if not policy.stage:
        _tag(pipeline, builds, outcomes, policy)
    return _write_files(builds, outcomes, policy)


def _build_and_test(pipeline: Pipeline, targets: Sequence[Target], policy: Policy) -> dict[str, str]:
    """Do the work that is not current, and upload what passes. Return the problems by image."""
    current = {} if pipeline.options.force else {target.id: pipeline.builds.current(target) for target in targets}
    for found in filter(None, current.values()):
        pipeline.adopt(found)
    to_build = [target for target in targets if not current.get(target.id)]
    to_test = [target for target in targets if pipeline.level_to_run(target)]
    to_work = [*to_build, *to_test]
    _require_test_variables(pipeline, to_test)
    if to_work:
        private_files.before_building(pipeline.builds, to_build, pipeline.options.cache)
        preflight.require(pipeline, to_build, to_test, pushes=not policy.dry_run)
    else:
        pipeline.project.progress.note("every target is built and tested already")
    _date_failures(pipeline, targets)
    to_stage = () if policy.dry_run else targets if policy.stage else to_work
    build_step = partial(pipeline.build, from_registry=True)
    work = partial(pipeline.run, targets, (build_step, to_build), (pipeline.smoke, to_work), (pipeline.stage, to_stage))
    return pipeline.early_uploads.during(work) if to_build and not policy.dry_run else work()


def release(pipeline: Pipeline, targets: Sequence[Target], policy: Policy) -> Released:
    """Lock, render, build, smoke, publish and verify, skipping what is current."""
    project, builds = pipeline.project, pipeline.builds
    policy = _prepared(pipeline, targets, policy)
    if policy.scan:
        gates.warn_if_scan_cannot_run(project)
    operator = gates.operator_targets(project, pipeline.engine, policy.e2e) if policy.e2e else []
    images = [image for image, _ in by_image([*targets, *operator])]
    for warning in recipes.warnings(images):
        project.progress.warn(warning)
    lock.update(project, images)
    render.write(project, images)
    targets = _at_a_registry(pipeline, targets, policy)
    outcomes = _outcomes(pipeline, builds, targets, _build_and_test(pipeline, targets, policy), policy)
    if not policy.stage:
        _, unbuilt = build(pipeline, [target for target in project.plan.again(operator) if not builds.current(target)])
        for problem in unbuilt.values():
            project.progress.warn(f"the operator for e2e could not be built: {problem}")
        _tag(pipeline, builds, outcomes, policy)
    if not (policy.stage or policy.dry_run):
        tasks.each(partial(_confirm, builds), [outcome for outcome in outcomes if not outcome.problem], limit=2)
    return _write_files(builds, outcomes, policy)
