"""Run images, with the files that a release hands out, under a real operator on a real Kubernetes node."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from buildkit.checks.audit import lookup
from buildkit.checks.e2e.images import ImageUnderTest
from buildkit.checks.e2e.manifests import ManifestBundle
from buildkit.checks.e2e.session import InContext, OnNode, native_source
from buildkit.checks.smoke.suite import checks_of
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput
from buildkit.matrix import Matrix
from buildkit.matrix.model import Contents
from buildkit.matrix.plan import environment
from buildkit.matrix.plan.deployable import deploy_entries_of
from buildkit.matrix.plan.images import Image
from buildkit.registry.registry import Registries
from buildkit.results import Demands, Result
from buildkit.runtime.kubernetes import sites
from buildkit.runtime.kubernetes.operator import Charts
from buildkit.state import render
from buildkit.state.current import Builds, NotBuilt
from buildkit.state.project import Project
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors

__all__ = ["E2eOptions", "own_operator", "preflight", "run", "run_image", "run_manifest"]


@dataclass(frozen=True)
class E2eOptions:
    """The flags of `e2e`."""

    operator_image: str | None = None
    """None is the operator that the matrix builds."""
    chart: Path | None = None
    """None is the charts or CRDs in the source of that operator."""
    context: str | None = None
    """None is a throwaway node."""
    arch: str | None = None


def own_operator(project: Project | None) -> Image | None:
    """The operator image that the matrix builds, if it has one."""
    return next((image for image in project.plan.images if image.operator_chart), None) if project else None


def preflight(project: Project | None, options: E2eOptions) -> None:
    """Refuse options that leave no operator to use. Nothing is started, and the operator need not be built yet."""
    charts = Charts.find(options.chart) if options.chart else Charts()
    if options.context:
        if options.operator_image:
            raise BadInput("--context uses the operator that runs in that cluster.", "Leave --operator-image out.")
        if options.chart and not charts.cluster:
            raise BadInput(f"{options.chart} holds no ray-cluster chart.", "Name that chart's folder.")
        sites.reach(options.context, charts)
    elif options.chart and not (charts.operator or charts.crds):
        remedy = "Name the folder of the kuberay-operator chart, a checkout of KubeRay, or a folder of CRDs."
        raise BadInput(f"{options.chart} holds no operator's chart and no CRDs.", remedy)
    elif own_operator(project) is None and not (options.operator_image and options.chart):
        raise BadInput(
            "there is no operator to test with: the matrix has none.",
            "Add `operator` to the matrix, or give `e2e` both --operator-image and --chart, or --context.",
        )


def _charts_of_source(project: Project, image: Image) -> Charts:
    source = render.recipe_of(project, image).source
    charts = Charts.find(source()) if source else Charts()
    if not (charts.operator or charts.crds):
        raise BadInput(f"the source of {image.id} has no chart, and no CRDs in config/crd/bases.", "Give --chart.")
    return charts


@contextmanager
def _session(
    project: Project | None, options: E2eOptions, progress: Progress, builds: Builds | None = None
) -> Iterator[InContext | OnNode]:
    preflight(project, options)
    matrix, logs = (project.matrix, project.logs) if project else (Matrix(), Path(".ray-buildkit/logs").absolute())
    charts = Charts.find(options.chart) if options.chart else Charts()
    registries = project.registries if project else Registries()
    if options.context:
        yield InContext(charts, logs, progress, registries, options.context)
        return
    engine, name = Engine(), options.operator_image
    with ExitStack() as stack:
        sources = stack.enter_context(lookup.anywhere(name, Contents(), engine, registries)) if name else []
        if project and (own := own_operator(project)):
            sources = sources or lookup.built(builds or Builds(project), own.id)
            charts = charts if options.chart else _charts_of_source(project, own)
        operator = native_source("the operator's image", sources, engine)
        yield OnNode(charts, logs, progress, registries, engine, operator, matrix.base, Mirrors.choose(matrix.indexes))


def _demands(builds: Builds, image: Image) -> Demands:
    """Return what the smoke test saw the app ask of Ray, since the files of a release are sized by that."""
    targets = sorted(image.targets, key=lambda target: target.arch) if image.application else ()
    found = []
    for target in targets:
        with suppress(NotBuilt):
            found.append(builds.require(target).receipt.evidence)
    demands, application = checks_of(image).demands(found), image.application
    has_work = application and (application.config or any(job.test for job in application.jobs.values()))
    if has_work and not (demands or deploy_entries_of(image)):
        builds.project.progress.warn(
            f"Ray has not reported what {image.id} asks for in its code, so the workers of its files may be too small. "
            f"Run `ray-buildkit smoke {image.id}` first."
        )
    return demands


def run(project: Project, images: Sequence[Image], options: E2eOptions, builds: Builds | None = None) -> list[Result]:
    """Test the current build of each image that holds Ray, one after the other."""
    builds, subjects = builds or Builds(project), []
    for image in images:
        if image.ray:
            environment.require([image])
            reference = lookup.parse(f"{image.repository}:{image.home_tag}")
            sources = lookup.built(builds, image.id)
            ray_version = builds.inputs(image).lock.resolved["ray"]
            demands = _demands(builds, image)
            subjects.append(ImageUnderTest(image.id, image.id, reference, sources, image, ray_version, demands))
    if not subjects:
        return []
    with _session(project, options, project.progress, builds) as session:
        return [result for subject in subjects for result in session.test_image(subject, options.arch)]


def run_image(project: Project | None, name: str, options: E2eOptions, progress: Progress) -> list[Result]:
    """Test any Ray image, from a registry or the local engine."""
    reference = lookup.parse(name)
    with _session(project, options, progress) as session, ExitStack() as stack:
        if isinstance(session, OnNode):
            sources = stack.enter_context(lookup.anywhere(name, Contents(), session.engine, session.registries))
        else:
            sources = lookup.in_registry(name, Contents(), session.registries)
        return session.test_image(
            ImageUnderTest(name, reference.path.rpartition("/")[2], reference, sources), options.arch
        )


def run_manifest(project: Project | None, path: Path, options: E2eOptions, progress: Progress) -> list[Result]:
    """Test the user's own resources, or values of the ray-cluster chart."""
    manifest = ManifestBundle.read(path)
    with _session(project, options, progress) as session:
        return session.test_manifest(manifest)
