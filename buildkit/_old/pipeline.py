"""The methods and functions that decided what is current and what holds tags back, before `Builds` and the gates."""

from collections.abc import Mapping, Sequence
from typing import Any

from buildkit import e2e
from buildkit.build import ownership
from buildkit.errors import Failure
from buildkit.publish import Outcome
from buildkit.release import gates


def is_unmarked(project: Any, image: Any) -> bool:
    folder = project.folder(image)
    return ownership.read(folder) is None and (folder / "Dockerfile").is_file()


def compare(pipeline: Any, image: Any, receipts: Mapping[str, Any]) -> dict[str, Any]:
    outcome = Outcome(image, dict(receipts))
    gates.compare_gate(pipeline.builds.with_receipts({each.target: each for each in receipts.values()}), outcome)
    return outcome.receipts


def hold_back(pipeline: Any, outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        if not outcome.problem:
            builds = pipeline.builds.with_receipts({each.target: each for each in outcome.receipts.values()})
            outcome.scan = gates.scan_gate(builds, outcome)
            gates.apply_verdict(outcome, "the scan", outcome.scan)


def prepare(pipeline: Any, options: Any) -> list[Any]:
    e2e.preflight(pipeline.project, options)
    return gates.operator_targets(pipeline, options)


def run(pipeline: Any, outcomes: Sequence[Outcome], options: Any, unbuilt: Mapping[str, str]) -> None:
    for outcome in outcomes:
        if outcome.problem or outcome.image.ray is None:
            continue
        if unbuilt:
            outcome.problem = f"there is no operator to run it under: {next(iter(unbuilt.values()))}"
            continue
        try:
            outcome.e2e = gates.e2e_gate(pipeline.builds, outcome, options)
            gates.apply_verdict(outcome, "e2e", outcome.e2e)
        except Failure as error:
            outcome.problem = str(error)
