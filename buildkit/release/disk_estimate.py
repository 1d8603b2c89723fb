"""Estimate from the locks how much disk a run will need, and compare that with what is free."""

import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.images.layer_plan import PlannedLayer, plan_layers
from buildkit.images.reuse import LayerFinder
from buildkit.images.streaming import AT_ONCE
from buildkit.matrix.plan.images import Target
from buildkit.recipes.dockerfile import LayerSpec, Needs
from buildkit.recipes.ray.wheel_groups import StreamedWheel
from buildkit.state.current import Builds


@dataclass(frozen=True)
class Need:
    """Bytes that a run adds at its peak. The base, Python and the builder's tools are not counted."""

    store: int = 0
    engine: int = 0
    """For the builder, and for the images that the smoke test runs."""

    @property
    def gigabytes(self) -> float:
        return (self.store + self.engine) / 1e9


@dataclass(frozen=True)
class Work:
    """What a run does with one layer."""

    layer: LayerSpec
    size: int
    is_built: bool
    is_run: bool
    is_below_step: bool = False
    """Whether the builder must make a copy of its own, for a step of `run` that is to see it."""

    @property
    def unpacked(self) -> int:
        """Weights hardly compress. Large wheels hold libraries, and small ones hold Python that gains bytecode."""
        if self.layer.is_portable:
            return self.size
        return self.size * 2 if self.layer.is_large else self.size * 7 // 2


def need_of(work: Collection[Work]) -> Need:
    """Add up the layers that are not on this machine yet."""
    built = [each for each in work if each.is_built]
    # The builder keeps a small layer in uv's cache, in its stage, in the image and compressed.
    kept = sum(3 * each.unpacked + each.size for each in built if not each.layer.streamed)
    kept += sum(2 * each.unpacked for each in work if each.is_below_step)
    # A streamed wheel lies beside the store until its layer is written. A model never does.
    wheels = sorted((each.size for each in built if isinstance(each.layer.streamed, StreamedWheel)), reverse=True)
    while_testing = sum(each.size + each.unpacked for each in work if each.is_run)
    stored = sum(each.size for each in work if each.is_built or each.is_run)
    return Need(stored + sum(wheels[:AT_ONCE]), kept + while_testing)


@dataclass(frozen=True)
class Estimator:
    """Plans the layers of one run's targets, as its builder would."""

    builds: Builds
    exports_oci: bool
    reuses_layers: bool

    def _planned(self, target: Target) -> list[PlannedLayer]:
        inputs, matrix = self.builds.inputs(target.image), self.builds.project.matrix
        return plan_layers(inputs, target.arch, matrix.compression, "oci" if self.exports_oci else "docker")

    def _work(self, target: Target, *, is_run: bool) -> Iterator[tuple[str, Work]]:
        store, planned = self.builds.project.store, self._planned(target)
        for each in planned:
            known = store.records.find(each.fingerprint) if each.fingerprint else None
            if known and self.reuses_layers:
                if store.path(known.blob.digest).exists():
                    continue
                is_built = not store.is_referenced(known.blob)
            else:
                is_built = True
            work = Work(each.layer, each.layer.sizes.get(target.arch, 0), is_built, is_run)
            yield each.fingerprint or f"{target.id} {each.name}", work
            needed = Needs.of(each.stage).stages if is_built else {}
            for lower in (lower for lower in planned if lower.layer.is_large and lower.stage.name in needed):
                size = lower.layer.sizes.get(target.arch, 0)
                yield f"below {lower.fingerprint}", Work(lower.layer, size, False, False, is_below_step=True)

    def estimate(self, to_build: Sequence[Target], to_run: Sequence[Target]) -> Need:
        """A layer that several targets share is counted once."""
        running = {target.id for target in to_run}
        work: dict[str, Work] = {}
        for target in sorted(to_build, key=lambda target: target.id in running):
            work.update(self._work(target, is_run=target.id in running))
        return need_of(work.values())

    def find_in_registry(self, to_build: Sequence[Target]) -> None:
        """Look now for the layers that the build would reuse, so that the next estimate knows of them."""
        for target in to_build:
            fingerprints = [each.fingerprint for each in self._planned(target) if each.fingerprint]
            LayerFinder(self.builds.project, target.image, in_registry=True, download=False).find(fingerprints)


def shortage(need: Need, store: Path, engine: Path) -> str | None:
    """Say which disk is too small, if one is. An engine in a virtual machine has no folder that we can look at."""
    needed: Counter[int] = Counter()
    folders = {}
    for folder, count in ((store, need.store), (engine, need.engine)):
        if folder.is_dir():
            needed[folder.stat().st_dev] += count
            folders[folder.stat().st_dev] = folder
    for device, count in needed.items():
        free = shutil.disk_usage(folders[device]).free
        if free < count:
            return f"this run needs about {count / 1e9:.0f} GB in {folders[device]}, and {free / 1e9:.0f} GB are free"
    return None
