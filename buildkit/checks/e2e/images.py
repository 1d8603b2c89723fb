"""The images to be tested, and what their deploy files say of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.errors import BadInput
from buildkit.kuberay.deploy import Deployable
from buildkit.matrix.plan.deployable import deployable
from buildkit.matrix.plan.images import Image
from buildkit.registry.manifests import images_of
from buildkit.registry.reference import Reference
from buildkit.registry.registry import Registries
from buildkit.results import Demands


@dataclass(frozen=True)
class ImageUnderTest:
    """A Ray image, under the name that it is or will be published with."""

    target: str
    """What its results are reported under."""
    id: str
    reference: Reference
    sources: Sequence[ImageSource]
    """One for each architecture."""
    planned: Image | None = None
    """The image of the matrix that it was built as. None is an image from elsewhere."""
    ray_version: str = ""
    """For an image of the matrix, the Ray in its lock."""
    demands: Demands = field(default_factory=dict)

    @property
    def has_own_manifests(self) -> bool:
        """Whether it is an app with `deploy` files."""
        return bool(self.planned and self.planned.application and self.planned.application.deploy)

    def source(self, arch: str) -> ImageSource | None:
        """Its image for this architecture."""
        return next((source for source in self.sources if source.arch == arch), None)

    def only(self, architectures: set[str]) -> "ImageUnderTest":
        """Without its other architectures."""
        if not (kept := [source for source in self.sources if source.arch in architectures]):
            raise BadInput(f"{self.target} has no {' or '.join(sorted(architectures))}.", "Leave --arch out.")
        return replace(self, sources=kept)

    def deployable(self, digest: str) -> Deployable:
        """What a release says of an image of the matrix. Any other image is read."""
        if self.planned:
            return deployable(self.planned, digest, self.ray_version, self.demands)
        scanned = ScannedImage(self.sources[0])
        if scanned.ray_version is None:
            raise BadInput(f"{self.target} holds no Ray.", "Name a Ray image. An operator goes in --operator-image.")
        return Deployable(
            self.id,
            self.reference.repository,
            self.reference.tag or "latest",
            digest,
            scanned.ray_version,
            scanned.has_serve,
            scanned.labels.get("io.ray-buildkit.serve") or None,
            tuple(source.arch for source in self.sources),
        )

    def published_digest(self, registries: Registries) -> str:
        """What a real cluster can pull. It must hold the very images that are to be tested."""
        repository = registries.repository(self.reference)
        root = repository.resolve(self.reference.selector)
        held = images_of(repository, root) if root else {}
        if root is None or any(held.get(source.arch) != source.descriptor for source in self.sources):
            raise BadInput(
                f"{self.reference} does not hold this build of {self.target}, so a cluster cannot pull it.",
                "Publish it first, or leave --context out to test it on a throwaway node.",
            )
        return root.digest
