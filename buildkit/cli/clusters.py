"""check: the commands about a user's cluster."""

import sys
from pathlib import Path

import click

from buildkit.cli import options, output
from buildkit.cli.options import Invocation, command
from buildkit.errors import BadInput
from buildkit.results import Result


@command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--offline", is_flag=True, help="Ask no registry; judge by the tags alone.")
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
    from buildkit.check import LARGEST_FILE, RENDER_FIRST, check_text
    from buildkit.check.images import Catalogue
    from buildkit.oci.registry import Registries
    from buildkit.oci.transport import QUICK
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
