"""Dockerfiles -> images in the local store, known by their digests."""

import re
import secrets
import time
from dataclasses import dataclass, replace

from buildkit.build import render
from buildkit.build.fingerprint import Inputs
from buildkit.build.project import Project
from buildkit.build.receipts import Receipt
from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BadInput, Failure
from buildkit.oci.manifests import Descriptor, Manifest
from buildkit.oci.reference import Reference
from buildkit.plan.images import RayImage, Target

_EMPTY_LAYER_BYTES = 64  # WORKDIR leaves one


@dataclass(frozen=True)
class Options:
    cache: str | None = None
    """`gha`, or a repository that holds one cache reference a target."""
    no_cache: bool = False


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
    return source, source | {"mode": "max", "ignore-error": "true", "image-manifest": "true", "oci-mediatypes": "true"}


def runs_on_target(dockerfile: str) -> bool:
    """Whether the last stage has a step beyond our sealed layers, whose files would carry today's time."""
    last = re.split(r"^FROM ", dockerfile, flags=re.M)[-1]
    return bool(re.search(r"^\s*(RUN|ADD|COPY(?! --link --from=\w+ /out/ /))\b", last, re.M | re.I))


def _layer_names(target: Target, inputs: Inputs, count: int, dockerfile: str) -> list[str]:
    """Names for the report. A project's own steps make the order unknown."""
    if not isinstance(target.image, RayImage):
        return ["manager", *["own"] * (count - 1)]
    contents = target.image.contents
    ours = ["system", *(["apt"] if contents.apt else []), "python", *render.wheel_layers(inputs.lock)]
    ours += ["files"] if contents.files else []
    steps = re.findall(r"^\s*(?:RUN|ADD|COPY)\b", re.split(r"^FROM ", dockerfile, flags=re.M)[-1], re.M | re.I)
    return ["base"] * (count - len(ours)) + ours if len(steps) == len(ours) <= count else ["layer"] * count


def build(project: Project, engine: Engine, target: Target, inputs: Inputs, options: Options) -> Receipt:
    started = time.monotonic()
    store, folder = project.store, project.folder(target.image)
    dockerfile = (folder / "Dockerfile").read_text("utf-8")
    cache_from, cache_to = _caches(options.cache, target)
    with network_secrets(project.mirrors) as secret_files, store.scratch() as scratch:
        request = BuildRequest(
            folder,
            target.arch,
            output={},
            arguments={"BASE": inputs.base.pinned, "SOURCE_DATE_EPOCH": str(render.EPOCH)},
            contexts=inputs.contexts,
            secrets=secret_files,
            use_cache=not options.no_cache,
            cache_from=cache_from,
            cache_to=cache_to,
        )
        if engine.exports_oci:
            output = {"type": "oci", "tar": "false", "dest": str(scratch), "oci-mediatypes": "true"}
            output |= {"oci-artifact": "false", "compression": project.matrix.compression}
            # Rewriting times compresses each layer twice, so it is kept for layers that were not sealed.
            output |= {"rewrite-timestamp": "true"} if runs_on_target(dockerfile) else {}
            output |= {"force-compression": "true"} if project.matrix.compression == "zstd" else {}
            request = replace(request, output=output, provenance=project.matrix.provenance)
            run_logged(engine, request, target.id, project.logs, project.progress)
            found = store.take_layout(scratch)
        else:
            found = _through_classic_store(project, engine, target, request)
    image = next((entry for entry in found if not entry.is_attachment), None)
    if image is None:
        raise Failure(f"buildx exported no image for {target.id}.", "Run `ray-buildkit doctor`.")
    layers = [layer for layer in Manifest.read(store, image).layers if layer.size > _EMPTY_LAYER_BYTES]
    names = _layer_names(target, inputs, len(layers), dockerfile)
    receipt = Receipt(
        target.id,
        inputs.fingerprint(target.arch),
        replace(image, platform={"architecture": target.arch, "os": "linux"}, annotations={}),
        tuple(replace(layer, annotations={"name": name}) for layer, name in zip(layers, names, strict=True)),
        dict(zip(["provenance"], (entry for entry in found if entry.is_attachment), strict=False)),
        round(time.monotonic() - started, 1),
    )
    # Smoke results belong to a digest, so they outlive a rebuild that gives the same one.
    before = project.receipts.get(target.id)
    return project.save(replace(receipt, smoke=before.smoke) if before and before.image == image else receipt)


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
