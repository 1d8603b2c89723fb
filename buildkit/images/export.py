"""Run buildx on a Dockerfile, and get the image into a scratch folder of the store."""

import secrets
from dataclasses import replace

from buildkit.docker.builds import run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BadInput, Failure
from buildkit.images.packing import Packer
from buildkit.matrix.plan.images import Target
from buildkit.recipes.protocol import Recipe
from buildkit.registry.manifests import Descriptor
from buildkit.state.archives import take_archive
from buildkit.state.project import Project
from buildkit.state.store import Store

QUICK_ZSTD = {"compression": "zstd", "compression-level": "1"}
"""How layers leave the builder, before we compress them. This costs less than to store and send plain tars."""


def require_exporter(project: Project, engine: Engine, request: BuildRequest) -> None:
    """Refuse what the builder cannot export."""
    if not engine.exports_oci and (project.matrix.compression == "zstd" or request.cache_to):
        raise BadInput(
            "Docker's classic image store can neither write zstd nor export a cache.",
            "Run `docker buildx create --name ray`, and pass --builder ray.",
        )


def export_image(
    project: Project,
    engine: Engine,
    target: Target,
    recipe: Recipe,
    request: BuildRequest,
    exported: Store,
    packer: Packer,
) -> tuple[Descriptor, Descriptor | None]:
    """Build the image into the layout `exported`. Return its manifest, and that of its provenance if it has one."""
    if engine.exports_oci:
        packer.stub_known_blobs(exported)
        output = {"type": "oci", "tar": "false", "dest": str(exported.root), "oci-mediatypes": "true"}
        output |= {"oci-artifact": "false", **QUICK_ZSTD, **({} if recipe.sealed else {"rewrite-timestamp": "true"})}
        request = replace(request, output=output, provenance=project.matrix.provenance)
        run_logged(engine, request, target.id, project.logs, project.progress)
        found = exported.exported()
    else:
        found = _through_classic_store(project, engine, target, request, exported)
    image = next((entry for entry in found if not entry.is_attachment), None)
    if image is None:
        raise Failure(f"buildx exported no image for {target.id}.", "Run `ray-buildkit doctor`.")
    return image, next((entry for entry in found if entry.is_attachment), None)


def _through_classic_store(
    project: Project, engine: Engine, target: Target, request: BuildRequest, exported: Store
) -> list[Descriptor]:
    """With the classic store the docker driver has no OCI export, and keeps no provenance."""
    name = f"ray-buildkit.invalid/build:{secrets.token_hex(8)}"
    try:
        request = replace(request, output={"type": "docker", "name": name})
        run_logged(engine, request, target.id, project.logs, project.progress)
        with project.progress.step(f"store {target.id}"), engine.saving(name) as archive:
            return take_archive(exported, archive)
    finally:
        engine.remove_image(name)
