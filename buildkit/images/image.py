"""Build a target into the local store, where the image is known by its digest."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.docker.builds import network_secrets
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BadInput
from buildkit.images.export import QUICK_ZSTD, export_image, require_exporter
from buildkit.images.layer_plan import compression_for
from buildkit.images.layered import LayeredBuild, StoredImage
from buildkit.images.packing import Packer
from buildkit.images.reuse import LayerFinder
from buildkit.matrix.plan.images import Target
from buildkit.recipes.dockerfile import STEPS
from buildkit.recipes.protocol import Recipe
from buildkit.recipes.tools import write_context
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.registry.reference import Reference
from buildkit.state.fingerprint import Inputs
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from buildkit.state.store import Store

_EMPTY_LAYER_BYTES = 64  # WORKDIR leaves one


@dataclass(frozen=True)
class ReuseOptions:
    """How a build uses the builder's caches, the store and the registry."""

    cache: str | None = None
    """`gha`, or a repository that holds one cache reference a target."""
    no_cache: bool = False
    """Do not use the builder's cache. No finished layer is reused either."""
    afresh: bool = False
    """Reuse no finished layer, neither from the store nor from the registry."""
    from_registry: bool = False
    """Also reuse the layers that the repositories of the matrix have."""
    download: bool = False
    """Download those layers at once, because the image will be run. A damaged one is then built again."""
    on_public_layer: Callable[[Descriptor], None] = lambda blob: None
    """It is told of each new layer that holds only what anyone can download, as soon as that is in the store."""


def _caches(cache: str | None, target: Target) -> tuple[dict[str, str] | None, dict[str, str] | None]:
    if not cache:
        return None, None
    if cache == "gha":
        source = {"type": "gha", "scope": target.id}
    else:
        try:
            source = {"type": "registry", "ref": str(Reference.parse(f"{cache}:{target.id}"))}
        except ValueError:
            raise BadInput(f"--cache {cache} is not a repository.", "Give gha, or host/name with no tag.") from None
    # A cache that cannot be written must not fail a release.
    export = {"mode": "max", "ignore-error": "true", "image-manifest": "true", "oci-mediatypes": "true"}
    # As the image is exported, so that no layer is compressed twice. The base's layers stay as they are.
    return source, source | export | QUICK_ZSTD


def _layer_names(recipe: Recipe, count: int) -> list[str]:
    """Names for the report."""
    if not recipe.layers or len(recipe.layers) > count:
        return ["layer"] * count
    return ["base"] * (count - len(recipe.layers)) + list(recipe.layers)


def _build_whole(
    project: Project, engine: Engine, target: Target, inputs: Inputs, request: BuildRequest, options: ReuseOptions
) -> StoredImage:
    """Build the Dockerfile in one piece, because a project's own template can change anything in it."""
    store = project.store
    packer = Packer(store, compression_for(project.matrix.compression), afresh=options.afresh)
    base_layers = project.bases.layer_count(inputs.base, target.arch) if inputs.recipe.on_base else 0
    with store.scratch() as scratch:
        exported, steps = Store(scratch / "layout"), write_context(scratch / STEPS.name, inputs.recipe.steps)
        request = replace(request, folder=inputs.folder, contexts={**inputs.contexts, STEPS.name: steps})
        image, provenance = export_image(project, engine, target, inputs.recipe, request, exported, packer)
        image = packer.take_image(exported, image, base_layers)
        provenance = packer.take_provenance(exported, provenance, image) if provenance else None
    layers = [layer for layer in Manifest.read(store, image).layers if layer.size > _EMPTY_LAYER_BYTES]
    names = _layer_names(inputs.recipe, len(layers))
    return StoredImage(
        image,
        tuple(replace(layer, annotations={"name": name}) for layer, name in zip(layers, names, strict=True)),
        provenance,
    )


def build(project: Project, engine: Engine, target: Target, inputs: Inputs, options: ReuseOptions) -> Receipt:
    """Build one target from the snapshots in `inputs`, and save its receipt."""
    started, recipe = time.monotonic(), inputs.recipe
    cache_from, cache_to = _caches(options.cache, target)
    secrets = recipe.secrets()
    with network_secrets(project.mirrors, secrets) as secret_files:
        request = BuildRequest(
            Path(),
            target.arch,
            output={},
            arguments=inputs.arguments,
            secrets=secret_files,
            use_cache=not options.no_cache,
            cache_from=cache_from,
            cache_to=cache_to,
        )
        require_exporter(project, engine, request)
        if recipe.spec:
            finder = LayerFinder(project, target.image, in_registry=options.from_registry, download=options.download)
            reusing = None if options.afresh or options.no_cache else finder
            layered = LayeredBuild(project, engine, target, inputs, request, reusing, secrets, options.on_public_layer)
            built = layered.run(recipe.spec)
        else:
            built = _build_whole(project, engine, target, inputs, request, options)
    receipt = Receipt(
        target.id,
        inputs.fingerprint(target.arch),
        replace(built.image, platform={"architecture": target.arch, "os": "linux"}, annotations={}),
        built.layers,
        {"provenance": built.provenance} if built.provenance else {},
        round(time.monotonic() - started, 1),
        # Evidence belongs to a digest, so it outlives a rebuild that gives the same one.
        project.receipts.evidence(built.image.digest),
        parts=inputs.parts,
    )
    return project.save(receipt)
