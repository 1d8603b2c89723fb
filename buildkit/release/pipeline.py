"""Take targets through build, smoke and upload, skipping each step that is current."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

from buildkit.checks.audit import ImageSource, lookup
from buildkit.checks.smoke.session import Tester
from buildkit.checks.smoke.suite import checks_of
from buildkit.docker.engine import Engine
from buildkit.errors import Failure, NotReady
from buildkit.images import check_tools
from buildkit.images import image as builder
from buildkit.matrix.plan import by_image
from buildkit.matrix.plan.images import Image, Target
from buildkit.registry.registry import Repository
from buildkit.release.attachments import Attachments
from buildkit.release.outcomes import with_results
from buildkit.release.publish import lists
from buildkit.release.publish.early import EarlyUploads
from buildkit.release.publish.upload import Uploader
from buildkit.release.reused_results import results_that_stand, with_known_imports
from buildkit.results import LEVELS, failures
from buildkit.state.current import Build, Builds, NotBuilt
from buildkit.state.fingerprint import Inputs
from buildkit.state.project import Project
from buildkit.util import tasks

Step = Callable[[Image, Sequence[Target]], None]


@dataclass(frozen=True)
class Options:
    """How to build and test."""

    level: str = "standard"
    force: bool = False
    jobs: int = 2
    builder: str | None = None
    cache: str | None = None
    no_cache: bool = False
    sbom: bool = False


def _own_checks(image: Image) -> set[str]:
    return {f"own-{check.name}" for check in image.contents.checks}


class Pipeline:
    """One run over a project. It decides what runs when; `builds` knows what is current."""

    def __init__(self, project: Project, options: Options) -> None:
        self.project = project
        self.options = options
        project.builder = options.builder or project.builder
        self.uploader = Uploader(project.store)
        self.early_uploads = EarlyUploads(self.uploader, project.progress)
        self.builds = Builds(project)
        self.attachments = Attachments(self.builds, sbom=options.sbom)
        self._build_slots = max(options.jobs - 1, 1)
        self._builds = threading.Semaphore(self._build_slots)
        # Two Ray clusters at once would starve each other's emulated nodes.
        self._one_smoke = threading.Lock()

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.options.builder)

    def inputs(self, image: Image) -> Inputs:
        return self.builds.inputs(image)

    def repository(self, image: Image) -> Repository:
        return self.builds.repository(image)

    def adopt(self, build: Build) -> None:
        """Give a build that only the registry knew of a receipt here, so that its evidence counts."""
        target, receipt = build.target, build.receipt
        if receipt.smoke and receipt != self.builds.receipt(target):
            local = self.project.receipts.evidence(receipt.image.digest)
            self.project.save(replace(receipt, smoke=checks_of(target.image).inherit(local, receipt.smoke)))

    def is_tested(self, target: Target) -> bool:
        """Whether it has passed the level. Checks against the other architecture may wait until tags are due."""
        receipt, level = self.builds.receipt(target), self.options.level
        return receipt is not None and not checks_of(target.image).objection(receipt.evidence, level, alone=True)

    def level_to_run(self, target: Target) -> str | None:
        """The lowest level that settles all that is open up to the one asked for; None if nothing is."""
        receipt, level = self.builds.receipt(target), self.options.level
        if self.options.force or receipt is None:
            return level
        unsettled = checks_of(target.image).unsettled(receipt.evidence, level)
        if not all(map(self.builds.is_stored, target.image.targets)):
            failing = {result.check for result in failures(receipt.evidence.results if receipt.evidence else ())}
            unsettled = [check for check in unsettled if not check.pair or check.name in failing]
        return max((check.level for check in unsettled), key=LEVELS.index, default=None)

    def require_bases(self, targets: Sequence[Target]) -> None:
        """The builder runs its tools in the base, so the base needs the engine's architecture too."""
        for image, _ in by_image(targets):
            wanted = {self.engine.info.arch} if self.engine.driver == "docker" else set()
            if self.inputs(image).recipe.on_base:
                wanted |= set(image.architectures)
            self.project.bases.require(self.inputs(image).base, wanted)

    def build(self, image: Image, targets: Sequence[Target], *, from_registry: bool = False) -> None:
        """Build the targets side by side. With `from_registry`, layers that the destination has are not built."""
        asked = self.options
        options = builder.ReuseOptions(
            asked.cache, asked.no_cache, asked.force, from_registry=from_registry, download=asked.level != "quick"
        )
        if from_registry:
            options = replace(options, on_public_layer=partial(self.early_uploads.add, self.repository(image)))
        engine, inputs = self.engine, self.inputs(image)
        origin = lists.origin_of(self.project.root, self.project.outputs_now().holds)

        def build_one(target: Target) -> None:
            receipt = builder.build(self.project, engine, target, inputs, options)
            self.project.save(replace(receipt, origin=origin, built_at=time.time()))

        with self._builds:
            tasks.each(build_one, targets, self.options.jobs)

    @contextmanager
    def _no_builds(self) -> Iterator[None]:
        """Wait for the builds that run, and let no other start."""
        with ExitStack() as slots:
            for _ in range(self._build_slots):
                slots.enter_context(self._builds)
            yield

    def smoke(self, image: Image, targets: Sequence[Target]) -> None:
        """Run what is open of the level, and add the results to each digest's evidence."""
        builds, project = self.builds, self.project
        if missing := [builds.why_no_receipt(target) for target in targets if not builds.receipt(target)]:
            raise Failure(f"{'; '.join(missing)}.", "Run `ray-buildkit build`.")
        levels = {target.arch: level for target in targets if (level := self.level_to_run(target))}
        if not levels:
            return
        at_hand = {t.arch: builds.require(t) for t in image.targets if t.arch in levels or builds.is_stored(t)}
        sources = [lookup.of_build(builds, each) for each in at_hand.values()]
        crds, level = self.inputs(image).recipe.crds, max(levels.values(), key=LEVELS.index)
        suite = checks_of(image)  # before the tests are read, so that an edit during the run does not count as tested
        if level != "quick":
            sources = [self._with_tools(image, each) if each.arch in levels else each for each in sources]
        tester = Tester(
            self.engine, level, project.logs, project.progress, project.matrix.base, project.mirrors, self._no_builds
        )
        with self._one_smoke:
            started = time.monotonic()
            tested, is_forced = [at_hand[arch] for arch in levels], self.options.force
            standing = [] if is_forced else results_that_stand(builds, tested, level)
            # An edit of a test changes no digest, and what Ray's own checks found on that digest stands.
            still_open = (check for each in tested for check in suite.unsettled(each.receipt.evidence, level))
            only_own = not is_forced and {each.name for each in still_open} <= _own_checks(image)
            results = standing + tester.test(
                image.id,
                [with_known_imports(builds, source, standing) for source in sources],
                set(levels),
                suite=image.suite,
                crds=crds() if crds else None,
                only_app=bool(standing) or only_own,
            )
            seconds = time.monotonic() - started
        for arch in levels:
            project.save(with_results(image, at_hand[arch].receipt, results, seconds, suite))

    def _with_tools(self, image: Image, source: ImageSource) -> ImageSource:
        tools = check_tools.build(self.project, self.engine, Target(image, source.arch), self.inputs(image))
        return replace(source, tools=tools)

    def stage(self, image: Image, targets: Sequence[Target]) -> None:
        """Upload, by digest, those targets that have passed."""
        for target in filter(self.is_tested, targets):
            receipt = self.builds.receipt(target)
            assert receipt
            receipt = self.attachments.complete(target, receipt)
            with self.project.progress.transfer(f"upload {target.id}") as transfer:
                self.uploader.ensure(self.repository(image), (receipt.image, *receipt.attachments.values()), transfer)

    def run(self, targets: Sequence[Target], *steps: tuple[Step, Sequence[Target]]) -> dict[str, str]:
        """Take each image through the steps, each with the targets that need it; return the problems by image."""
        needs = [(step, {target.id for target in needing}) for step, needing in steps]

        def flow(group: tuple[Image, list[Target]]) -> str | None:
            image, own = group
            try:
                for step, needing in needs:
                    if chosen := [target for target in own if target.id in needing]:
                        step(image, chosen)
            except NotReady:  # a base that cannot be downloaded is a Failure too
                raise
            except (Failure, NotBuilt) as error:
                return str(error)
            return None

        groups = by_image(targets)
        problems = tasks.each(flow, groups, self.options.jobs)
        return {image.id: problem for (image, _), problem in zip(groups, problems, strict=True) if problem}
