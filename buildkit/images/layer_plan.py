"""The layers of one target, each with a fingerprint of all that decides its bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from buildkit.images.stages import Stages
from buildkit.recipes.protocol import LayerSpec
from buildkit.recipes.templating import EPOCH
from buildkit.registry import compression
from buildkit.registry.compression import Compression
from buildkit.state import render
from buildkit.state.fingerprint import Inputs
from buildkit.util import files

Exporter = Literal["oci", "docker"]
"""How an image leaves the builder. Docker's classic image store has no OCI export."""


@dataclass(frozen=True)
class PlannedLayer:
    """A layer of one target."""

    layer: LayerSpec
    instructions: Sequence[str]
    """The instructions of the Dockerfile that make it."""
    stages: frozenset[str]
    """The other stages that it is made from. A named context is a stage too."""
    compression: Compression
    fingerprint: str | None
    """None if the layer is built every time."""

    @property
    def name(self) -> str:
        return self.layer.name


def compression_for(setting: str, *, is_large: bool = False) -> Compression:
    """How a layer is compressed under the matrix's `compression`."""
    if setting == "zstd":
        return compression.ZSTD
    return compression.QUICK_GZIP if is_large else compression.GZIP


def _instructions(stages: Stages, layer: LayerSpec) -> Sequence[str]:
    if not layer.runs_in_image:
        return stages.named[layer.name]
    run = next(index for index, instruction in enumerate(stages.last) if instruction.startswith("RUN "))
    return stages.last[: run + 1]


def plan_layers(inputs: Inputs, arch: str, setting: str, exporter: Exporter) -> list[PlannedLayer]:
    """Plan every layer of the recipe, in the image's order. `setting` is the matrix's `compression`."""
    recipe = inputs.recipe
    stages = Stages(recipe.dockerfile, arch)
    folder = {**render.generated(recipe), **inputs.lock.lists}
    contexts = inputs.context_digests
    base = inputs.base.root.digest if inputs.base.root else inputs.lock.resolved["base_digest"]

    planned = []
    for layer in recipe.layer_plan:
        instructions = _instructions(stages, layer)
        sources = stages.sources(instructions)
        packing = compression_for(setting, is_large=layer.is_large)
        given = {
            "instructions": instructions,
            "stages": sources.stages,
            "files": {name: folder[name] for name in sources.files(folder)},
            "contexts": {name: contexts[name] for name in sources.stages if name in contexts},
            "arguments": {"SOURCE_DATE_EPOCH": EPOCH, **recipe.arguments},
            "target": None if layer.is_portable else [arch, base],
            # Each of these ways out of the builder writes the tar with code of its own.
            "export": "tar" if layer.is_large else [exporter, recipe.sealed],
            "compression": packing.name,
        }
        is_decided = layer.is_reusable and (layer.is_portable or base is not None)
        fingerprint = files.hash_value(given) if is_decided else None
        planned.append(PlannedLayer(layer, instructions, frozenset(sources.stages), packing, fingerprint))
    return planned
