"""What our deploy files and the team's own say of an image. A release and `e2e` both get it from here."""

from collections.abc import Iterable

from buildkit.kuberay.deploy import Deployable
from buildkit.kuberay.deploy_entries import Entry
from buildkit.kuberay.image_uses import WantedImage
from buildkit.matrix.plan.images import Image
from buildkit.registry.reference import Reference
from buildkit.results import Demands

_EXTRAS_WITH_SERVE = {"serve", "serve-grpc", "serve-async-inference", "air", "all", "all-cpp", "llm"}


def has_serve(extras: Iterable[str]) -> bool:
    """Whether these extras of Ray install Ray Serve."""
    return not _EXTRAS_WITH_SERVE.isdisjoint(extras)


def deployable(image: Image, digest: str, ray_version: str, demands: Demands) -> Deployable:
    """Describe an image that holds Ray. `ray_version` is the one in its lock."""
    application, extras = image.application, image.ray.extras if image.ray else ()
    return Deployable(
        image.id,
        image.repository,
        image.home_tag,
        digest,
        ray_version,
        has_serve=has_serve(extras),
        serve=application.import_path if application else None,
        architectures=image.architectures,
        serve_config=application.serve_config if application else None,
        jobs={name: job.entrypoint for name, job in application.jobs.items()} if application else {},
        demands=demands,
    )


def deploy_entries_of(image: Image) -> tuple[Entry, ...]:
    """What is listed under the image's `deploy`."""
    return image.application.deploy if image.application else ()


def wanted_image(image: Image, reference: Reference, planned: Iterable[Image] = ()) -> WantedImage:
    """How to tell the image's uses from those of the other `planned` images in its repository."""
    others = [other for other in planned if other.id != image.id and other.repository == image.repository]
    other_tags = [tag for other in others for tag in (other.version, *other.tag_platforms)]
    return WantedImage(reference, (image.version, *image.tag_platforms), tuple(other_tags))
