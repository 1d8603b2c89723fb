"""Find a layer by its fingerprint: in the local store, or else in the repositories of the matrix."""

import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from buildkit.errors import Failure
from buildkit.images import layer_records
from buildkit.images.layer_records import PublishedLayer
from buildkit.matrix.plan.images import Image
from buildkit.registry.transport import RegistryError
from buildkit.state.blob_records import PackedLayer
from buildkit.state.project import Project
from buildkit.util import tasks

BUILT = "built"
STORE = "store"
_REPOSITORIES_AT_ONCE = 8


@dataclass(frozen=True)
class ResolvedLayer:
    """A finished layer, and where it came from: BUILT, STORE, or the name of a repository."""

    layer: PackedLayer
    origin: str


class _Records:
    """The records of one repository's layers. However many images look through them, each is read once in a run."""

    def __init__(self, project: Project, name: str, planned_tags: Sequence[str]) -> None:
        self._read: list[PublishedLayer] = []
        self._unread = _published_in(project, name, planned_tags)
        self._reading = threading.Lock()

    def __iter__(self) -> Iterator[PublishedLayer]:
        """Requests are made only as the caller reads on."""
        for position in count():
            with self._reading:
                if position == len(self._read):
                    self._read += islice(self._unread, 1)
                if position == len(self._read):
                    return
            yield self._read[position]


def _published_in(project: Project, name: str, planned_tags: Sequence[str]) -> Iterator[PublishedLayer]:
    try:
        for record in layer_records.published_layers(project.registries.repository(name), planned_tags):
            # A layer that is built after all may have this digest, and the registry can then mount it.
            project.store.records.seen_in(record.layer_digest, record.repository.name)
            yield record
    except Failure as error:
        # Some registries answer 401 or 403 for a repository that does not exist yet.
        if not (isinstance(error, RegistryError) and error.status in (401, 403)):
            project.progress.warn(f"cannot look for layers to reuse in {name}: {error.cause}")


class LayerFinder:
    """Looks for the layers of one image. Whatever is damaged or gone is not found, and so it is built again."""

    def __init__(self, project: Project, image: Image, *, in_registry: bool, download: bool) -> None:
        """With `download`, a layer from the registry is fetched and checked at once. Without, it stays there."""
        self._project = project
        self._image = image
        self._in_registry = in_registry
        self._download = download

    def find(self, fingerprints: Collection[str]) -> dict[str, ResolvedLayer]:
        """Those of the layers that exist already, by fingerprint."""
        found = {each: resolved for each in fingerprints if (resolved := self.in_store(each))}
        if self._in_registry and len(found) < len(fingerprints):
            tried: set[tuple[str, str]] = set()
            for record in self._published():
                place = (record.repository.name, record.statement.digest)
                if record.fingerprint in fingerprints and record.fingerprint not in found and place not in tried:
                    tried.add(place)
                    if resolved := self._take(record):
                        found[record.fingerprint] = resolved
                if len(found) == len(fingerprints):
                    break
        return found

    def in_store(self, fingerprint: str) -> ResolvedLayer | None:
        """The layer, if the store has it undamaged, or refers to a registry that still has it."""
        store = self._project.store
        layer = store.records.find(fingerprint)
        if layer is None:
            return None
        if not store.path(layer.blob.digest).exists():
            name = store.records.get(layer.blob.digest).repository if store.is_referenced(layer.blob) else None
            return ResolvedLayer(layer, name) if name and self._is_usable(layer, name) else None
        if store.is_intact(layer.blob):
            return ResolvedLayer(layer, STORE)
        self._project.progress.warn(f"the layer {layer.blob.digest} is damaged in the local store, and is replaced.")
        store.path(layer.blob.digest).unlink(missing_ok=True)
        return None

    def _published(self) -> Iterator[PublishedLayer]:
        """The image's own repository and tags come first. If they do not suffice, the others are read side by side."""
        project = self._project
        images = sorted(project.plan.images, key=lambda image: image.id != self._image.id)
        tags: dict[str, list[str]] = {}
        for image in images:
            if image.ray:
                tags.setdefault(image.repository, []).extend((*image.home_tags, *image.tags))
        # What a repository is believed to hold depends on whose signature the run asks for.
        searched = [
            project.shared((_Records, name, project.registries.is_signed), _Records(project, name, planned))
            for name, planned in tags.items()
        ]
        for own in searched[:1]:
            yield from own
        for records in tasks.each(list[PublishedLayer], searched[1:], _REPOSITORIES_AT_ONCE):
            yield from records

    def _take(self, record: PublishedLayer) -> ResolvedLayer | None:
        store, name = self._project.store, record.repository.name
        self._project.receipts.note_sources(record.layer_digest, [record.listed_in])
        try:
            layer = layer_records.take(store, record)
        except Failure as error:
            self._project.progress.warn(f"a layer in {name} is not reused: {error.cause}")
            return None
        if not store.is_intact(layer.blob):
            store.path(layer.blob.digest).unlink(missing_ok=True)
            store.refer(layer.blob, name)
            if not self._is_usable(layer, name):
                return None
        store.records.remember(layer, [record.fingerprint])
        return ResolvedLayer(layer, name)

    def _is_usable(self, layer: PackedLayer, repository: str) -> bool:
        store = self._project.store
        try:
            if store.is_still_in_registry(layer.blob):
                if self._download:
                    title = f"download a layer of {self._image.id}"
                    with self._project.progress.transfer(title, layer.blob.size) as transfer:
                        store.download(layer.blob, transfer.advance)
                return True
            problem = f"{layer.blob.digest} is gone, or has another size."
        except Failure as error:
            problem = error.cause
        store.distrust(layer.blob)
        self._project.progress.warn(f"a layer in {repository} is not reused: {problem}")
        return False
