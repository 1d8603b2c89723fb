"""Ray on one Python, with what a flavor adds."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from buildkit.kuberay import known_problems
from buildkit.lock.inputs import RayInputs, RayLock, RayResolved
from buildkit.lock.python.inputs import ray_inputs
from buildkit.matrix import MatrixFile
from buildkit.matrix.plan.images import RayImage
from buildkit.recipes.protocol import Recipe
from buildkit.recipes.ray.cells import ray_images

if TYPE_CHECKING:
    from buildkit.lock.resolve import Locker
    from buildkit.lock.workspace import Workspace

_WITH_DEFAULT = {"default", "serve", "serve-grpc", "all", "llm"}


class RayKind:
    """See `Kind`."""

    lock_types = (RayInputs, RayResolved)

    def plan(self, file: MatrixFile) -> Iterable[RayImage]:
        return ray_images(file, file.matrix.ray) if file.matrix.ray else ()

    def warnings(self, images: Sequence[RayImage]) -> Iterator[str]:
        for version in dict.fromkeys(image.version for image in images):
            for problem in known_problems.of(version):
                if problem.plan:
                    yield f"in Ray {version}, {problem.detail}. {problem.remedy}"
        if any(not _WITH_DEFAULT & set(image.extras) for image in images):
            yield "without the extra 'default', nothing answers KubeRay's probes, and the smoke test will fail."

    def lock_inputs(self, project: "Workspace", image: RayImage) -> RayInputs:
        return ray_inputs(project.root, image)

    def resolve(self, locker: "Locker", image: RayImage, inputs: RayInputs, old: RayLock | None) -> RayLock:
        return locker.ray(image, inputs, old)

    def recipe(self, project: "Workspace", image: RayImage, lock: RayLock) -> Recipe:
        from buildkit.recipes.ray.recipe import ray_recipe

        return ray_recipe(project, image, lock)
