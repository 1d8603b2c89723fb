"""Find a layer by its fingerprint: in the local store, or else in the repositories of the matrix."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from buildkit.errors import Failure
from buildkit.images import layer_records
from buildkit.images.layer_records import Offer
from buildkit.images.packing import PackedLayer
from buildkit.matrix.plan.images import Image
from buildkit.registry.manifests import Descriptor
from buildkit.registry.transport import RegistryError
from buildkit.state.project import Project
from buildkit.state.store import Store
from buildkit.util import files

BUILT = "built"
STORE = "store"
_FORMAT = 2
"""A note of format 1 may have come from any published list, so it is not used."""


@dataclass(frozen=True)
class Obtained:
    """A finished layer, and where it came from: BUILT, STORE, or the name of a repository."""

    layer: PackedLayer
    origin: str


def remember(store: Store, fingerprint: str, layer: PackedLayer) -> None:
    """Note which layer a fingerprint gave."""
    note = {"format": _FORMAT, "layer": layer.blob.to_json(), "diff_id": layer.diff_id}
    files.write_json(store.fingerprint_note(fingerprint), note)


def remembered(store: Store, fingerprint: str) -> PackedLayer | None:
    """The layer that a fingerprint gave, which may since have been lost. A note that cannot be read is no answer."""
    try:
        note = json.loads(store.fingerprint_note(fingerprint).read_bytes())
        layer = PackedLayer(Descriptor.from_json(note["layer"]), note["diff_id"])
        return layer if note["format"] == _FORMAT else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, Failure):
        return None


class LayerFinder:
    """Looks for the layers of one image. Whatever is damaged or gone is not found, and so it is built again."""

    def __init__(self, project: Project, image: Image, *, in_registry: bool, download: bool) -> None:
        """With `download`, a layer from the registry is fetched and checked at once. Without, it stays there."""
        self._project = project
        self._image = image
        self._in_registry = in_registry
        self._download = download

    def find(self, fingerprints: Collection[str]) -> dict[str, Obtained]:
        """Those of the layers that exist already, by fingerprint."""
        found = {each: obtained for each in fingerprints if (obtained := self.in_store(each))}
        if self._in_registry and len(found) < len(fingerprints):
            tried: set[tuple[str, str]] = set()
            for offer in self._offers():
                # A layer that is built after all may have this digest, and the registry can then mount it.
                self._project.store.copies.add(offer.layer_digest, offer.repository.name)
                place = (offer.repository.name, offer.statement.digest)
                if offer.fingerprint in fingerprints and offer.fingerprint not in found and place not in tried:
                    tried.add(place)
                    if obtained := self._take(offer):
                        found[offer.fingerprint] = obtained
                if len(found) == len(fingerprints):
                    break
        return found

    def in_store(self, fingerprint: str) -> Obtained | None:
        """The layer, if the store has it undamaged, or refers to a registry that still has it."""
        store = self._project.store
        layer = remembered(store, fingerprint)
        if layer is None:
            return None
        if not store.path(layer.blob.digest).exists():
            name = store.references.name(layer.blob.digest)
            return Obtained(layer, name) if name and self._is_usable(layer, name) else None
        if store.is_intact(layer.blob):
            return Obtained(layer, STORE)
        self._project.progress.warn(f"the layer {layer.blob.digest} is damaged in the local store, and is replaced.")
        store.path(layer.blob.digest).unlink(missing_ok=True)
        return None

    def _offers(self) -> Iterator[Offer]:
        """The image's own repository and tags come first."""
        images = sorted(self._project.plan.images, key=lambda image: image.id != self._image.id)
        tags: dict[str, list[str]] = {}
        for image in images:
            if image.ray:
                tags.setdefault(image.repository, []).extend((*image.home_tags, *image.tags))
        for name, planned in tags.items():
            try:
                yield from layer_records.offers(self._project.registries.repository(name), planned)
            except Failure as error:
                if isinstance(error, RegistryError) and error.status in (401, 403):
                    continue  # some registries answer so for a repository that does not exist yet
                self._project.progress.warn(f"cannot look for layers to reuse in {name}: {error.cause}")

    def _take(self, offer: Offer) -> Obtained | None:
        store, name = self._project.store, offer.repository.name
        self._project.receipts.note_sources(offer.layer_digest, [offer.listed_in])
        try:
            layer = layer_records.take(store, offer)
        except Failure as error:
            self._project.progress.warn(f"a layer in {name} is not reused: {error.cause}")
            return None
        if not store.is_intact(layer.blob):
            store.path(layer.blob.digest).unlink(missing_ok=True)
            store.references.add(layer.blob.digest, name)
            if not self._is_usable(layer, name):
                return None
        remember(store, offer.fingerprint, layer)
        return Obtained(layer, name)

    def _is_usable(self, layer: PackedLayer, repository: str) -> bool:
        store = self._project.store
        try:
            if store.references.is_there(layer.blob):
                if self._download:
                    store.download(layer.blob)
                return True
            problem = f"{layer.blob.digest} is gone, or has another size."
        except Failure as error:
            problem = error.cause
        store.references.remove(layer.blob.digest)
        store.suspects.add(layer.blob.digest, repository)
        self._project.progress.warn(f"a layer in {repository} is not reused: {problem}")
        return False
