"""An application: a Python project, installed with its dependencies on a flavor's layers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from buildkit.lock.inputs import RayInputs, RayLock, RayResolved
from buildkit.lock.python.inputs import ray_inputs
from buildkit.matrix import MatrixFile
from buildkit.recipes.app.image import AppImage
from buildkit.recipes.app.planning import app_image
from buildkit.recipes.protocol import Recipe
from buildkit.recipes.ray import RayKind

if TYPE_CHECKING:
    from buildkit.lock.resolve import Locker
    from buildkit.lock.workspace import Workspace


class AppKind:
    """See `Kind`."""

    lock_types = (RayInputs, RayResolved)

    def plan(self, file: MatrixFile) -> Iterable[AppImage]:
        return [app_image(file, name, app) for name, app in file.matrix.apps.items()]

    def warnings(self, images: Sequence[AppImage]) -> Iterator[str]:
        return RayKind().warnings([image.ray for image in images])

    def lock_inputs(self, project: "Workspace", image: AppImage) -> RayInputs:
        return ray_inputs(project.root, image.ray, image.project)

    def resolve(self, locker: "Locker", image: AppImage, inputs: RayInputs, old: RayLock | None) -> RayLock:
        return locker.ray(image.ray, inputs, old, image.project)

    def recipe(self, project: "Workspace", image: AppImage, lock: RayLock) -> Recipe:
        from buildkit.recipes.ray.recipe import ray_recipe

        labels = {"org.opencontainers.image.title": image.name, "io.ray-buildkit.app": image.name}
        if image.serve:
            labels["io.ray-buildkit.serve"] = image.serve
        if image.serve and image.serve_request:
            labels["io.ray-buildkit.serve.request"] = image.serve_request.model_dump_json()
        return ray_recipe(project, image.ray, lock, under=image, app=image.project, labels=labels)
