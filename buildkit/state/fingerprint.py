"""All that the builder is given for an image, and its hash. Work whose fingerprint is unchanged is not done again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from buildkit import lock, recipes
from buildkit.errors import BadInput, first_few
from buildkit.lock.base import Base
from buildkit.lock.files import LOCK, AnyLock
from buildkit.matrix.plan.images import Image
from buildkit.project.context import Context
from buildkit.project.selection import Selection
from buildkit.project.snapshot import Copies, Snapshot
from buildkit.recipes.dockerfile import EPOCH
from buildkit.recipes.protocol import Recipe
from buildkit.state import hidden_files, never_copied, ownership, parts, render
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from buildkit.util import files


@dataclass(frozen=True)
class Inputs:
    """One image's recipe, with a snapshot of each context. All of its architectures are built from the same."""

    lock: AnyLock
    base: Base
    contexts: Mapping[str, Path]
    """The copies of the contexts by name. Each is made when it is first read."""
    digest: str
    recipe: Recipe = field(default_factory=Recipe)
    copy_recipe: Callable[[], Path] = Path
    context_digests: Mapping[str, str] = field(default_factory=dict)
    """The hash of each context, which is known without a copy."""
    described: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The hash of every file, and every setting, that the digest is made of."""
    snapshots: Sequence[Snapshot] = field(default=(), repr=False)
    """All that the builder is given, the recipe's own folder too."""

    @property
    def folder(self) -> Path:
        """The copy that holds the Dockerfile. It is made when it is first read."""
        return self.copy_recipe()

    @property
    def folder_files(self) -> dict[str, str]:
        """The lists that stand beside the Dockerfile."""
        return {**self.recipe.files, **self.lock.lists}

    @property
    def arguments(self) -> dict[str, str]:
        return {"BASE": self.base.pinned, "SOURCE_DATE_EPOCH": str(EPOCH)}

    def fingerprint(self, arch: str) -> str:
        return files.hash_value([self.digest, arch])

    @property
    def parts(self) -> dict[str, Any]:
        """What a receipt keeps of these inputs, for `changes_since`."""
        return parts.summary(self.described)

    def changes_since(self, receipt: Receipt) -> str:
        """Say that the receipt's image "was built from other inputs", and name them if the receipt can tell."""
        changes = parts.changes(receipt.parts, self.described) if receipt.parts and self.described else []
        return "was built from other inputs" + (f" ({first_few(changes, 5)})" if changes else "")


def inputs_of(project: Project, image: Image) -> Inputs:
    """Hash the image's inputs. An image whose generated folder is not what the matrix says is refused."""
    locked = lock.current(project, image)
    recipe = recipes.recipe_of(project, image, locked)
    if stale := render.differences(project.folder(image), render.generated(recipe)) | render.drift_of_steps(project):
        raise BadInput(f"{next(iter(stale))} is not what the matrix gives.", "Run `ray-buildkit render`.")
    return _snapshot(project, image, locked, recipe)


def take(project: Project, image: Image) -> Inputs:
    """Hash the image's recipe, whatever the generated folder holds."""
    locked = lock.current(project, image)
    return _snapshot(project, image, locked, recipes.recipe_of(project, image, locked))


def _snapshot(project: Project, image: Image, locked: AnyLock, recipe: Recipe) -> Inputs:
    pin = locked.resolved["base_digest"]
    base = project.bases.find(image.base, pin)

    beside, contexts = None, {}
    if recipe.customised or recipe.contexts:
        around = never_copied.of(project)
        contexts = {name: Snapshot(Selection(context, around)) for name, context in recipe.contexts.items()}
        hidden_files.require_none(image, locked, contexts)
        if recipe.customised:
            beside = Selection(Context(lambda: project.folder(image)), around)
            for name in (ownership.MARKER, LOCK):
                beside.entries.pop(name, None)
    generated = Snapshot(beside, {**render.generated(recipe), **locked.lists})

    trees = {name: snapshot.tree for name, snapshot in contexts.items()}
    snapshots = {"recipe": generated.tree, **({"contexts": trees} if trees else {})}
    settings = {
        "arguments": {"SOURCE_DATE_EPOCH": EPOCH},
        "steps": files.hash_value(recipe.steps),
        # By its content: the registry that it comes from differs between machines.
        "base": base.root.digest if base.root else pin or image.base,
        "export": [project.matrix.compression, project.matrix.provenance, recipe.sealed],
    }
    recipe_copy = Copies({"recipe": generated}, project.new_scratch)
    return Inputs(
        locked,
        base,
        Copies(contexts, project.new_scratch),
        files.hash_value({"snapshots": files.hash_value(snapshots), **settings}),
        recipe,
        lambda: recipe_copy["recipe"],
        {name: files.hash_value(tree) for name, tree in trees.items()},
        {"contexts": trees, "recipe": generated.tree, **settings},
        (generated, *contexts.values()),
    )
