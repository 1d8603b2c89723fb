"""Take targets through build, smoke and upload, skipping each step that is current."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from buildkit.build.fingerprint import Inputs, inputs_of
from buildkit.build.project import Project
from buildkit.build.receipts import Receipt, Smoke
from buildkit.errors import Failure
from buildkit.oci.manifests import Content
from buildkit.oci.registry import Repository
from buildkit.plan import by_image
from buildkit.plan.images import Image, OperatorImage, Target
from buildkit.publish import Outcome, lists, supply
from buildkit.publish.upload import Uploader
from buildkit.smoke.suite import suite_of
from buildkit.util import tasks

if TYPE_CHECKING:
    from buildkit.docker.engine import Engine

Step = Callable[[Image, Sequence[Target]], None]


@dataclass(frozen=True)
class Options:
    level: str = "standard"
    force: bool = False
    jobs: int = 2
    builder: str | None = None
    cache: str | None = None
    no_cache: bool = False
    sbom: bool = False


class Pipeline:
    """Docker's client is imported when it is first needed, so that a run with nothing to do is quick."""

    def __init__(self, project: Project, options: Options) -> None:
        self.project = project
        self.options = options
        self.uploader = Uploader(project.store)
        self._inputs: dict[str, Inputs] = {}
        self._builds = threading.Semaphore(max(options.jobs - 1, 1))
        # Two Ray clusters at once would starve each other's emulated nodes.
        self._one_smoke = threading.Lock()

    @cached_property
    def engine(self) -> "Engine":
        from buildkit.docker.engine import Engine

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
        return bool((receipt := self.published(target)) and self.project.save(receipt))

    def is_tested(self, target: Target) -> bool:
        receipt = self.receipt(target)
        return receipt is not None and not receipt.objection(self.options.level, suite_of(target.image))

    def _content(self, target: Target, receipt: Receipt) -> Content:
        return self.project.store if self.project.store.holds(receipt.image) else self.repository(target.image)

    def require_bases(self, targets: Sequence[Target]) -> None:
        """The builder runs its tools in the base, so the base needs the engine's architecture too."""
        for image, _ in by_image(targets):
            wanted = {self.engine.info.arch} if self.engine.driver == "docker" else set()
            wanted |= set() if isinstance(image, OperatorImage) else set(image.architectures)
            self.project.bases.require(self.inputs(image).base, wanted)

    def build(self, image: Image, targets: Sequence[Target]) -> None:
        from buildkit.build import image as build

        options = build.Options(self.options.cache, self.options.no_cache)
        for target in targets:
            with self._builds:
                tasks.checkpoint()
                build.build(self.project, self.engine, target, self.inputs(image), options)

    def smoke(self, image: Image, targets: Sequence[Target]) -> None:
        from buildkit.audit import ImageSource
        from buildkit.smoke.session import Tester

        project, level = self.project, self.options.level
        tested = {target.arch for target in targets}
        at_hand = [(t, r) for t in image.targets if (r := self.receipt(t)) and (t.arch in tested or self.is_stored(t))]
        if missing := [target.id for target in targets if not self.receipt(target)]:
            raise Failure(f"{', '.join(missing)}: not built from today's inputs.", "Run `ray-buildkit build`.")
        candidates = [
            ImageSource(t.id, t.arch, self._content(t, r), r.image, image.contents, version=image.version)
            for t, r in at_hand
        ]
        source = self.inputs(image).contexts.get("source")
        tester = Tester(self.engine, level, project.logs, project.progress, project.matrix.base, project.mirrors)
        with self._one_smoke:
            started = time.monotonic()
            results = tester.test(
                image.id,
                candidates,
                tested,
                is_ray=not isinstance(image, OperatorImage),
                crds=source and source / "config" / "crd" / "bases",
            )
            seconds = round(time.monotonic() - started, 1)
        for target, receipt in at_hand:
            if own := tuple(result for result in results if result.target == target.id):
                project.save(replace(receipt, smoke=Smoke(receipt.image.digest, level, suite_of(image), own, seconds)))

    def describe(self, target: Target, receipt: Receipt) -> Receipt:
        """The receipt, with an SBOM if one is wanted."""
        if not self.options.sbom or "sbom" in receipt.attachments:
            return receipt
        with self.project.progress.step(f"sbom {target.id}"):
            return self.project.save(supply.with_sbom(self.project.store, self._content(target, receipt), receipt))

    def stage(self, image: Image, targets: Sequence[Target]) -> None:
        """Upload, by digest, those targets that have passed."""
        for target in filter(self.is_tested, targets):
            receipt = self.receipt(target)
            assert receipt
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
        outcome, objections = Outcome(image), []
        for target in targets:
            receipt = self.project.receipts.get(target.id) if given is None else given.get(target.id)
            if receipt is None:
                objections.append(f"{target.id} is not built" if given is None else f"{target.id} has no receipt")
            elif receipt.fingerprint != self.inputs(image).fingerprint(target.arch):
                objections.append(f"{target.id} was built from other inputs")
            else:
                outcome.receipts[target.arch] = receipt
                if objection := receipt.objection(self.options.level, suite_of(image)):
                    objections.append(f"{target.id} {objection}")
        outcome.problem = "; ".join(objections) or None
        return outcome
