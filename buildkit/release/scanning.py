"""Scan the current builds of targets for known vulnerabilities."""

from collections.abc import Sequence
from functools import partial

from buildkit.checks import scan
from buildkit.checks.scan.sbom import Sbom
from buildkit.errors import BadInput, Failure, NotReady, suggest
from buildkit.matrix.plan.images import Target
from buildkit.matrix.values import SEVERITIES
from buildkit.release import local_registry
from buildkit.release.pipeline import Pipeline
from buildkit.release.publish import supply
from buildkit.results import Result
from buildkit.state.current import Builds, NotBuilt


def sbom_of(builds: Builds, target: Target) -> Sbom:
    """Return the attached SBOM, which spares reading the layers, or else a new one that is not attached."""
    try:
        build = builds.require(target)
    except NotBuilt as error:  # the scan of this target could not run, and those of the others go on
        raise Failure(error.cause, error.remedy) from None
    attached = build.receipt.attachments.get("sbom")
    if attached and (content := builds.holder(target.image, attached)):
        return supply.read_sbom(content, attached)
    return supply.make_sbom(builds.project.store, build.content, build.receipt)


def scan_targets(pipeline: Pipeline, targets: Sequence[Target], fail_on: str | None = None) -> list[Result]:
    """Scan built or published targets. `fail_on` replaces the matrix's threshold."""
    project = pipeline.project
    if fail_on and fail_on not in SEVERITIES:
        raise BadInput(f"{fail_on!r} is not a severity.", suggest(fail_on, SEVERITIES))
    rules = project.matrix.scan.model_copy(update={"fail_on": fail_on} if fail_on else {})
    if not all(map(pipeline.builds.is_stored, targets)):
        local_registry.relocate(project)
    return scan.run(project, targets, partial(sbom_of, pipeline.builds), rules)


def warn_early(pipeline: Pipeline) -> None:
    """Say before the builds that the scan could not run, so that there is time to fix that."""
    try:
        scan.Scanner.find(pipeline.project.matrix.scan.max_database_age_days)
    except NotReady as error:
        pipeline.project.progress.warn(f"{error.cause} {error.remedy} Until then, no tag can move.")
