"""Each exported layer gets its own name, whatever history the base has."""

import pytest

from buildkit.errors import Failure
from buildkit.images.assembly import Export
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from tests.support import images

LAYERS = ["base-1", "base-2", "system", "workdir-1", "settings", "workdir-2", "app"]
COPY, WORKDIR = {"created_by": "COPY /out/ / # buildkit"}, {"created_by": "WORKDIR /home/ray"}
CMD = {"created_by": 'CMD ["/bin/bash"]', "empty_layer": True}
OF_THE_BASE = {"created_by": "ADD rootfs.tar /"}
MADE_UP = {"created_by": "[stage-15 9/9] COPY --link --from=app /out/ /", "comment": "buildkit.exporter.image.v0"}


def exported(store, history):
    manifest = Manifest.read(store, images.make(store, "amd64", *({name: ""} for name in LAYERS)))
    config = manifest.read_config(store) | {"history": [dict(step) for step in history]}
    made = manifests.make_manifest(store.add(manifests.CONFIG, manifests.encode(config)), manifest.layers)
    export = Export.read(store, store.add(manifests.MANIFEST, made), ["system", "settings", "app"])
    return export, dict(zip(manifest.layers, LAYERS, strict=True))


@pytest.mark.parametrize("steps_of_the_base", [2, 1, 0])
def test_a_layer_is_found_whatever_the_base_says_of_its_own(store, steps_of_the_base):
    ours = [COPY, WORKDIR, COPY, WORKDIR, COPY, CMD]
    export, holds = exported(store, [OF_THE_BASE] * steps_of_the_base + ours + [MADE_UP] * (2 - steps_of_the_base))
    assert {name: holds[layer.blob] for name, layer in export.layers.items()} == {
        name: name for name in ("system", "settings", "app")
    }
    assert [holds[layer.blob] for layer in export.base] == ["base-1", "base-2"]
    assert len([step for step in export.config["history"] if not step.get("empty_layer")]) == 5
    assert "stage-15" not in str(export.config)  # that text depends on the builder's cache


def test_a_base_with_more_steps_than_layers_is_refused(store):
    with pytest.raises(Failure, match="more steps than the image has layers"):
        exported(store, [OF_THE_BASE] * 3 + [COPY, WORKDIR, COPY, WORKDIR, COPY | {"empty_layer": True}, CMD])
