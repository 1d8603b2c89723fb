"""build, smoke and audit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command


def _show_problems(run: Invocation, problems: Mapping[str, str]) -> None:
    for image, problem in problems.items():
        run.progress.note(f"Error: {image}: {problem}")


@command(selects=True)
@options.force
@options.building
@click.option("--load", is_flag=True, help="Also put each image into the local engine, under its repository and tags.")
def build(run: Invocation, load: bool, **values: Any) -> bool:
    """Build targets with buildx, into the local store.

    \b
    Examples:
      ray-buildkit build
      ray-buildkit build --arch arm64 default
    """
    from buildkit.release import loading, steps
    from buildkit.release.pipeline import Options, Pipeline

    pipeline = Pipeline(run.project, Options(**values))
    with run.project.exclusive():
        needed, problems = steps.build(pipeline, run.targets)
        done = list(filter(None, map(pipeline.builds.receipt, run.targets)))
        loaded = loading.load(pipeline, run.targets) if load else []
    _show_problems(run, problems)
    built = {target.id for target in needed}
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
        output.document({"targets": listed, "problems": problems, "loaded": loaded})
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
        for name in loaded:
            click.echo(f"Loaded {name}")
    return not problems


@command(selects=True)
@options.level
@click.option("--image", metavar="REF", help="Test this image, from a registry or the local engine, not the matrix's.")
@click.option(
    "--crds", type=click.Path(exists=True, file_okay=False, path_type=Path), help="With --image: the operator's CRDs."
)
@click.option("--deploy", is_flag=True, help="Also check each app's `deploy` files, as a release does.")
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
    deploy: bool = False,
) -> bool:
    """Test built targets, or any image, as KubeRay will run them.

    \b
    Examples:
      ray-buildkit smoke --level full default
      ray-buildkit smoke --image registry.example/ray:2.61.0 --junit smoke.xml
    """
    from buildkit.release import any_image, own_manifests, steps
    from buildkit.release.pipeline import Options, Pipeline
    from buildkit.results import failures

    if image and run.globs:
        raise click.UsageError("Give either --image or globs.")
    if image and deploy:
        raise click.UsageError("--deploy is for the apps of the matrix. For any other image, use `ray-buildkit check`.")
    if image:
        results = any_image.smoke_image(
            image,
            run.project_if_any,
            progress=run.progress,
            level=level,
            arch=run.arch,
            crds=crds,
            allow_foreign=allow_foreign,
        )
    elif crds or allow_foreign:
        raise click.UsageError("--crds and --allow-foreign go with --image. The matrix has its own keys for them.")
    else:
        with run.project.exclusive():
            pipeline = Pipeline(run.project, Options(level, force))
            results = steps.smoke(pipeline, run.targets)
            if deploy and not failures(results):
                results += own_manifests.check_before_release(pipeline.builds, run.targets)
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
    from buildkit.release import any_image

    with run.progress.step(f"audit {reference}"):
        results = any_image.audit_image(
            reference, run.project_if_any, arch=run.arch, allow_foreign=allow_foreign, size_budget_mb=size_budget
        )
    return output.results(results, as_json=run.json, junit=junit)
