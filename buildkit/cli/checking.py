"""build, smoke, audit and check."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import BadInput
from buildkit.results import Result

if TYPE_CHECKING:
    from buildkit.audit import Candidate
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
    from buildkit import doctor
    from buildkit.pipeline import Options, Pipeline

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


def _chosen(run: Invocation, candidates: "list[Candidate]") -> set[str]:
    chosen = {candidate.arch for candidate in candidates if run.arch in (None, candidate.arch)}
    if not chosen:
        raise BadInput(f"that image has no {run.arch}.", "Leave --arch out to test what it has.")
    return chosen


def _smoke_image(
    run: Invocation, image: str, level: str, crds: Path | None, allow_foreign: tuple[str, ...]
) -> list[Result]:
    from buildkit import lookup
    from buildkit.engine import Engine
    from buildkit.matrix import Matrix
    from buildkit.settings import Mirrors
    from buildkit.smoke.session import Tester

    if run.globs:
        raise click.UsageError("Give either --image or globs.")
    project, engine = run.project_if_any, Engine()
    matrix, logs = (project.matrix, project.logs) if project else (Matrix(), Path(".ray-buildkit/logs").absolute())
    tester = Tester(engine, level, logs, run.progress, matrix.base, Mirrors.choose(matrix.indexes))
    with lookup.anywhere(image, _expected(run, allow_foreign), engine) as candidates:
        return tester.test(image, candidates, _chosen(run, candidates), crds=crds)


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
    from buildkit import doctor
    from buildkit.pipeline import Options, Pipeline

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
    from buildkit import lookup, tasks
    from buildkit.oci.registry import Registries

    project = run.project_if_any
    candidates = (project and lookup.in_store(project, reference)) or lookup.in_registry(
        reference, _expected(run, ()), Registries()
    )
    for index, candidate in enumerate(candidates):
        given = candidate.expected
        changes = {
            "allow_foreign": given.allow_foreign + allow_foreign,
            "size_budget_mb": size_budget or given.size_budget_mb,
        }
        candidates[index] = replace(candidate, expected=given.model_copy(update=changes))
    chosen = _chosen(run, candidates)
    with run.progress.step(f"audit {reference}"):
        halves = tasks.each(auditor.Half.read, candidates)
        is_ray = any(half.site for half in halves)
        results = [
            result for half in halves if half.arch in chosen for result in auditor.judge(half, halves, is_ray=is_ray)
        ]
    return output.results(results, as_json=run.json, junit=junit)


@command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--offline", is_flag=True, help="Ask no registry; judge by the tags alone.")
@options.junit
def check(run: Invocation, paths: tuple[str, ...], offline: bool, junit: Path | None) -> bool:
    """Check the images that Ray manifests or Helm values name.

    FILE holds RayCluster, RayJob or RayService manifests, or values of the ray-cluster chart; - is standard
    input. --arch says where Pods run that select no architecture themselves.

    \b
    Examples:
      ray-buildkit check --arch arm64 raycluster.yaml
      helm template ray kuberay/ray-cluster | ray-buildkit check --offline -
    """
    from buildkit import yamlfile
    from buildkit.check import LARGEST_FILE, RENDER_FIRST, check_text
    from buildkit.check.images import Catalogue
    from buildkit.oci.registry import Registries
    from buildkit.oci.transport import QUICK

    catalogue = Catalogue(None if offline else Registries(QUICK))
    clusters = 0
    results: list[Result] = []
    for path in paths:
        name = "<stdin>" if path == "-" else path
        text = (
            yamlfile.read_stream(sys.stdin.buffer, name, LARGEST_FILE)
            if path == "-"
            else yamlfile.read_text(Path(path), LARGEST_FILE)
        )
        count, found = check_text(text, name, catalogue, run.arch)
        clusters, results = clusters + count, results + found
    if not clusters:
        raise BadInput(
            "found no RayCluster, RayJob or RayService, and no Helm values with image.tag.",
            f"Are these the right files? {RENDER_FIRST}",
        )
    return output.results(results, as_json=run.json, junit=junit)
