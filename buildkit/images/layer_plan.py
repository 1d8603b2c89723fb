"""The layers of one target, each with a fingerprint of all that decides its bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from buildkit.recipes.dockerfile import EPOCH, LayerSpec, Needs, Stage, Streamed
from buildkit.recipes.ray.wheel_groups import StreamedWheel
from buildkit.registry import compression
from buildkit.registry.compression import Compression
from buildkit.state.fingerprint import Inputs
from buildkit.util import files

Exporter = Literal["oci", "docker"]
"""How an image leaves the builder. Docker's classic image store has no OCI export."""
_STREAM_VERSION = 1
"""Raise this when a change in streaming.py or wheel_install.py alters the bytes of a layer."""


@dataclass(frozen=True)
class PlannedLayer:
    """A layer of one target."""

    layer: LayerSpec
    stage: Stage
    """The stage that makes it."""
    built_on: Sequence[str]
    """The layers that must lie below it while it is built."""
    compression: Compression
    fingerprint: str | None
    """None if the layer is built every time."""

    @property
    def name(self) -> str:
        return self.layer.name


def compression_for(setting: str, *, is_model: bool = False) -> Compression:
    """How a layer is compressed under the matrix's `compression`."""
    if setting == "zstd":
        return compression.ZSTD
    return compression.QUICK_GZIP if is_model else compression.GZIP


def _made_from(inputs: Inputs, stage: Stage) -> dict[str, object]:
    needs, folder = Needs.of(stage), inputs.folder_files
    return {
        "stages": [each.lines for each in (*needs.stages.values(), stage)],
        "files": {name: folder[name] for name in needs.files},
        "steps": {name: inputs.recipe.steps[name] for name in needs.steps},
        "contexts": {name: digest for name, digest in inputs.context_digests.items() if name in needs.stages},
    }


def _streamed_from(inputs: Inputs, streamed: Streamed) -> list[object]:
    return [_STREAM_VERSION, *(_made_from(inputs, stage) for stage in streamed.stages)]


def plan_layers(inputs: Inputs, arch: str, setting: str, exporter: Exporter) -> list[PlannedLayer]:
    """Plan the target's layers, in the image's order. `setting` is the matrix's `compression`.

    An image that is built whole has none.
    """
    spec = inputs.recipe.spec
    if spec is None:
        return []
    base = inputs.base.root.digest if inputs.base.root else inputs.lock.resolved["base_digest"]
    layers = [layer for layer in spec.layers if arch not in layer.absent_on]

    planned = []
    for index, layer in enumerate(layers):
        if isinstance(layer.maker, Stage):
            below, stage = [], layer.maker
        else:
            below, stage = layers[:index], spec.stage_with(layers[: index + 1], configured=False)
        packing = compression_for(setting, is_model=layer.is_large and not isinstance(layer.streamed, StreamedWheel))
        given = {
            **_made_from(inputs, stage),
            "epoch": EPOCH,
            "target": None if layer.is_portable else [arch, base],
            # Each of these ways writes the tar with code of its own.
            "export": _streamed_from(inputs, layer.streamed) if layer.streamed else [exporter, inputs.recipe.sealed],
            "compression": packing.name,
        }
        is_decided = all(each.is_reusable for each in (*below, layer)) and (layer.is_portable or base is not None)
        fingerprint = files.hash_value(given) if is_decided else None
        planned.append(PlannedLayer(layer, stage, [each.name for each in below], packing, fingerprint))
    return planned
