"""The commands that build and test images: build, smoke and e2e."""

from pathlib import Path
from typing import Any

import click

from buildkit import api
from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command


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
    built = api.build(run.project, run.globs, arch=run.arch, options=api.Options(**values), load=load, check=False)
    for image, problem in built.problems.items():
        run.progress.note(f"Error: {image}: {problem}")
    if run.json:
        listed = [
            {
                "target": r.target,
                "digest": r.image.digest,
                "size": r.size,
                "seconds": r.build_seconds,
                "built": r.target in built.new,
            }
            for r in built
        ]
        output.document({"targets": listed, "problems": built.problems, "loaded": built.loaded})
    elif built:
        rows = (
            (
                r.target,
                f"{r.size / 1e6:.1f} MB",
                f"{r.build_seconds} s" if r.target in built.new else "current",
                r.image.digest,
            )
            for r in built
        )
        output.table(("Target", "Size", "Built", "Digest"), rows)
        for name in built.loaded:
            click.echo(f"Loaded {name}")
    return not built.problems


@command(selects=True)
@options.level
@click.option("--image", metavar="REF", help="Test this image, from a registry or the local engine, not the matrix's.")
@click.option(
    "--crds", type=click.Path(exists=True, file_okay=False, path_type=Path), help="With --image: the operator's CRDs."
)
@click.option("--deploy", is_flag=True, help="Also check each app's `deploy` files, as a release does.")
@options.allow_foreign
@click.option("--force", is_flag=True, help="Run the checks again, even those that have passed.")
@options.junit
def smoke(
    run: Invocation,
    level: str,
    image: str | None,
    crds: Path | None,
    allow_foreign: tuple[str, ...],
    force: bool,
    junit: Path | None,
    deploy: bool,
) -> bool:
    """Test built targets, or any image, as KubeRay will run them.

    \b
    Examples:
      ray-buildkit smoke --level full default
      ray-buildkit smoke --image registry.example/ray:2.61.0 --junit smoke.xml
    """
    if image and run.globs:
        raise click.UsageError("Give either --image or globs.")
    if image and deploy:
        raise click.UsageError("--deploy is for the apps of the matrix. For any other image, use `ray-buildkit check`.")
    if image:
        options.refuse(options.OVERRIDES, "--image names the image in full")
        results = api.smoke_image(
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
        results = api.smoke(run.project, run.globs, arch=run.arch, options=api.Options(level, force), deploy=deploy)
    return output.results(results, as_json=run.json, junit=junit)


@command(selects=True)
@click.option("--image", metavar="REF", help="Test this Ray image, from a registry or the local engine.")
@click.option(
    "--manifest",
    type=click.Path(exists=True, path_type=Path),
    help="Test the Ray resources or Helm values in this file, or in this kustomize folder.",
)
@options.operator
@click.option("--context", metavar="NAME", help="Test in a new namespace of this cluster, under its own operator.")
@options.junit
def e2e(
    run: Invocation,
    image: str | None,
    manifest: Path | None,
    operator_image: str | None,
    chart: Path | None,
    context: str | None,
    junit: Path | None,
) -> bool:
    """Run built Ray and app images under the operator, on Kubernetes.

    It applies an app's `deploy` files, or else the files that a release hands out. They run on a throwaway node, in a
    privileged container with no route out.

    \b
    Examples:
      ray-buildkit e2e default
      ray-buildkit e2e --manifest raycluster.yaml --operator-image quay.io/kuberay/operator:v1.7.0 --chart kuberay/
      ray-buildkit e2e --image registry.example/ray:2.61.0 --context staging
    """
    if sum(map(bool, (run.globs, image, manifest))) > 1:
        raise click.UsageError("Give only one of globs, --image and --manifest.")
    chosen = api.E2eOptions(operator_image, chart, context, run.arch)
    if image:
        results = api.e2e_image(image, run.project_if_any, options=chosen, progress=run.progress)
    elif manifest:
        options.refuse(["arch"], "a manifest says itself where its Pods run")
        results = api.e2e_manifest(manifest, run.project_if_any, options=chosen, progress=run.progress)
    else:
        results = api.e2e(run.project, run.globs, options=chosen)
    return output.results(results, as_json=run.json, junit=junit)
