"""`release --e2e`: run each image under an operator before its tags move."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from buildkit.errors import Failure
from buildkit.plan.images import Target
from buildkit.publish import Outcome
from buildkit.release.pipeline import Pipeline
from buildkit.results import failures

if TYPE_CHECKING:
    from buildkit.e2e import Options


def prepare(pipeline: Pipeline, options: "Options") -> list[Target]:
    """Refuse options that leave no operator. Return what must be built for it, whether or not it was selected."""
    from buildkit import e2e

    e2e.preflight(pipeline.project, options)
    operator = None if options.operator_image else e2e.own_operator(pipeline.project)
    return [target for target in operator.targets if target.arch == pipeline.engine.info.arch] if operator else []


def run(pipeline: Pipeline, outcomes: Sequence[Outcome], options: "Options", unbuilt: Mapping[str, str]) -> None:
    """Give each image that does not pass a problem. `unbuilt` holds what went wrong with the operator."""
    from buildkit import e2e

    for outcome in outcomes:
        if outcome.problem or outcome.image.ray is None:
            continue
        try:
            if unbuilt:
                raise Failure(f"there is no operator to run it under: {next(iter(unbuilt.values()))}")
            outcome.e2e = e2e.run(pipeline.project, [outcome.image], options)
        except Failure as error:
            outcome.problem = str(error)
        if open_ones := failures(outcome.e2e) or [result for result in outcome.e2e if not result.settles]:
            said = "; ".join(f"e2e {each.reason or 'failed'} {each.check}: {each.detail}" for each in open_ones)
            outcome.problem, outcome.not_ready = f"{said}. None of its tags moved.", not failures(outcome.e2e)
