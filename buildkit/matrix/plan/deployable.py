"""What the deploy files say of an image of the matrix. A release and `e2e` both get it from here."""

from collections.abc import Iterable

from buildkit.kuberay.deploy import Deployable
from buildkit.matrix.plan.images import Image

_EXTRAS_WITH_SERVE = {"serve", "serve-grpc", "serve-async-inference", "air", "all", "all-cpp", "llm"}


def has_serve(extras: Iterable[str]) -> bool:
    """Whether these extras of Ray install Ray Serve."""
    return not _EXTRAS_WITH_SERVE.isdisjoint(extras)


def deployable(image: Image, digest: str, ray_version: str) -> Deployable:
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
    )
