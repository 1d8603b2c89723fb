"""Build one target layer by layer: reuse what exists, export large layers by themselves, and assemble the image."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from buildkit.docker.builder_space import BuilderSpace
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.docker.retries import despite_solver_faults
from buildkit.docker.stage_export import exported_stage
from buildkit.images import assembly, layer_records, reuse
from buildkit.images.export import export_image
from buildkit.images.layer_plan import Exporter, PlannedLayer, compression_for, plan_layers
from buildkit.images.packing import PackedLayer, Packer, pack
from buildkit.images.reuse import BUILT, LayerFinder, Obtained
from buildkit.images.stages import command_of
from buildkit.matrix.plan.images import Target
from buildkit.registry.manifests import Descriptor, Manifest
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
class Built:
    """An image in the store."""

    image: Descriptor
    layers: tuple[Descriptor, ...]
    """With their names as annotations."""
    provenance: Descriptor | None


@dataclass(frozen=True)
class LayeredBuild:
    """One build of a target whose recipe has a `layer_plan`."""

    project: Project
    engine: Engine
    target: Target
    inputs: Inputs
    request: BuildRequest
    """With no contexts yet. Each call of buildx gets only those that it needs."""
    finder: LayerFinder | None
    """None if nothing may be reused."""

    def run(self) -> Built:
        """Build what is missing, and put the image into the store."""
        project, arch = self.project, self.target.arch
        exporter: Exporter = "oci" if self.engine.exports_oci else "docker"
        everything = plan_layers(self.inputs, arch, project.matrix.compression, exporter)
        wanted = [each for each in everything if arch not in each.layer.absent_on]
        obtained = self._reused(wanted)
        missing = [each for each in wanted if each.name not in obtained]
        large = [each for each in missing if each.layer.is_large]
        with_image = [each for each in missing if not each.layer.is_large]
        # A step that compiles needs the real system and Python stages, so those get no placeholder.
        real = {name for each in with_image for name in (each.name, *each.stages)}
        replaced = [each for each in everything if each.name not in real]

        # Listing the builder's cache is quickest now, before the image's other layers are in it.
        space = BuilderSpace(self.engine, project.progress) if large else None
        compression = compression_for(project.matrix.compression)
        packer = Packer(project.store, None, afresh=self.finder is None, compression=compression)
        with project.store.scratch() as layout, project.store.scratch() as placeholders:
            contexts = self._contexts(with_image)
            contexts |= {each.name: assembly.write_placeholder(placeholders, each.layer) for each in replaced}
            request = replace(self.request, contexts=contexts)
            found = export_image(project, self.engine, self.target, self.inputs.recipe, request, layout, packer)
            image = next(entry for entry in found if not entry.is_attachment)
            export = assembly.Export.read(Store(layout), image, [each.name for each in everything])
            for each in replaced:
                export.require_placeholder(each.name)
            for each in with_image:
                obtained[each.name] = self._exported_layer(packer, export, each)
            if space:
                obtained |= self._large_layers(large, space)
            return self._assemble(packer, export, found, wanted, obtained)

    def _reused(self, wanted: Sequence[PlannedLayer]) -> dict[str, Obtained]:
        names = {each.fingerprint: each.name for each in wanted if each.fingerprint}
        found = self.finder.find(names) if self.finder else {}
        if found:
            self.project.progress.note(f"{self.target.id}: {len(found)} of {len(wanted)} layers are reused")
        return {names[fingerprint]: obtained for fingerprint, obtained in found.items()}

    def _contexts(self, planned: Sequence[PlannedLayer]) -> dict[str, Path]:
        needed = {stage for each in planned for stage in each.stages}
        return {name: self.inputs.contexts[name] for name in self.inputs.contexts if name in needed}

    def _newly_built(self, planned: PlannedLayer, layer: PackedLayer) -> Obtained:
        if planned.fingerprint:
            reuse.remember(self.project.store, planned.fingerprint, layer)
        return Obtained(layer, BUILT)

    def _exported_layer(self, packer: Packer, export: assembly.Export, planned: PlannedLayer) -> Obtained:
        exported = export.layers[planned.name]
        blob = packer.take_new_layer(export.store, exported.blob, exported.diff_id)
        return self._newly_built(planned, PackedLayer(blob, exported.diff_id))

    def _large_layers(self, large: Sequence[PlannedLayer], space: BuilderSpace) -> dict[str, Obtained]:
        """One more worker than there are slots, so that the next build starts while the last one is cleaned up.

        That also keeps a build running at all times. After any prune, BuildKit 0.13 forgets its cache on top of a base
        that the engine holds too, and only a running build keeps the shared stages from being built again.
        """
        largest_first = sorted(large, key=lambda each: -each.layer.sizes.get(self.target.arch, 0))
        streamed = tasks.each(partial(self._large_layer, space), largest_first, LARGE_AT_ONCE + 1)
        return dict(zip((each.name for each in largest_first), streamed, strict=True))

    def _large_layer(self, space: BuilderSpace, planned: PlannedLayer) -> Obtained:
        """The other architecture may be building the same layer, which is then built once."""
        with _being_built.setdefault(planned.fingerprint, threading.Lock()):
            if self.finder and planned.fingerprint and (obtained := self.finder.in_store(planned.fingerprint)):
                return obtained
            with _large_slots:
                obtained = self._stream_layer(planned)
            commands = [command_of(each) for each in planned.instructions if each.startswith("RUN ")]
            space.give_back([*commands, f"COPY --from={planned.name} /out/ /"])
            return obtained

    def _stream_layer(self, planned: PlannedLayer) -> Obtained:
        """The tar goes from the builder straight into the compressor, and is never written to a disk."""
        project, name = self.project, planned.name
        request = replace(
            self.request,
            stage=f"{name}.files",
            output={"type": "tar", "dest": "-"},
            contexts=self._contexts([planned]),
            # Under --no-cache, the stages below this one have just been built anew, with the rest of the image.
            use_cache=True,
            uncached_stage=None if self.request.use_cache else name,
            cache_to=None,  # the registry keeps the layer itself
        )
        log_name = f"{self.target.id}.{name}"

        def build() -> Obtained:
            with (
                project.store.scratch() as scratch,
                exported_stage(self.engine, request, log_name, project.logs, project.progress) as read,
            ):
                return self._newly_built(planned, pack(project.store, read, planned.compression, scratch))

        return despite_solver_faults(build, project.logs / f"{log_name}.build.log")

    def _assemble(
        self,
        packer: Packer,
        export: assembly.Export,
        found: Sequence[Descriptor],
        wanted: Sequence[PlannedLayer],
        obtained: Mapping[str, Obtained],
    ) -> Built:
        store = self.project.store
        image = assembly.assemble(store, packer, export, {each.name: obtained[each.name].layer for each in wanted})
        base = Manifest.read(store, image).layers[: len(export.base)]
        own = [_annotated(each, obtained[each.name]) for each in wanted]
        account = {PROVENANCE_KEY: [{**layer.annotations, "digest": layer.digest} for layer in own]}
        provenance = next((entry for entry in found if entry.is_attachment), None)
        return Built(
            image,
            (*(replace(layer, annotations={"name": "base"}) for layer in base), *own),
            packer.take_provenance(export.store, provenance, image, account) if provenance else None,
        )


def _annotated(planned: PlannedLayer, obtained: Obtained) -> Descriptor:
    annotations = {"name": planned.name}
    if planned.fingerprint:
        annotations[layer_records.FINGERPRINT] = planned.fingerprint
    if obtained.origin != BUILT:
        annotations["reused_from"] = obtained.origin
    return replace(obtained.layer.blob, annotations=annotations)
