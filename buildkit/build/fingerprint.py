"""All that the builder is given for an image, and its hash. Work whose fingerprint is unchanged is not done again."""

from dataclasses import dataclass, field
from pathlib import Path

from buildkit import lock
from buildkit.build import ownership, render, snapshot
from buildkit.build.project import Project
from buildkit.errors import BadInput
from buildkit.kinds.context import Context
from buildkit.kinds.protocol import Recipe
from buildkit.kinds.templating import EPOCH
from buildkit.lock.base import Base
from buildkit.lock.files import AnyLock
from buildkit.plan.images import Image
from buildkit.util import files


@dataclass(frozen=True)
class Inputs:
    """One image's recipe, with a snapshot of each context. All of its architectures are built from the same."""

    lock: AnyLock
    base: Base
    contexts: dict[str, Path]
    """The snapshots, by name."""
    digest: str
    recipe: Recipe = field(default_factory=Recipe)
    folder: Path = Path()
    """The snapshot that holds the Dockerfile."""

    @property
    def arguments(self) -> dict[str, str]:
        return {"BASE": self.base.pinned, "SOURCE_DATE_EPOCH": str(EPOCH), **self.recipe.arguments}

    def fingerprint(self, arch: str) -> str:
        return files.hash_value([self.digest, arch])


def inputs_of(project: Project, image: Image) -> Inputs:
    """Refuses an image whose generated folder is not what the matrix says."""
    locked = lock.current(project, image)
    recipe = project.kind(image).recipe(project, image, locked)
    if stale := render.differences(project.folder(image), render.generated(recipe)):
        raise BadInput(f"{next(iter(stale))} is not what the matrix gives.", "Run `ray-buildkit render`.")
    return _snapshot(project, image, locked, recipe)


def take(project: Project, image: Image) -> Inputs:
    """Snapshot the image's recipe. The copies last as long as the project's scratch folder."""
    locked = lock.current(project, image)
    return _snapshot(project, image, locked, project.kind(image).recipe(project, image, locked))


def _snapshot(project: Project, image: Image, locked: AnyLock, recipe: Recipe) -> Inputs:
    pin = locked.resolved["base_digest"]
    base = project.bases.find(image.base, pin)

    top = project.new_scratch()
    folder, contexts = top / "recipe", {name: top / "contexts" / name for name in recipe.contexts}
    for name, text in {**render.generated(recipe), **locked.lists}.items():
        snapshot.put(folder / name, iter([text.encode()]))
    outputs = project.outputs_now()
    if recipe.customised:
        snapshot.take(Context(lambda: project.folder(image), ignore=(f"/{ownership.MARKER}",)), folder, outputs)
    for name, context in recipe.contexts.items():
        snapshot.take(context, contexts[name], outputs)

    given = {
        "snapshots": files.hash_tree(top),
        "arguments": {"SOURCE_DATE_EPOCH": EPOCH, **recipe.arguments},
        # By its content: the registry that it comes from differs between machines.
        "base": base.root.digest if base.root else pin or image.base,
        "export": [project.matrix.compression, project.matrix.provenance, recipe.sealed],
        **({"packed": True} if recipe.packed else {}),
    }
    return Inputs(locked, base, contexts, files.hash_value(given), recipe, folder)
