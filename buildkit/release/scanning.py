"""`scan` and `release --scan`: find each target's SBOM, and hold back the tags of an image that does not pass."""

from collections.abc import Sequence

from buildkit import scan
from buildkit.build.receipts import Receipt
from buildkit.errors import BadInput, Failure, NotReady, first_few, suggest
from buildkit.matrix.values import SEVERITIES
from buildkit.oci.manifests import Content, Descriptor
from buildkit.plan.images import Target
from buildkit.publish import Outcome, supply
from buildkit.release import local_registry
from buildkit.release.pipeline import Pipeline
from buildkit.results import Result, failures, not_run
from buildkit.scan.sbom import Sbom


def _holder(pipeline: Pipeline, target: Target, entry: Descriptor) -> Content | None:
    if pipeline.project.store.holds(entry):
        return pipeline.project.store
    repository = pipeline.repository(target.image)
    return repository if repository.resolve(entry.digest) else None


def _sbom(pipeline: Pipeline, target: Target, receipt: Receipt) -> Sbom:
    """The one that is attached, which spares reading the layers. Else a new one, which is not attached."""
    attached = receipt.attachments.get("sbom")
    if attached and (content := _holder(pipeline, target, attached)):
        return supply.read_sbom(content, attached)
    if content := _holder(pipeline, target, receipt.image):
        return supply.make_sbom(pipeline.project.store, content, receipt)
    raise Failure("it is neither in the store nor in the registry.", "Run `ray-buildkit build`.")


def _receipt(pipeline: Pipeline, target: Target) -> Receipt:
    """Of today's inputs. A fresh checkout finds what was published from them."""
    remedy = "Run `ray-buildkit build`."
    if receipt := pipeline.receipt(target):
        return receipt
    try:
        published = pipeline.published(target)
    except Failure as error:
        raise Failure(f"it is not built from today's inputs, and {error.cause}", remedy) from None
    if published is None:
        raise Failure("it is neither built nor published from today's inputs.", remedy)
    return published


def scan_targets(pipeline: Pipeline, targets: Sequence[Target], fail_on: str | None = None) -> list[Result]:
    """Scan built or published targets. `fail_on` replaces the matrix's threshold."""
    project = pipeline.project
    if fail_on and fail_on not in SEVERITIES:
        raise BadInput(f"{fail_on!r} is not a severity.", suggest(fail_on, SEVERITIES))
    rules = project.matrix.scan.model_copy(update={"fail_on": fail_on} if fail_on else {})
    if not all(map(pipeline.is_stored, targets)):
        local_registry.locate(project)
        targets = [Target(project.at_destination(target.image), target.arch) for target in targets]
    return scan.run(project, targets, lambda target: _sbom(pipeline, target, _receipt(pipeline, target)), rules)


def warn_early(pipeline: Pipeline) -> None:
    """Before the builds, so that there is time to mend it: the scan itself looks again."""
    try:
        scan.Scanner.find(pipeline.project.matrix.scan.max_database_age_days)
    except NotReady as error:
        pipeline.project.progress.warn(f"{error.cause} {error.remedy} Until then, no tag can move.")


def _problem(results: Sequence[Result]) -> str | None:
    if names := list(dict.fromkeys(result.check for result in failures(results) if result.check != scan.SUMMARY)):
        return f"the scan found {first_few(names)}. None of its tags moved."
    if unscanned := not_run(results):
        return f"the scan could not run: {unscanned[0].detail} None of its tags moved."
    return None


def hold_back(pipeline: Pipeline, outcomes: Sequence[Outcome]) -> None:
    """Give a problem to each image that has a failing finding, or that could not be scanned."""
    project = pipeline.project
    ready = [outcome for outcome in outcomes if not outcome.problem]
    receipts = {r.target: r for outcome in ready for r in outcome.receipts.values()}
    targets = [target for outcome in ready for target in outcome.image.targets]
    results = scan.run(project, targets, lambda each: _sbom(pipeline, each, receipts[each.id]), project.matrix.scan)
    for outcome in ready:
        own = {target.id for target in outcome.image.targets}
        outcome.scan = [result for result in results if result.target in own]
        outcome.problem = _problem(outcome.scan)
        outcome.not_ready = bool(outcome.problem) and not failures(outcome.scan)
