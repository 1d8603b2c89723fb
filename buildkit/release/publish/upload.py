"""Put content into a repository by digest. No tag is touched."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.registry.registry import Repository
from buildkit.state.store import Store
from buildkit.util import tasks
from buildkit.util.progress import Transfer

_PARALLEL_UPLOADS = 4


class Uploader:
    """Sends each blob once a run, and asks for push rights before a repository's first write."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._homes: dict[str, list[Repository]] = defaultdict(list)
        self._locks: dict[str, threading.Lock] = {}
        self._writable: set[Repository] = set()

    def require_rights(self, repository: Repository) -> None:
        if repository not in self._writable:
            repository.check_push()
            self._writable.add(repository)

    def ensure(self, repository: Repository, entries: Iterable[Descriptor], transfer: Transfer | None = None) -> None:
        """Blobs go first, so that a manifest in the registry is always whole. `transfer` counts their bytes."""
        entries, transfer = list(dict.fromkeys(entries)), transfer or Transfer()
        blobs = {entry: Manifest.read(self.store, entry).blobs for entry in entries if self.store.holds(entry)}
        transfer.total = sum(blob.size for each in blobs.values() for blob in each)
        for entry in entries:
            tasks.each(lambda blob: self._blob(repository, blob, transfer), blobs.get(entry, ()), _PARALLEL_UPLOADS)
            if repository.resolve(entry.digest):
                continue
            if entry not in blobs:
                raise Failure(
                    f"{entry.digest} is neither in {repository.name} nor in the local store.",
                    "Stage it again with `ray-buildkit release --stage`; some registries soon collect untagged images.",
                )
            repository.push_manifest(self.store.manifest(entry), entry.media_type)

    def send_early(self, repository: Repository, layer: Descriptor, sent: Callable[[int], None]) -> None:
        """A registry may drop a blob that no manifest names, so `ensure` will ask for this one again."""
        with self._locks.setdefault(layer.digest, threading.Lock()):
            if not self.store.records.get(layer.digest).is_suspect:
                repository.push_blob(self.store, layer, self._earlier_home(repository, layer), sent=sent)
                self.store.records.seen_in(layer.digest, repository.name)

    def _blob(self, repository: Repository, blob: Descriptor, transfer: Transfer) -> None:
        with self._locks.setdefault(blob.digest, threading.Lock()):
            homes = self._homes[blob.digest]
            if repository in homes:
                transfer.advance(blob.size)
            else:
                if self.store.records.get(blob.digest).is_suspect:
                    self._replace(repository, blob, transfer)
                else:
                    neighbour = next((home.path for home in homes if home.transport is repository.transport), None)
                    mount_from = neighbour or self._earlier_home(repository, blob)
                    repository.push_blob(self.store, blob, mount_from, sent=transfer.advance)
                homes.append(repository)
                if blob.media_type.startswith(manifests.LAYER):
                    self.store.records.seen_in(blob.digest, repository.name)

    def _replace(self, repository: Repository, blob: Descriptor, transfer: Transfer) -> None:
        """Send a blob that the registry could not give back, and read it again. Some keep their damaged copy."""
        repository.push_blob(self.store, blob, again=True, sent=transfer.advance)
        try:
            for _ in repository.blob(blob):
                pass
        except Failure as error:
            raise Failure(
                f"{repository.name} cannot give back a layer that was just uploaded again: {error.cause}",
                "Have the registry's administrator delete that blob from its storage. Then run the command again.",
            ) from error
        self.store.records.update(blob.digest, is_suspect=False)

    def _earlier_home(self, repository: Repository, blob: Descriptor) -> str | None:
        """Another repository of the same registry that had the blob before this run."""
        host, _, path = (self.store.records.get(blob.digest).repository or "").partition("/")
        return path if host == repository.transport.host and path != repository.path else None
