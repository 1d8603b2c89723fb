"""Run buildx on an image's Dockerfile, and get the result into a scratch folder of the store."""

import secrets
from dataclasses import replace
from pathlib import Path

from buildkit.docker.builds import run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BadInput, Failure
from buildkit.images.packing import Packer
from buildkit.matrix.plan.images import Target
from buildkit.recipes.protocol import Recipe
from buildkit.registry.manifests import Descriptor
from buildkit.state.project import Project
from buildkit.state.store import Store

QUICK_ZSTD = {"compression": "zstd", "compression-level": "1"}
"""For layers that we compress ourselves. This costs less than to store and send plain tars."""


def require_exporter(project: Project, engine: Engine, request: BuildRequest) -> None:
    """Refuse what the builder cannot export."""
    if not engine.exports_oci and (project.matrix.compression == "zstd" or request.cache_to):
        raise BadInput(
            "Docker's classic image store can neither write zstd nor export a cache.",
            "Run `docker buildx create --name ray`, and pass --builder ray.",
        )


def _oci_output(project: Project, recipe: Recipe, folder: Path, *, is_packed_here: bool) -> dict[str, str]:
    output = {"type": "oci", "tar": "false", "dest": str(folder), "oci-mediatypes": "true"}
    output |= {"oci-artifact": "false", "compression": project.matrix.compression}
    if is_packed_here:
        output |= QUICK_ZSTD
    else:  # or a layer from the builder's cache would keep whatever compression it first had
        output["force-compression"] = "true"
    if not recipe.sealed:
        output["rewrite-timestamp"] = "true"
    return output


def export_image(
    project: Project,
    engine: Engine,
    target: Target,
    recipe: Recipe,
    request: BuildRequest,
    folder: Path,
    packer: Packer | None,
) -> list[Descriptor]:
    """Build the image into the OCI layout `folder`, and return its manifests. A `packer` will compress the layers."""
    exported = Store(folder)
    if engine.exports_oci:
        if packer:
            packer.stub_known_blobs(folder)
        output = _oci_output(project, recipe, folder, is_packed_here=packer is not None)
        request = replace(request, output=output, provenance=project.matrix.provenance)
        run_logged(engine, request, target.id, project.logs, project.progress)
        found = exported.exported(folder)
    else:
        found = _through_classic_store(project, engine, target, request, exported)
    if all(entry.is_attachment for entry in found):
        raise Failure(f"buildx exported no image for {target.id}.", "Run `ray-buildkit doctor`.")
    return found


def _through_classic_store(
    project: Project, engine: Engine, target: Target, request: BuildRequest, exported: Store
) -> list[Descriptor]:
    """With the classic store the docker driver has no OCI export, and keeps no provenance."""
    name = f"ray-buildkit.invalid/build:{secrets.token_hex(8)}"
    try:
        request = replace(request, output={"type": "docker", "name": name})
        run_logged(engine, request, target.id, project.logs, project.progress)
        with project.progress.step(f"store {target.id}"), engine.saving(name) as archive:
            return exported.take_archive(archive)
    finally:
        engine.remove_image(name)
