"""The one answer to "which build of this target is current, and where are its bytes?"."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass

from buildkit.errors import BadInput, Failure
from buildkit.matrix.plan.images import Image, Target
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.registry.registry import Repository
from buildkit.state import published
from buildkit.state.fingerprint import Inputs, inputs_of
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from buildkit.util import tasks


class NotBuilt(BadInput):
    """A target has no build of today's inputs."""


@dataclass(frozen=True)
class Build:
    """A build of today's inputs, and the place that has all of its bytes."""

    target: Target
    receipt: Receipt
    content: Content


class Builds:
    """The builds of one project, as one run sees them. Each image's inputs are read once, when first needed."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.given: Mapping[str, Receipt] | None = None
        """The receipts of other machines, by target, if they are used instead of the project's own."""
        self._inputs: dict[str, Inputs] = {}
        self._reading = threading.Lock()
        self._whole: set[tuple[str, str]] = set()

    def with_receipts(self, given: Mapping[str, Receipt] | None) -> "Builds":
        """Return a view that uses these receipts, and shares the inputs that were read."""
        view = copy(self)
        view.given = given
        return view

    def inputs(self, image: Image) -> Inputs:
        """Return what the image would be built from now."""
        with self._reading:
            if image.id not in self._inputs:
                self._inputs[image.id] = inputs_of(self.project, image)
            return self._inputs[image.id]

    def fingerprint(self, target: Target) -> str:
        """Return the fingerprint of today's inputs."""
        return self.inputs(target.image).fingerprint(target.arch)

    def repository(self, image: Image) -> Repository:
        """Return the repository that the image is published to."""
        return self.project.registries.repository(image.repository)

    def _last(self, target: Target) -> Receipt | None:
        return self.project.receipts.get(target.id) if self.given is None else self.given.get(target.id)

    def receipt(self, target: Target) -> Receipt | None:
        """Return the target's receipt if it is of today's inputs. This does not ask the registry."""
        receipt = self._last(target)
        return receipt if receipt and receipt.fingerprint == self.fingerprint(target) else None

    def why_no_receipt(self, target: Target) -> str:
        """Say why `receipt` returns None."""
        if last := self._last(target):
            return f"{target.id} {self.inputs(target.image).changes_since(last)}"
        return f"{target.id} is not built" if self.given is None else f"{target.id} has no receipt"

    def published(self, target: Target) -> Receipt | None:
        """Return what the registry says was built from today's inputs."""
        return published.published_receipt(self.repository(target.image), target, self.fingerprint(target))

    def is_stored(self, target: Target) -> bool:
        """Whether the local store has a whole build of today's inputs."""
        receipt = self.receipt(target)
        return receipt is not None and all(
            map(self.project.store.holds, (receipt.image, *receipt.attachments.values()))
        )

    def holder(self, image: Image, entry: Descriptor) -> Content | None:
        """Return the place that has a manifest with all of its blobs: the store, or else the registry."""
        if self.project.store.holds(entry):
            return self.project.store
        repository = self.repository(image)
        if (repository.name, entry.digest) not in self._whole:
            if not repository.resolve(entry.digest):
                return None
            if not all(tasks.each(repository.has_blob, Manifest.read(repository, entry).blobs, limit=4)):
                return None
            self._whole.add((repository.name, entry.digest))
        return repository

    def _candidates(self, target: Target) -> Iterator[Receipt]:
        if receipt := self.receipt(target):
            yield receipt
        if receipt := self.published(target):
            yield receipt

    def current(self, target: Target) -> Build | None:
        """Return the build of today's inputs. One that has lost any of its bytes does not count."""
        for receipt in self._candidates(target):
            content = self.holder(target.image, receipt.image)
            if content and all(self.holder(target.image, entry) for entry in receipt.attachments.values()):
                return Build(target, receipt, content)
        return None

    def require(self, target: Target) -> Build:
        """Return the current build, or raise NotBuilt with the reason why there is none."""
        try:
            if build := self.current(target):
                return build
            in_registry = "the registry has no whole build of today's inputs."
        except Failure as error:
            in_registry = f"the registry could not be asked: {error.cause}"
        here = f"{target.id} is not in the local store" if self.receipt(target) else self.why_no_receipt(target)
        raise NotBuilt(f"{here}, and {in_registry}", f"Run `ray-buildkit build {target.image.id}`.")

    def require_any(self, targets: Sequence[Target]) -> list[Build]:
        """Return the current builds of one image's targets. A target that has none is left out with a warning."""
        found, missing = [], []
        for target in targets:
            try:
                found.append(self.require(target))
            except NotBuilt as error:
                missing.append(error)
        if missing and not found:
            raise missing[0]
        for each in missing:
            self.project.progress.warn(f"{each.cause} It is left out.")
        return found
