"""An assembled image is the same whichever of its layers were built, and whatever history its base has."""

import pytest

from buildkit.errors import Failure
from buildkit.images.assembly import Export, assemble
from buildkit.images.packing import Packer
from buildkit.recipes.dockerfile import BASE, ImageSpec, LayerSpec, Stage
from buildkit.registry import manifests
from buildkit.registry.compression import GZIP
from buildkit.registry.manifests import Manifest
from tests.support import images

SPEC = ImageSpec(BASE, [LayerSpec(name, Stage(name)) for name in ("system", "app")], [], "1000", 'CMD ["sh"]')
COPY, SETTING = {"created_by": "COPY /out/ / # buildkit"}, {"created_by": "USER root", "empty_layer": True}
OF_THE_BASE = {"created_by": "ADD rootfs.tar /"}
MADE_UP = {"created_by": "[image 9/9] COPY --link --from=app /out/ /", "comment": "buildkit.exporter.image.v0"}


def exported(store, layers, steps_of_the_base, copy=COPY):
    """As BuildKit exports these layers on a base that has two."""
    names = ["base-1", "base-2", *(layer.name for layer in layers)]
    manifest = Manifest.read(store, images.make(store, "amd64", *({name: ""} for name in names)))
    ours = [SETTING, *[copy] * len(layers), SETTING, SETTING]
    history = [OF_THE_BASE] * steps_of_the_base + ours + [MADE_UP] * (2 - steps_of_the_base)
    config = manifest.read_config(store) | {"history": history}
    made = manifests.make_manifest(store.add(manifests.CONFIG, manifests.encode(config)), manifest.layers)
    return Export.read(store, store.add(manifests.MANIFEST, made), SPEC.stage_with(layers))


@pytest.mark.parametrize("steps_of_the_base", [2, 1, 0])
def test_the_image_does_not_depend_on_which_layers_were_built(store, steps_of_the_base):
    cold = exported(store, SPEC.layers, steps_of_the_base)
    whole = SPEC.stage_with(SPEC.layers)
    (image,) = {
        assemble(store, Packer(store, GZIP), exported(store, built, steps_of_the_base), whole, cold.added, "/srv")
        for built in (SPEC.layers, SPEC.layers[1:], [])
    }
    manifest = Manifest.read(store, image)
    assert manifest.layers == Manifest.read(store, cold.image).layers
    config = manifest.read_config(store)
    with_layer = [step.get("created_by") for step in config["history"] if not step.get("empty_layer")]
    assert with_layer[2:] == ["COPY --link --from=system /out/ /", "COPY --link --from=app /out/ /"]
    assert config["config"]["WorkingDir"] == "/srv"


@pytest.mark.parametrize(("steps_of_the_base", "copy"), [(3, COPY), (2, COPY | {"empty_layer": True})])
def test_an_export_with_fewer_layers_than_steps_is_refused(store, steps_of_the_base, copy):
    with pytest.raises(Failure, match="more steps than the image has layers"):
        exported(store, SPEC.layers, steps_of_the_base, copy)
