"""build, smoke and audit."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import BadInput
from buildkit.results import Result

if TYPE_CHECKING:
    from buildkit.audit import ImageSource
    from buildkit.matrix.model import Contents


def _show_problems(run: Invocation, problems: Mapping[str, str]) -> None:
    for image, problem in problems.items():
        run.progress.note(f"Error: {image}: {problem}")


@command(selects=True)
@options.force
@options.building
def build(run: Invocation, **values: Any) -> bool:
    """Build targets with buildx, into the local store.

    \b
    Examples:
      ray-buildkit build
      ray-buildkit build --arch arm64 default
    """
    from buildkit.release import doctor
    from buildkit.release.pipeline import Options, Pipeline

    pipeline = Pipeline(run.project, Options(**values))
    with run.project.exclusive():
        needed = [target for target in run.targets if values["force"] or not pipeline.is_stored(target)]
        if needed:
            doctor.require(pipeline, needed, ())
        problems = pipeline.run(needed, (pipeline.build, needed))
    _show_problems(run, problems)
    built = {target.id for target in needed}
    done = list(filter(None, map(pipeline.receipt, run.targets)))
    if run.json:
        listed = [
            {
                "target": r.target,
                "digest": r.image.digest,
                "size": r.size,
                "seconds": r.build_seconds,
                "built": r.target in built,
            }
            for r in done
        ]
        output.document({"targets": listed, "problems": problems})
    elif done:
        rows = (
            (
                r.target,
                f"{r.size / 1e6:.1f} MB",
                f"{r.build_seconds} s" if r.target in built else "current",
                r.image.digest,
            )
            for r in done
        )
        output.table(("Target", "Size", "Built", "Digest"), rows)
    return not problems


def _expected(run: Invocation, allow_foreign: tuple[str, ...]) -> "Contents":
    """An image from elsewhere gets the matrix's own checks and allowances, if there is a matrix."""
    from buildkit.matrix.model import Contents

    ray = (run.project_if_any and run.project.matrix.ray) or Contents()
    return Contents.model_construct(checks=ray.checks, allow_foreign=ray.allow_foreign + allow_foreign)


def _chosen(run: Invocation, sources: "list[ImageSource]") -> set[str]:
    chosen = {source.arch for source in sources if run.arch in (None, source.arch)}
    if not chosen:
        raise BadInput(f"that image has no {run.arch}.", "Leave --arch out to test what it has.")
    return chosen


def _smoke_image(
    run: Invocation, image: str, level: str, crds: Path | None, allow_foreign: tuple[str, ...]
) -> list[Result]:
    from buildkit.audit import lookup
    from buildkit.docker.engine import Engine
    from buildkit.matrix import Matrix
    from buildkit.smoke.session import Tester
    from buildkit.util.settings import Mirrors

    if run.globs:
        raise click.UsageError("Give either --image or globs.")
    project, engine = run.project_if_any, Engine()
    matrix, logs = (project.matrix, project.logs) if project else (Matrix(), Path(".ray-buildkit/logs").absolute())
    tester = Tester(engine, level, logs, run.progress, matrix.base, Mirrors.choose(matrix.indexes))
    with lookup.anywhere(image, _expected(run, allow_foreign), engine) as sources:
        return tester.test(image, sources, _chosen(run, sources), crds=crds)


@command(selects=True)
@options.level
@click.option("--image", metavar="REF", help="Test this image, from a registry or the local engine, not the matrix's.")
@click.option(
    "--crds", type=click.Path(exists=True, file_okay=False, path_type=Path), help="With --image: the operator's CRDs."
)
@options.allow_foreign
@options.force
@options.junit
def smoke(
    run: Invocation,
    level: str,
    image: str | None,
    crds: Path | None,
    allow_foreign: tuple[str, ...],
    force: bool,
    junit: Path | None,
) -> bool:
    """Test built targets, or any image, as KubeRay will run them.

    \b
    Examples:
      ray-buildkit smoke --level full default
      ray-buildkit smoke --image registry.example/ray:2.61.0 --junit smoke.xml
    """
    if image:
        return output.results(_smoke_image(run, image, level, crds, allow_foreign), as_json=run.json, junit=junit)
    if crds or allow_foreign:
        raise click.UsageError("--crds and --allow-foreign go with --image. The matrix has its own keys for them.")
    from buildkit.release import doctor
    from buildkit.release.pipeline import Options, Pipeline

    pipeline = Pipeline(run.project, Options(level, force))
    with run.project.exclusive():
        needed = [target for target in run.targets if force or not pipeline.is_tested(target)]
        if needed and level != "quick":
            doctor.require(pipeline, (), needed)
        if len(needed) < len(run.targets):
            run.progress.note(f"Passed already, and not run again without --force: {len(run.targets) - len(needed)}.")
        problems = pipeline.run(needed, (pipeline.smoke, needed))
    results = [Result(image_id, "run", "failed", "static", 0.0, problem) for image_id, problem in problems.items()]
    for target in run.targets:
        receipt = pipeline.receipt(target)
        if receipt and receipt.smoke and target.image.id not in problems:
            results += receipt.smoke.results
    return output.results(results, as_json=run.json, junit=junit)


@command()
@click.argument("reference", metavar="REF")
@options.allow_foreign
@click.option(
    "--size-budget", metavar="MB", type=click.FloatRange(0, min_open=True), help="The largest compressed size allowed."
)
@options.junit
def audit(
    run: Invocation, reference: str, allow_foreign: tuple[str, ...], size_budget: float | None, junit: Path | None
) -> bool:
    """Check any image without running it. Needs no Docker.

    REF is in a registry, or is the id of a built image or target.

    \b
    Examples:
      ray-buildkit audit localhost:5000/ray:2.61.0
      ray-buildkit audit ray-2.61.0-py312-cpu
    """
    from dataclasses import replace

    from buildkit import audit as auditor
    from buildkit.audit import lookup
    from buildkit.oci.registry import Registries
    from buildkit.util import tasks

    project = run.project_if_any
    sources = (project and lookup.in_store(project, reference)) or lookup.in_registry(
        reference, _expected(run, ()), Registries()
    )
    for index, source in enumerate(sources):
        given = source.expected
        changes = {
            "allow_foreign": given.allow_foreign + allow_foreign,
            "size_budget_mb": size_budget or given.size_budget_mb,
        }
        sources[index] = replace(source, expected=given.model_copy(update=changes))
    chosen = _chosen(run, sources)
    with run.progress.step(f"audit {reference}"):
        siblings = tasks.each(auditor.ScannedImage.read, sources)
        is_ray = any(scanned.site for scanned in siblings)
        results = [
            result
            for scanned in siblings
            if scanned.arch in chosen
            for result in auditor.judge(scanned, siblings, is_ray=is_ray)
        ]
    return output.results(results, as_json=run.json, junit=junit)
