"""Take targets through build, smoke and upload, skipping each step that is current."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from buildkit import audit
from buildkit.audit import ImageSource, lookup
from buildkit.build import image as builder
from buildkit.build.fingerprint import Inputs, inputs_of
from buildkit.build.project import Project
from buildkit.build.receipts import Receipt
from buildkit.docker.engine import Engine
from buildkit.errors import Failure
from buildkit.oci.manifests import Content
from buildkit.oci.registry import Repository
from buildkit.plan import by_image
from buildkit.plan.images import Image, Target
from buildkit.publish import Outcome, lists, supply
from buildkit.publish.upload import Uploader
from buildkit.results import LEVELS, Result, failures, not_run
from buildkit.smoke.session import Tester
from buildkit.smoke.suite import SUITES, checks_of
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


class Pipeline:
    """One run over a project. Each image's inputs are taken once, when they are first needed."""

    def __init__(self, project: Project, options: Options) -> None:
        self.project = project
        self.options = options
        project.builder = options.builder or project.builder
        self.uploader = Uploader(project.store)
        self._inputs: dict[str, Inputs] = {}
        self._reviewed: set[str] = set()
        self._build_slots = max(options.jobs - 1, 1)
        self._builds = threading.Semaphore(self._build_slots)
        # Two Ray clusters at once would starve each other's emulated nodes.
        self._one_smoke = threading.Lock()

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.options.builder)

    def inputs(self, image: Image) -> Inputs:
        if image.id not in self._inputs:
            self._inputs[image.id] = inputs_of(self.project, image)
        return self._inputs[image.id]

    def repository(self, image: Image) -> Repository:
        return self.project.registries.repository(image.repository)

    def receipt(self, target: Target) -> Receipt | None:
        """The target's receipt, if it is of today's inputs."""
        receipt = self.project.receipts.get(target.id)
        return (
            receipt if receipt and receipt.fingerprint == self.inputs(target.image).fingerprint(target.arch) else None
        )

    def published(self, target: Target) -> Receipt | None:
        """What the registry says was built from today's inputs."""
        fingerprint = self.inputs(target.image).fingerprint(target.arch)
        return lists.published_receipt(self.repository(target.image), target, fingerprint)

    def is_stored(self, target: Target) -> bool:
        receipt = self.receipt(target)
        return receipt is not None and all(
            map(self.project.store.holds, (receipt.image, *receipt.attachments.values()))
        )

    def is_built(self, target: Target) -> bool:
        """In the store, or in the registry. What is published from these inputs gets its receipt back."""
        if self.is_stored(target):
            return True
        if (receipt := self.receipt(target)) and self.repository(target.image).resolve(receipt.image.digest):
            return True
        published = self.published(target)
        if published is None or published.smoke is None:
            return False
        local = self.project.receipts.evidence(target.id, published.image.digest)
        self.project.save(replace(published, smoke=checks_of(target.image).inherit(local, published.smoke)))
        return True

    def is_tested(self, target: Target) -> bool:
        """Whether it has passed the level. Checks against the other architecture may wait until tags are due."""
        receipt, level = self.receipt(target), self.options.level
        return receipt is not None and not checks_of(target.image).objection(receipt.evidence, level, alone=True)

    def level_to_run(self, target: Target) -> str | None:
        """The lowest level that settles all that is open up to the one asked for; None if nothing is."""
        receipt, level = self.receipt(target), self.options.level
        if self.options.force or receipt is None:
            return level
        unsettled = checks_of(target.image).unsettled(receipt.evidence, level)
        if not all(map(self.is_stored, target.image.targets)):
            failing = {result.check for result in failures(receipt.evidence.results if receipt.evidence else ())}
            unsettled = [check for check in unsettled if not check.pair or check.name in failing]
        return max((check.level for check in unsettled), key=LEVELS.index, default=None)

    def _content(self, target: Target, receipt: Receipt) -> Content:
        return self.project.store if self.project.store.holds(receipt.image) else self.repository(target.image)

    def require_bases(self, targets: Sequence[Target]) -> None:
        """The builder runs its tools in the base, so the base needs the engine's architecture too."""
        for image, _ in by_image(targets):
            wanted = {self.engine.info.arch} if self.engine.driver == "docker" else set()
            if self.inputs(image).recipe.on_base:
                wanted |= set(image.architectures)
            self.project.bases.require(self.inputs(image).base, wanted)

    def build(self, image: Image, targets: Sequence[Target]) -> None:
        """Build the targets side by side, from one snapshot of the image's inputs."""
        options = builder.Options(self.options.cache, self.options.no_cache, self.options.force)
        engine, inputs = self.engine, self.inputs(image)
        with self._builds:
            tasks.each(
                lambda target: builder.build(self.project, engine, target, inputs, options), targets, self.options.jobs
            )

    @contextmanager
    def _no_builds(self) -> Iterator[None]:
        """Wait for the builds that run, and let no other start."""
        with ExitStack() as slots:
            for _ in range(self._build_slots):
                slots.enter_context(self._builds)
            yield

    def smoke(self, image: Image, targets: Sequence[Target]) -> None:
        """Run what is open of the level, and add the results to each digest's evidence."""
        if missing := [target.id for target in targets if not self.receipt(target)]:
            raise Failure(f"{', '.join(missing)}: not built from today's inputs.", "Run `ray-buildkit build`.")
        levels = {target.arch: level for target in targets if (level := self.level_to_run(target))}
        if not levels:
            return
        project, level = self.project, max(levels.values(), key=LEVELS.index)
        at_hand = {
            t.arch: r for t in image.targets if (r := self.receipt(t)) and (t.arch in levels or self.is_stored(t))
        }
        crds = self.inputs(image).recipe.crds
        tester = Tester(
            self.engine, level, project.logs, project.progress, project.matrix.base, project.mirrors, self._no_builds
        )
        with self._one_smoke:
            started = time.monotonic()
            sources = self._sources(image, at_hand)
            results = tester.test(image.id, sources, set(levels), suite=image.suite, crds=crds() if crds else None)
            seconds = time.monotonic() - started
        for arch in levels:
            project.save(_with_results(image, at_hand[arch], results, seconds))

    def _sources(self, image: Image, receipts: Mapping[str, Receipt]) -> list[ImageSource]:
        built = [(target, receipts[target.arch]) for target in image.targets if target.arch in receipts]
        return [lookup.of_target(target, self._content(target, receipt), receipt.image) for target, receipt in built]

    def compare(self, image: Image, receipts: Mapping[str, Receipt]) -> dict[str, Receipt]:
        """The receipts, with the checks that had to wait until all architectures were built. Needs no Docker."""
        suite = checks_of(image)
        if not any(check.pair for r in receipts.values() for check in suite.unsettled(r.evidence, "quick")):
            return dict(receipts)
        with self.project.progress.step(f"compare the architectures of {image.id}"):
            _, results = audit.examine(self._sources(image, receipts), receipts, is_ray=SUITES[image.suite].holds_ray)
        compared = {arch: _with_results(image, receipt, results) for arch, receipt in receipts.items()}
        for arch, receipt in compared.items():
            if self.project.receipts.get(receipt.target) == receipts[arch]:
                self.project.save(receipt)
        return compared

    def describe(self, target: Target, receipt: Receipt) -> Receipt:
        """The receipt, with an SBOM if one is wanted."""
        if not self.options.sbom or "sbom" in receipt.attachments:
            return receipt
        with self.project.progress.step(f"sbom {target.id}"):
            return self.project.save(supply.with_sbom(self.project.store, self._content(target, receipt), receipt))

    def review(self, receipt: Receipt) -> None:
        """Warn, once, of provenance that would publish more than the build."""
        provenance, store = receipt.attachments.get("provenance"), self.project.store
        if provenance is None or provenance.digest in self._reviewed or not store.holds(provenance):
            return
        self._reviewed.add(provenance.digest)
        if supply.holds_github_event(store, provenance):
            self.project.progress.warn(
                f"the provenance of {receipt.target} holds the whole GitHub event, with its e-mail addresses and "
                f"inputs, for anyone who can pull the image. {supply.WITHOUT_EVENT} Then build with --force."
            )

    def stage(self, image: Image, targets: Sequence[Target]) -> None:
        """Upload, by digest, those targets that have passed."""
        for target in filter(self.is_tested, targets):
            receipt = self.receipt(target)
            assert receipt
            self.review(receipt)
            receipt = self.describe(target, receipt)
            with self.project.progress.step(f"upload {target.id}"):
                self.uploader.ensure(self.repository(image), (receipt.image, *receipt.attachments.values()))

    def run(self, targets: Sequence[Target], *steps: tuple[Step, Sequence[Target]]) -> dict[str, str]:
        """Take each image through the steps, each with the targets that need it; return the problems by image."""
        needs = [(step, {target.id for target in needing}) for step, needing in steps]

        def flow(group: tuple[Image, list[Target]]) -> str | None:
            image, own = group
            try:
                for step, needing in needs:
                    if chosen := [target for target in own if target.id in needing]:
                        step(image, chosen)
            except Failure as error:
                return str(error)
            return None

        groups = by_image(targets)
        problems = tasks.each(flow, groups, self.options.jobs)
        return {image.id: problem for (image, _), problem in zip(groups, problems, strict=True) if problem}

    def outcome(self, image: Image, targets: Sequence[Target], given: Mapping[str, Receipt] | None = None) -> Outcome:
        """The receipts of `targets`, and what keeps them from being published. `given` replaces the project's own."""
        outcome, objections, suite = Outcome(image), [], checks_of(image)
        for target in targets:
            receipt = self.project.receipts.get(target.id) if given is None else given.get(target.id)
            if receipt is None:
                objections.append(f"{target.id} is not built" if given is None else f"{target.id} has no receipt")
            elif receipt.fingerprint != self.inputs(image).fingerprint(target.arch):
                objections.append(f"{target.id} was built from other inputs")
            else:
                outcome.receipts[target.arch] = receipt
        outcome.ray_version = self.inputs(image).lock.resolved.get("ray")
        outcome.problem = "; ".join([*objections, *self.objections(outcome, alone=True)]) or None
        shown = [result for r in outcome.receipts.values() for result in suite.shown(r.evidence, self.options.level)]
        outcome.not_ready = bool(not_run(shown)) and not (objections or failures(shown))
        return outcome

    def objections(self, outcome: Outcome, *, alone: bool) -> list[str]:
        """What the evidence of an outcome's receipts leaves unproved."""
        suite, found = checks_of(outcome.image), []
        for receipt in outcome.receipts.values():
            if objection := suite.objection(receipt.evidence, self.options.level, alone=alone):
                found.append(f"{receipt.target} {objection}")
        return found


def _with_results(image: Image, receipt: Receipt, results: Sequence[Result], seconds: float = 0.0) -> Receipt:
    own = [result for result in results if result.target == receipt.target]
    return replace(receipt, smoke=checks_of(image).add(receipt.evidence, receipt.image.digest, own, seconds))
