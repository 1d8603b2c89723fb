"""Dockerfiles -> images in the local store, known by their digests."""

import secrets
import time
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.build.fingerprint import Inputs
from buildkit.build.project import Project
from buildkit.build.receipts import Receipt
from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BadInput, Failure
from buildkit.kinds.protocol import Recipe
from buildkit.oci.manifests import Descriptor, Manifest
from buildkit.oci.packing import Packer
from buildkit.oci.reference import Reference
from buildkit.plan.images import Target

_EMPTY_LAYER_BYTES = 64  # WORKDIR leaves one
_QUICK_ZSTD = {"compression": "zstd", "compression-level": "1"}


@dataclass(frozen=True)
class Options:
    """How the builder uses its caches."""

    cache: str | None = None
    """`gha`, or a repository that holds one cache reference a target."""
    no_cache: bool = False
    afresh: bool = False
    """Take no layer from the store, which may be damaged."""


def _caches(cache: str | None, target: Target, *, packed: bool) -> tuple[dict[str, str] | None, dict[str, str] | None]:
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
    return source, source | export | (_QUICK_ZSTD if packed else {"compression": "gzip", "force-compression": "true"})


def _layer_names(recipe: Recipe, count: int) -> list[str]:
    """Names for the report."""
    if not recipe.layers or len(recipe.layers) > count:
        return ["layer"] * count
    return ["base"] * (count - len(recipe.layers)) + list(recipe.layers)


def _is_packed_here(project: Project, recipe: Recipe) -> bool:
    return recipe.packed and project.matrix.compression == "gzip"


def _oci_output(project: Project, recipe: Recipe, folder: Path) -> dict[str, str]:
    output = {"type": "oci", "tar": "false", "dest": str(folder), "oci-mediatypes": "true"}
    output |= {"oci-artifact": "false", "compression": project.matrix.compression}
    if _is_packed_here(project, recipe):  # only for the way here: it costs less than to store and send plain tars
        output |= _QUICK_ZSTD
    else:  # or a layer from the builder's cache would keep whatever compression it first had
        output["force-compression"] = "true"
    if not recipe.sealed:
        output["rewrite-timestamp"] = "true"
    return output


def build(project: Project, engine: Engine, target: Target, inputs: Inputs, options: Options) -> Receipt:
    """Build one target from the snapshots in `inputs`, and save its receipt."""
    started, store = time.monotonic(), project.store
    cache_from, cache_to = _caches(options.cache, target, packed=_is_packed_here(project, inputs.recipe))
    with network_secrets(project.mirrors, inputs.recipe.secrets()) as secret_files, store.scratch() as scratch:
        request = BuildRequest(
            inputs.folder,
            target.arch,
            output={},
            arguments=inputs.arguments,
            contexts=inputs.contexts,
            secrets=secret_files,
            use_cache=not options.no_cache,
            cache_from=cache_from,
            cache_to=cache_to,
        )
        if engine.exports_oci:
            output = _oci_output(project, inputs.recipe, scratch)
            request = replace(request, output=output, provenance=project.matrix.provenance)
            packer = None
            if _is_packed_here(project, inputs.recipe):
                packer = Packer(store, project.bases.layer_count(inputs.base, target.arch), afresh=options.afresh)
                packer.spare(scratch)
            run_logged(engine, request, target.id, project.logs, project.progress)
            found = (packer or store).take_layout(scratch)
        else:
            found = _through_classic_store(project, engine, target, request)
    image = next((entry for entry in found if not entry.is_attachment), None)
    if image is None:
        raise Failure(f"buildx exported no image for {target.id}.", "Run `ray-buildkit doctor`.")
    provenance = next((entry for entry in found if entry.is_attachment), None)
    layers = [layer for layer in Manifest.read(store, image).layers if layer.size > _EMPTY_LAYER_BYTES]
    names = _layer_names(inputs.recipe, len(layers))
    receipt = Receipt(
        target.id,
        inputs.fingerprint(target.arch),
        replace(image, platform={"architecture": target.arch, "os": "linux"}, annotations={}),
        tuple(replace(layer, annotations={"name": name}) for layer, name in zip(layers, names, strict=True)),
        {"provenance": provenance} if provenance else {},
        round(time.monotonic() - started, 1),
        # Evidence belongs to a digest, so it outlives a rebuild that gives the same one.
        project.receipts.evidence(target.id, image.digest),
    )
    return project.save(receipt)


def _through_classic_store(project: Project, engine: Engine, target: Target, request: BuildRequest) -> list[Descriptor]:
    """With the classic store the docker driver has no OCI export, and keeps no provenance."""
    if project.matrix.compression == "zstd" or request.cache_to:
        raise BadInput(
            "Docker's classic image store can neither write zstd nor export a cache.",
            "Run `docker buildx create --name ray`, and pass --builder ray.",
        )
    name = f"ray-buildkit.invalid/build:{secrets.token_hex(8)}"
    try:
        run_logged(
            engine, replace(request, output={"type": "docker", "name": name}), target.id, project.logs, project.progress
        )
        with project.progress.step(f"store {target.id}"), engine.saving(name) as archive:
            return project.store.take_archive(archive)
    finally:
        engine.remove_image(name)
