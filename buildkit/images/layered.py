"""Build one target layer by layer: reuse what exists, export large layers by themselves, and assemble the image."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from buildkit.docker.builds import BuilderSpace, despite_faults, exported_stage
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.images import assembly, layer_records
from buildkit.images.export import export_image
from buildkit.images.layer_plan import Exporter, PlannedLayer, compression_for, plan_layers
from buildkit.images.packing import Packer, pack
from buildkit.images.reuse import BUILT, LayerFinder, ResolvedLayer
from buildkit.matrix.plan.images import Target
from buildkit.recipes import tools
from buildkit.recipes.dockerfile import Copy, ImageSpec, Needs, Run, Stage
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.state.blob_records import PackedLayer
from buildkit.state.fingerprint import Inputs
from buildkit.state.project import Project
from buildkit.state.store import Store
from buildkit.util import tasks

PROVENANCE_KEY = "io.ray-buildkit.layers"
LARGE_AT_ONCE = 2
"""The builder holds two unpacked copies of a large layer until it is exported, so this bounds the disk."""
_large_slots = threading.Semaphore(LARGE_AT_ONCE)
_being_built: dict[str | None, threading.Lock] = {}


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

    def run(self, spec: ImageSpec) -> StoredImage:
        """Build what is missing, and put the image into the store."""
        project = self.project
        exporter: Exporter = "oci" if self.engine.exports_oci else "docker"
        wanted = plan_layers(self.inputs, self.target.arch, project.matrix.compression, exporter)
        resolved = self._reused(wanted)
        missing = [each for each in wanted if each.name not in resolved]
        large = [each for each in missing if each.layer.is_large]
        needed = {name for each in missing if not each.layer.is_large for name in (each.name, *each.built_on)}
        with_image = [each for each in wanted if each.name in needed]

        # Listing the builder's cache is quickest now, before the image's other layers are in it.
        space = BuilderSpace(self.engine, project.progress) if large else None
        packer = Packer(project.store, compression_for(project.matrix.compression), afresh=self.finder is None)
        with project.store.scratch() as scratch:
            stage, layout = spec.stage_with(each.layer for each in with_image), Store(scratch / "layout")
            request = self._request_for(stage, scratch)
            image, provenance = export_image(
                project, self.engine, self.target, self.inputs.recipe, request, layout, packer
            )
            export = assembly.Export.read(layout, image, stage)
            for each, exported in zip(with_image, export.added, strict=True):
                if each.name not in resolved and not each.layer.is_large:
                    blob = packer.take_new_layer(layout, exported.blob, exported.diff_id)
                    resolved[each.name] = self._newly_built(each, PackedLayer(blob, exported.diff_id))
            if space:
                resolved |= self._large_layers(large, space)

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

    def _large_layers(self, large: Sequence[PlannedLayer], space: BuilderSpace) -> dict[str, ResolvedLayer]:
        """One more worker than there are slots, so that the next build starts while the last one is cleaned up.

        That also keeps a build running at all times. After any prune, BuildKit 0.13 forgets its cache on top of a base
        that the engine holds too, and only a running build keeps the shared stages from being built again.
        """
        largest_first = sorted(large, key=lambda each: -each.layer.sizes.get(self.target.arch, 0))
        streamed = tasks.each(partial(self._large_layer, space), largest_first, LARGE_AT_ONCE + 1)
        return dict(zip((each.name for each in largest_first), streamed, strict=True))

    def _large_layer(self, space: BuilderSpace, planned: PlannedLayer) -> ResolvedLayer:
        """The other architecture may be building the same layer, which is then built once."""
        with _being_built.setdefault(planned.fingerprint, threading.Lock()):
            if self.finder and planned.fingerprint and (resolved := self.finder.in_store(planned.fingerprint)):
                return resolved
            copy = Copy(["/out/"], "/", planned.stage)
            with _large_slots:
                resolved = self._stream_layer(planned, Stage(f"{planned.name}.files", instructions=[copy]))
            commands = [each.command for each in planned.stage.instructions if isinstance(each, Run)]
            space.give_back([*commands, str(copy)])
            return resolved

    def _stream_layer(self, planned: PlannedLayer, files: Stage) -> ResolvedLayer:
        """The tar goes from the builder straight into the compressor, and is never written to a disk."""
        project, log_name = self.project, f"{self.target.id}.{planned.name}"

        def build() -> ResolvedLayer:
            with project.store.scratch() as scratch:
                request = replace(
                    self._request_for(files, scratch),
                    output={"type": "tar", "dest": "-"},
                    # Under --no-cache, the stages below this one have just been built anew, with the rest of the image.
                    use_cache=True,
                    uncached_stage=None if self.request.use_cache else planned.name,
                    cache_to=None,  # the registry keeps the layer itself
                )
                with exported_stage(self.engine, request, log_name, project.logs, project.progress) as read:
                    return self._newly_built(planned, pack(project.store, read, planned.compression, scratch))

        return despite_faults(build, project.logs / f"{log_name}.build.log", project.progress)


def _annotated(planned: PlannedLayer, resolved: ResolvedLayer) -> Descriptor:
    annotations = {"name": planned.name}
    if planned.fingerprint:
        annotations[layer_records.FINGERPRINT] = planned.fingerprint
    if resolved.origin != BUILT:
        annotations["reused_from"] = resolved.origin
    return replace(resolved.layer.blob, annotations=annotations)
