"""The layers of an image with Ray."""

from buildkit.kinds import templating
from buildkit.kinds.own_template import PROJECT
from buildkit.kinds.protocol import Context, Recipe
from buildkit.lock.files import AnyLock
from buildkit.lock.inputs import RayLock
from buildkit.lock.workspace import Workspace
from buildkit.plan.images import RayImage
from buildkit.util.arch import manylinux

_STEPS = ("system_layer.sh", "bytecode.py", "python_layer.py", "wheel_layer.py", "launcher.py")


def wheel_layers(locked: AnyLock) -> list[str]:
    """The layers of Python packages that a lock has lists for."""
    return [name for name in ("dependencies", "ray", "extra") if f"requirements-{name}.txt" in locked.lists]


def ray_recipe(project: Workspace, image: RayImage, lock: RayLock) -> Recipe:
    """One layer for each rate of change, so that the matrix shares them."""
    contents = image.contents
    wheels = {arch: wheel["path"] for arch, wheel in lock.inputs["wheels"].items()}
    copied = (*wheels.values(), *contents.files)
    layers = ["system", *(["apt"] if contents.apt else []), "python", *wheel_layers(lock)]
    recipe = Recipe(
        files=templating.steps(templating.COMMON_STEPS + _STEPS),
        contexts={PROJECT: Context(lambda: project.root, copied)} if copied else {},
        layers=(*layers, *(["files"] if contents.files else [])),
        runs_on_target=bool(contents.apt),
        sealed=not contents.apt,
    )
    labels = {
        "org.opencontainers.image.title": "Ray",
        "org.opencontainers.image.version": image.version,
        "org.opencontainers.image.base.name": image.base,
        "io.ray.ray-version": lock.resolved["ray"],
        "io.ray-buildkit.image": image.id,
        "io.ray-buildkit.python": lock.resolved["python"],
        "io.ray-buildkit.extras": ",".join(image.extras),
        **contents.labels,
    }
    return templating.with_dockerfile(
        recipe,
        "ray.Dockerfile.j2",
        project,
        image,
        lock,
        wheels=wheels,
        wheel_layers=wheel_layers(lock),
        manylinux=manylinux(lock.resolved["glibc"]),
        uses_project=bool(copied),
        labels=labels,
    )
