"""How each kind of image is built: one with Ray, which may hold an app's project, and the operator."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from buildkit.kuberay import known_problems
from buildkit.matrix.plan.images import Image, OperatorImage, RayImage

if TYPE_CHECKING:
    from buildkit.lock.workspace import Workspace
    from buildkit.recipes.protocol import Recipe

_WITH_DEFAULT = {"default", "serve", "serve-grpc", "all", "llm"}


def recipe_of(project: "Workspace", image: Image, lock: Any) -> "Recipe":
    """Return how an image is built from its lock. This needs no network."""
    from buildkit.recipes.operator import (
        operator_recipe,
    )  # `plan` needs only the warnings, and these are slow to import
    from buildkit.recipes.ray.recipe import ray_recipe

    if isinstance(image, OperatorImage):
        return operator_recipe(project, image, lock)
    assert image.ray
    return ray_recipe(project, image.ray, lock)


def _ray_warnings(images: Sequence[RayImage]) -> Iterator[str]:
    for version in dict.fromkeys(image.ray_version for image in images):
        for problem in known_problems.of(version):
            if problem.plan:
                yield f"in Ray {version}, {problem.detail}. {problem.remedy}"
    if any(not _WITH_DEFAULT & set(image.extras) for image in images):
        yield "without the extra 'default', nothing answers KubeRay's probes, and the smoke test will fail."


def warnings(images: Sequence[Image]) -> list[str]:
    """What a user should know of these images before they are built."""
    return list(dict.fromkeys(_ray_warnings([image.ray for image in images if image.ray])))
