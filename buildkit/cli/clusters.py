"""check and e2e: the commands about clusters."""

import sys
from pathlib import Path

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import BadInput
from buildkit.results import Result


@command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--offline", is_flag=True, help="Contact no registry, and judge images by their tags alone.")
@options.junit
def check(run: Invocation, paths: tuple[str, ...], offline: bool, junit: Path | None) -> bool:
    """Check Ray manifests or Helm values, and the images that they name.

    FILE holds RayCluster, RayJob, RayCronJob or RayService manifests, or values of the ray-cluster chart; - is
    standard input. --arch says where Pods run that select no architecture themselves.

    \b
    Examples:
      ray-buildkit check --arch arm64 raycluster.yaml
      helm template ray kuberay/ray-cluster | ray-buildkit check --offline -
    """
    from buildkit.kuberay.check import LARGEST_FILE, RENDER_FIRST, check_text
    from buildkit.kuberay.check.images import Catalogue
    from buildkit.registry.registry import Registries
    from buildkit.registry.transport import QUICK
    from buildkit.util import yamlfile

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
    if not clusters and not results:
        raise BadInput(
            "found no RayCluster, RayJob, RayCronJob or RayService, and no values of the ray-cluster chart.",
            f"Are these the right files? {RENDER_FIRST}",
        )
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
    from buildkit.checks import e2e as end_to_end
    from buildkit.release import local_registry

    if sum(map(bool, (run.globs, image, manifest))) > 1:
        raise click.UsageError("Give only one of globs, --image and --manifest.")
    chosen = end_to_end.Options(operator_image, chart, context, run.arch)
    if image:
        results = end_to_end.run_image(run.project_if_any, image, chosen, run.progress)
    elif manifest:
        results = end_to_end.run_manifest(run.project_if_any, manifest, chosen, run.progress)
    else:
        with run.project.exclusive():
            local_registry.relocate(run.project)
            results = end_to_end.run(run.project, run.images, chosen)
        if not results:
            raise BadInput("none of the selected images holds Ray.", "`ray-buildkit plan` lists the images.")
    return output.results(results, as_json=run.json, junit=junit)


@command(selects=True)
@click.option(
    "--check", "only_check", is_flag=True, help="Write nothing, and exit with status 1 if a file would change."
)
@options.tag
def pin(run: Invocation, only_check: bool) -> bool:
    """Write the published tag and digest into an app's `deploy` files.

    No other byte of a file changes. The registry must hold the tested build of this checkout.

    \b
    Examples:
      ray-buildkit pin
      ray-buildkit pin --check
    """
    from buildkit.release import pinning
    from buildkit.release.pipeline import Options, Pipeline

    results = pinning.pin(Pipeline(run.project, Options()), run.images, check=only_check)
    return output.results(results, as_json=run.json)
