"""Put an image together from layers that exist already, and from those that buildx has just exported.

buildx builds the image with only the layers that are missing. So the base's layers and the settings in the config
are BuildKit's own, and the recipe says what lies between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from buildkit.errors import Failure
from buildkit.images.packing import Packer
from buildkit.recipes.dockerfile import EPOCH, Stage
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.state.blob_records import PackedLayer
from buildkit.state.store import Store

_CREATED = datetime.fromtimestamp(EPOCH, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
_ADDED_BY_EXPORTER = "buildkit.exporter.image.v0"


def _layers_in(history: Sequence[dict[str, Any]]) -> int:
    return sum(not step.get("empty_layer") for step in history)


@dataclass(frozen=True)
class Export:
    """An exported image, parted into its base and what a stage has added."""

    store: Store
    image: Descriptor
    config: dict[str, Any]
    """Its history is that of the base alone."""
    base: Sequence[PackedLayer]
    added: Sequence[PackedLayer]

    @classmethod
    def read(cls, store: Store, image: Descriptor, stage: Stage) -> "Export":
        """Each instruction of the stage has added one step to the history, and each COPY or RUN one layer."""
        manifest = Manifest.read(store, image)
        config = manifest.read_config(store)
        pairs = zip(manifest.layers, config["rootfs"]["diff_ids"], strict=True)
        stack = [PackedLayer(blob, diff_id) for blob, diff_id in pairs]
        count = sum(not isinstance(instruction, str) for instruction in stage.instructions)
        base, added = stack[: len(stack) - count], stack[len(stack) - count :]

        steps = list(config["history"])
        while steps[-1].get("comment") == _ADDED_BY_EXPORTER:  # it makes up a step for each layer that has none
            steps.pop()
        of_the_base, ours = steps[: -len(stage.instructions)], steps[-len(stage.instructions) :]
        if _layers_in(ours) != count or _layers_in(of_the_base) > len(base):
            raise Failure(
                "the history of the exported image has more steps than the image has layers. Either the config of "
                "the base image is not valid, or buildx has left out a layer.",
                "Choose another 'base', or make it again with a tool that writes a valid history.",
            )
        missing = [{"created": _CREATED, "comment": "a layer of the base"}] * (len(base) - _layers_in(of_the_base))
        return cls(store, image, {**config, "history": [*missing, *of_the_base]}, base, added)


def _history(stage: Stage) -> list[dict[str, Any]]:
    """Written from the recipe, so that it is the same whichever layers were reused, and on every builder."""
    return [
        {"created": _CREATED, "created_by": str(instruction).replace(" \\\n    ", " ")}
        | ({"empty_layer": True} if isinstance(instruction, str) else {})
        for instruction in stage.instructions
    ]


def assemble(
    store: Store, packer: Packer, export: Export, whole: Stage, layers: Sequence[PackedLayer], workdir: str
) -> Descriptor:
    """Store the image that the stage `whole` describes. It has these layers, on the export's base."""
    base = packer.take_base_layers(export.store, export.base)
    config = {
        **export.config,
        "created": _CREATED,
        "config": {**export.config["config"], "WorkingDir": workdir},
        "history": [*export.config["history"], *_history(whole)],
        "rootfs": {"type": "layers", "diff_ids": [each.diff_id for each in (*export.base, *layers)]},
    }
    stored = store.add(manifests.CONFIG, manifests.encode(config))
    manifest = manifests.make_manifest(stored, [*base, *(each.blob for each in layers)])
    return replace(store.add(manifests.MANIFEST, manifest), platform=export.image.platform)
