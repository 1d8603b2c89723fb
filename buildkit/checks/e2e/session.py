"""One run of `e2e`: a site for each image or file, and its checks there."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from shutil import rmtree

from buildkit.checks.audit import ImageSource, lookup
from buildkit.checks.e2e import image_checks, manifest_checks, own_manifests
from buildkit.checks.e2e.image_checks import Deployment
from buildkit.checks.e2e.images import ImageUnderTest
from buildkit.checks.e2e.manifests import ManifestBundle
from buildkit.docker.engine import Engine
from buildkit.errors import BadInput, NotReady
from buildkit.kuberay.deploy import Deployable
from buildkit.matrix.model import Contents
from buildkit.matrix.plan import environment
from buildkit.registry.reference import Reference
from buildkit.registry.registry import Registries
from buildkit.results import Check, Result, Verdict, failures, passed
from buildkit.runtime.kubernetes import node, operator, sites
from buildkit.runtime.kubernetes.helper_images import HelperImages
from buildkit.runtime.kubernetes.operator import Charts
from buildkit.runtime.kubernetes.sites import Site
from buildkit.util import tasks
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors

Say = Callable[[str], None]
Work = Callable[[Site, Say], list[Result]]


def _checks(subject: ImageUnderTest, image: Deployable, emulated: Mapping[str, str]) -> Work:
    """Run the files that a release hands out."""
    planned = subject.planned
    application, env = (planned.application, environment.resolve(planned.contents.test)) if planned else (None, {})
    return lambda site, say: image_checks.run(Deployment(site, image, emulated, application, env), subject.target, say)


def _refuse_arch_for_own_manifests(subject: ImageUnderTest, arch: str | None) -> None:
    if arch and subject.has_own_manifests:
        cause = f"the `deploy` files of {subject.target} run unedited, so --arch cannot move their Pods to {arch}."
        raise BadInput(cause, f"Leave --arch out. `ray-buildkit smoke --arch {arch}` tests that architecture.")


def _test_own_manifests(
    subject: ImageUnderTest, reference: Reference, test: Callable[[ManifestBundle], list[Result]]
) -> list[Result]:
    """Run the app's `deploy` files, with `reference` in place of the image that they name."""
    assert subject.planned
    try:
        sets = own_manifests.read(subject.planned, reference)
    except NotReady as error:
        return [
            Result(subject.target, "apply", "skipped", "static", 0.0, error.cause, error.remedy, {}, "could not run")
        ]
    return [result for manifest in sets for result in test(manifest)]


@dataclass(frozen=True)
class E2eSession:
    """What both kinds of site need."""

    charts: Charts
    logs: Path
    progress: Progress
    registries: Registries

    def _keep_logs(self, site: Site, target: str, results: list[Result]) -> None:
        folder = self.logs / re.sub(r"[^\w.-]+", "_", f"e2e-{target}")
        rmtree(folder, ignore_errors=True)
        if failures(results):
            site.keep_logs(folder)
            self.progress.warn(f"{target} failed; its Pods' events and logs are in {folder}")


@dataclass(frozen=True)
class InContext(E2eSession):
    """Tests in the user's cluster, under the operator that runs there."""

    context: str

    def _run(self, target: str, work: Work) -> list[Result]:
        with (
            self.progress.step(f"e2e {target}") as say,
            sites.in_context(self.context, self.charts, self.progress) as site,
        ):
            results = work(replace(site, say=say), say)
            self._keep_logs(site, target, results)
            say("remove the namespace")
        return results

    def test_image(self, subject: ImageUnderTest, arch: str | None) -> list[Result]:
        """The cluster pulls it from its registry."""
        _refuse_arch_for_own_manifests(subject, arch)
        subject = subject.only({arch}) if arch else subject
        digest = subject.published_digest(self.registries)
        if subject.has_own_manifests:
            return _test_own_manifests(subject, replace(subject.reference, digest=digest), self.test_manifest)
        image = subject.deployable(digest)
        if arch:  # only a node selector keeps the Pods to that architecture
            image = replace(image, architectures=(arch,))
        return self._run(subject.target, _checks(subject, image, {}))

    def test_manifest(self, manifest: ManifestBundle) -> list[Result]:
        """The cluster pulls what it names."""
        manifest_checks.require_namespaced(sites.reach(self.context, self.charts), manifest)
        return self._run(manifest.name, lambda site, say: manifest_checks.run(site, manifest))


@dataclass(frozen=True)
class OnNode(E2eSession):
    """Tests on a throwaway node, a new one each time."""

    engine: Engine
    operator: ImageSource
    base: str
    """What the node's image is built on."""
    mirrors: Mirrors

    def _install(self, running: node.KubernetesNode) -> Verdict:
        operator.install(running, self.operator, self.charts)
        return passed(f"{self.operator.target} is ready, installed from {self.charts.operator or self.charts.crds}")

    def _run(self, target: str, images: Mapping[Reference, ImageSource], work: Work) -> list[Result]:
        """If the operator does not start, that is the only result."""
        helpers = HelperImages(self.engine, self.base, self.mirrors, self.logs, self.progress)
        installing = Check("operator-ready", "`ray-buildkit smoke --level full` tells more about it.", self._install)
        with self.progress.step(f"e2e {target}") as say, node.started(helpers) as running:
            say("load the images, and install the operator")
            loads = [partial(running.load, source.content, source.descriptor, name) for name, source in images.items()]
            installed = tasks.together(partial(installing.run, running, target, "native"), *loads)[0]
            assert installed
            site = replace(sites.on_node(running, self.charts), say=say)
            results = [installed] if failures([installed]) else [installed, *work(site, say)]
            self._keep_logs(site, target, results)
        return results

    def test_image(self, subject: ImageUnderTest, arch: str | None) -> list[Result]:
        """The files name the native image by its digest, as no list exists before a release. It is always the head."""
        native = self.engine.info.arch
        if (own := subject.source(native)) is None:
            return image_checks.not_run(
                subject.target, f"the node is {native}, and no image for it is at hand for the head"
            )
        _refuse_arch_for_own_manifests(subject, None if arch == native else arch)
        subject = subject.only({native, arch}) if arch else subject
        names = {each.arch: replace(subject.reference, digest=each.descriptor.digest) for each in subject.sources}
        if subject.has_own_manifests:
            test = partial(self.test_manifest, built={names[native]: own})
            return _test_own_manifests(subject, names[native], test)
        emulated = {arch: str(name) for arch, name in names.items() if arch != native}
        images = {names[source.arch]: source for source in subject.sources}
        return self._run(subject.target, images, _checks(subject, subject.deployable(own.descriptor.digest), emulated))

    def test_manifest(
        self, manifest: ManifestBundle, built: Mapping[Reference, ImageSource] | None = None
    ) -> list[Result]:
        """The images that it names are fetched from their registries or from the engine, unless they are `built`."""
        with ExitStack() as stack:
            images = dict(built or {})
            for name in manifest.images:
                if Reference.parse(name) not in images:
                    found = stack.enter_context(lookup.anywhere(name, Contents(), self.engine, self.registries))
                    images[Reference.parse(name)] = native_source(name, found, self.engine)
            return self._run(manifest.name, images, lambda site, say: manifest_checks.run(site, manifest))


def native_source(name: str, sources: list[ImageSource], engine: Engine) -> ImageSource:
    """The architecture that the node runs."""
    native = engine.info.arch
    for source in sources:
        if source.arch == native:
            return source
    raise BadInput(f"{name} has no {native}, which the node needs.", f"Build it for {native}, or use --context.")
