"""Put an image together from layers that exist already, and from those that buildx has just exported.

buildx always builds the Dockerfile's last stage, so the image's config is BuildKit's own. But a stage whose layer we
have is replaced by a tiny placeholder, and here the real layer takes the placeholder's position.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from buildkit.errors import Failure
from buildkit.images.packing import PackedLayer, Packer
from buildkit.project import snapshot
from buildkit.recipes.protocol import LayerSpec
from buildkit.registry import layers, manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.state.store import Store

_REMEDY = "Run `ray-buildkit doctor`, and report this with the version of the builder."
_ADDED_BY_EXPORTER = "buildkit.exporter.image.v0"


def _marker(name: str) -> str:
    return f"/placeholder-{name}"


def write_placeholder(folder: Path, layer: LayerSpec) -> Path:
    """Make the build context that replaces a layer's stage, and return its folder."""
    if layer.runs_in_image:
        # The step mounts these two folders of its stage, and starts by running this script.
        tree = {"steps/online.sh": f": >{_marker(layer.name)}\n", "lock/empty": ""}
    else:
        tree = {f"out{_marker(layer.name)}": ""}
    for path, text in tree.items():
        snapshot.put(folder / layer.name / path, iter([text.encode()]))
    return folder / layer.name


def _aligned(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the history with each of our steps in the position of its layer.

    A base need not have a step for each layer. BuildKit makes up the missing ones, but puts them after ours.
    """
    steps, missing = list(history), 0
    while steps and steps[-1].get("comment") == _ADDED_BY_EXPORTER:
        steps.pop()
        missing += 1
    copies = [step for step in steps if step.get("created_by", "").startswith("COPY ")]
    if copies and copies[-1].get("empty_layer"):  # BuildKit's answer to a base with more steps than layers
        raise Failure(
            "the base image's history has more steps than the image has layers, so its config is not valid.",
            "Choose another 'base', or make it again with a tool that writes a valid history.",
        )
    when = {"created": steps[-1]["created"]} if "created" in steps[-1] else {}
    return [*({**when, "comment": "a layer of the base"} for _ in range(missing)), *steps]


@dataclass(frozen=True)
class Export:
    """An exported image, with the position of each of the recipe's layers."""

    store: Store
    image: Descriptor
    config: dict[str, Any]
    base: Sequence[PackedLayer]
    layers: Mapping[str, PackedLayer]
    history: Mapping[str, int]
    """The index of each named layer in the config's history."""

    @classmethod
    def read(cls, store: Store, image: Descriptor, names: Sequence[str]) -> "Export":
        """The history says which instruction made each layer. The last ones are ours, apart from WORKDIR's."""
        manifest = Manifest.read(store, image)
        config = manifest.read_config(store)
        pairs = zip(manifest.layers, config["rootfs"]["diff_ids"], strict=True)
        stack = [PackedLayer(blob, diff_id) for blob, diff_id in pairs]
        history = config["history"] = _aligned(config["history"])
        with_layer = [index for index, step in enumerate(history) if not step.get("empty_layer")]
        named, positions = {}, {}
        for name in reversed(names):
            while with_layer and history[with_layer[-1]].get("created_by", "").startswith("WORKDIR "):
                # The layer below has the folder already. Only a placeholder makes WORKDIR create it.
                history[with_layer.pop()]["empty_layer"] = True
                stack.pop()
            if not (with_layer and stack):
                raise Failure(f"buildx exported an image without the layer '{name}'.", _REMEDY)
            named[name], positions[name] = stack.pop(), with_layer.pop()
        return cls(store, image, config, stack, named, positions)

    def require_placeholder(self, name: str) -> None:
        """Make sure that what we are about to replace is this layer's placeholder."""
        paths: list[str] = []
        layers.walk(self.store, self.layers[name].blob, lambda member, _: paths.append(layers.absolute(member.name)))
        if _marker(name) not in paths:
            raise Failure(f"buildx did not put the layer '{name}' where the Dockerfile has it.", _REMEDY)


def assemble(store: Store, packer: Packer, export: Export, finished: Mapping[str, PackedLayer]) -> Descriptor:
    """Store the image that has the `finished` layers, in their order, on the export's base."""
    base = packer.take_base_layers(export.store, export.base)
    left_out = {index for name, index in export.history.items() if name not in finished}
    config = {
        **export.config,
        "history": [step for index, step in enumerate(export.config["history"]) if index not in left_out],
        "rootfs": {"type": "layers", "diff_ids": [each.diff_id for each in (*export.base, *finished.values())]},
    }
    stored = store.add(manifests.CONFIG, manifests.encode(config))
    manifest = manifests.make_manifest(stored, [*base, *(each.blob for each in finished.values())])
    return replace(store.add(manifests.MANIFEST, manifest), platform=export.image.platform)
