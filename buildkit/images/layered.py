"""Build one target layer by layer: reuse what exists, stream large layers beside buildx, and assemble the image."""

import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from buildkit.docker.builds import run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.images import assembly, layer_records
from buildkit.images.export import export_image
from buildkit.images.layer_plan import Exporter, PlannedLayer, compression_for, plan_layers
from buildkit.images.packing import Packer
from buildkit.images.reuse import BUILT, LayerFinder, ResolvedLayer
from buildkit.images.streaming import Streamer
from buildkit.matrix.plan.images import Target
from buildkit.recipes import tools
from buildkit.recipes.dockerfile import Copy, ImageSpec, Needs, Stage
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.state.blob_records import PackedLayer
from buildkit.state.fingerprint import Inputs
from buildkit.state.project import Project
from buildkit.state.store import Store

PROVENANCE_KEY = "io.ray-buildkit.layers"
_being_built: dict[str, threading.Lock] = {}


@dataclass(frozen=True)
class StoredImage:
    """An image in the store."""

    image: Descriptor
    layers: tuple[Descriptor, ...]
    """With their names as annotations."""
    provenance: Descriptor | None


@dataclass(frozen=True)
class LayeredBuild:
    """One build of a target whose recipe states its layers."""

    project: Project
    engine: Engine
    target: Target
    inputs: Inputs
    request: BuildRequest
    """With no folder and no contexts yet. Each call of buildx gets only what its layers are made from."""
    finder: LayerFinder | None
    """None if nothing may be reused."""
    secrets: Mapping[str, str] = field(repr=False)
    on_public_layer: Callable[[Descriptor], None]

    def run(self, spec: ImageSpec) -> StoredImage:
        """Build what is missing, and put the image into the store."""
        project = self.project
        exporter: Exporter = "oci" if self.engine.exports_oci else "docker"
        wanted = plan_layers(self.inputs, self.target.arch, project.matrix.compression, exporter)
        resolved = self._reused(wanted)
        missing = [each for each in wanted if each.name not in resolved]
        streamed = [each for each in missing if each.layer.streamed]
        needed = {name for each in missing if not each.layer.streamed for name in (each.name, *each.built_on)}
        with_image = [each for each in wanted if each.name in needed]

        packer = Packer(project.store, compression_for(project.matrix.compression), afresh=self.finder is None)
        streamer = Streamer(
            project, self.target, self.inputs.contexts, self.secrets, self._build_stage, self.request.use_cache
        )
        with project.store.scratch() as scratch:
            stage, layout = spec.stage_with(each.layer for each in with_image), Store(scratch / "layout")

            def with_buildx() -> tuple[assembly.Export, Descriptor | None]:
                request = self._request_for(stage, scratch)
                image, provenance = export_image(
                    project, self.engine, self.target, self.inputs.recipe, request, layout, packer
                )
                streamer.image_built.set()
                export = assembly.Export.read(layout, image, stage)
                for each, exported in zip(with_image, export.added, strict=True):
                    if each in missing and not each.layer.streamed:
                        blob = packer.take_new_layer(layout, exported.blob, exported.diff_id)
                        resolved[each.name] = self._newly_built(each, PackedLayer(blob, exported.diff_id))
                return export, provenance

            largest_first = sorted(streamed, key=lambda each: -each.layer.sizes.get(self.target.arch, 0))
            streams = (partial(self._stream, streamer, each) for each in largest_first)
            (export, provenance), *made = streamer.beside(with_buildx, *streams)
            resolved.update(zip((each.name for each in largest_first), made, strict=True))

            whole = spec.stage_with(each.layer for each in wanted)
            layers = [resolved[each.name].layer for each in wanted]
            image = assembly.assemble(project.store, packer, export, whole, layers, spec.workdir)
            own = [_annotated(each, resolved[each.name]) for each in wanted]
            account = {PROVENANCE_KEY: [{**layer.annotations, "digest": layer.digest} for layer in own]}
            provenance = packer.take_provenance(layout, provenance, image, account) if provenance else None
        base = Manifest.read(project.store, image).layers[: len(export.base)]
        return StoredImage(image, (*(replace(layer, annotations={"name": "base"}) for layer in base), *own), provenance)

    def _reused(self, wanted: Sequence[PlannedLayer]) -> dict[str, ResolvedLayer]:
        names = {each.fingerprint: each.name for each in wanted if each.fingerprint}
        found = self.finder.find(names) if self.finder else {}
        if found:
            self.project.progress.note(f"{self.target.id}: {len(found)} of {len(wanted)} layers are reused")
        return {names[fingerprint]: resolved for fingerprint, resolved in found.items()}

    def _request_for(self, stage: Stage, scratch: Path) -> BuildRequest:
        given, needed = self.inputs.contexts, Needs.of(stage).stages
        folder, contexts = tools.write_build(scratch, stage, self.inputs.folder_files)
        contexts |= {name: given[name] for name in given if name in needed}
        return replace(self.request, folder=folder, contexts=contexts)

    def _newly_built(self, planned: PlannedLayer, layer: PackedLayer) -> ResolvedLayer:
        if planned.fingerprint:
            self.project.store.records.remember(layer, [planned.fingerprint])
        return ResolvedLayer(layer, BUILT)

    def _stream(self, streamer: Streamer, planned: PlannedLayer) -> ResolvedLayer:
        """The other architecture may be making the same layer, which is then made once."""
        with _being_built.setdefault(planned.fingerprint, threading.Lock()) if planned.fingerprint else nullcontext():
            if self.finder and planned.fingerprint and (resolved := self.finder.in_store(planned.fingerprint)):
                return resolved
            made = streamer.stream(planned)
            resolved = self._newly_built(planned, made.layer)
        if made.is_public:
            self.on_public_layer(_annotated(planned, resolved))
        return resolved

    def _build_stage(self, stage: Stage, contexts: Mapping[str, Path], scratch: Path) -> Path:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        request = self._request_for(Stage("image", instructions=[Copy(["/out/"], "/", stage)]), folder)
        request = replace(
            request,
            contexts={**request.contexts, **contexts},
            output={"type": "tar", "dest": str(folder / "out.tar")},
            # Under --no-cache, the stages below this one have just been built anew, with the rest of the image.
            use_cache=True,
            uncached_stage=None if self.request.use_cache else stage.name,
            cache_to=None,  # the registry keeps the layer itself
        )
        run_logged(self.engine, request, f"{self.target.id}.{stage.name}", self.project.logs, self.project.progress)
        return folder / "out.tar"


def _annotated(planned: PlannedLayer, resolved: ResolvedLayer) -> Descriptor:
    annotations = {"name": planned.name}
    if planned.fingerprint:
        annotations[layer_records.FINGERPRINT] = planned.fingerprint
    if resolved.origin != BUILT:
        annotations["reused_from"] = resolved.origin
    return replace(resolved.layer.blob, annotations=annotations)
