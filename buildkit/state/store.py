"""The local OCI layout: every built image, known by its digest."""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import rmtree

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.layers import CHUNK
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.registry.registry import Registries, Repository
from buildkit.registry.transport import RegistryError, Retries
from buildkit.state.blob_records import BlobRecords
from buildkit.util import files

_NAME = "org.opencontainers.image.ref.name"
_REBUILD = "The store is damaged. Run `ray-buildkit build --force`."
_SMALLEST_STAMPED = 32_000_000
"""A smaller blob is hashed once in every run."""
_RETRIES = Retries(attempts=4, first_wait=0.2, timeout=(5, 180))


class Store:
    """An OCI layout that content enters atomically."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._blobs = root / "blobs" / "sha256"
        self.records = BlobRecords(root / "notes")
        self._registries = Registries(_RETRIES)
        self._confirmed: set[tuple[str, Descriptor]] = set()
        self._intact: dict[Descriptor, str] = {}
        self._downloading: dict[str, threading.Lock] = {}

    def path(self, digest: str) -> Path:
        return self._blobs / digest.removeprefix("sha256:")

    def note(self, topic: str, digest: str) -> Path:
        """Where to keep what has been worked out about a blob. `prune` removes it with the blob."""
        return self.root / "notes" / topic / digest.removeprefix("sha256:")

    def forget(self, digest: str) -> None:
        """Remove all that is noted of a blob, so that no fingerprint leads to it."""
        for note in self.root.glob(f"notes/*/{digest.removeprefix('sha256:')}"):
            note.unlink()

    def manifest(self, descriptor: Descriptor) -> bytes:
        return b"".join(self.blob(descriptor))

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        self.download(descriptor)
        yield from self._read(descriptor)

    def _read(self, descriptor: Descriptor) -> Iterator[bytes]:
        try:
            with self.path(descriptor.digest).open("rb") as stream:
                yield from manifests.verified(iter(partial(stream.read, CHUNK), b""), descriptor, _REBUILD)
        except FileNotFoundError:
            raise Failure(f"{descriptor.digest} is missing from {self.root}.", _REBUILD) from None

    def is_referenced(self, blob: Descriptor) -> bool:
        """Whether the blob was left in a registry, and has not been downloaded since."""
        return not self.path(blob.digest).exists() and self.records.get(blob.digest).is_left_there

    def refer(self, blob: Descriptor, repository: str) -> None:
        """Leave a blob in a registry. It counts as held, and is downloaded when it is read."""
        self.records.update(blob.digest, repository=repository, is_left_there=True)

    def distrust(self, blob: Descriptor) -> None:
        """Give up a blob that its registry could not give back, so that it is built and uploaded again."""
        self.records.update(blob.digest, repository=None, is_left_there=False, is_suspect=True)

    def _left_in(self, blob: Descriptor) -> Repository | None:
        name = self.records.get(blob.digest).repository if self.is_referenced(blob) else None
        try:
            return self._registries.repository(name) if name else None
        except ValueError:  # the record is damaged
            return None

    def is_still_in_registry(self, blob: Descriptor) -> bool:
        """Ask the repository in which a blob was left whether it still has it. A yes is remembered for this run."""
        repository = self._left_in(blob)
        if repository is None:
            return self.path(blob.digest).exists()  # another thread may just have downloaded it
        if (repository.name, blob) not in self._confirmed:
            try:
                if not repository.has_whole_blob(blob):
                    return False
            except RegistryError:
                return False
            self._confirmed.add((repository.name, blob))
        return True

    def download(self, blob: Descriptor, received: Callable[[int], None] = lambda size: None) -> None:
        """Fetch a blob that is only referenced. If that fails, the reference goes, so the next run builds it."""
        with self._downloading.setdefault(blob.digest, threading.Lock()):
            repository = self._left_in(blob)
            if repository is None:
                return
            with self.scratch() as folder:
                try:
                    with (folder / "blob").open("wb") as out:
                        for chunk in repository.blob(blob):
                            received(out.write(chunk))
                except Failure as error:
                    cause = f"cannot download a reused layer from {repository.name}: {error.cause}"
                    self.distrust(blob)
                    raise Failure(cause, "Run `ray-buildkit release`, which builds that layer again.") from error
                self.take_verified(folder / "blob", blob)
            self.records.update(blob.digest, is_left_there=False)

    def take_verified(self, path: Path, blob: Descriptor) -> None:
        """Move in a scratch file that was hashed as it was written, so that it need not be hashed again."""
        path.replace(self.path(blob.digest))
        self._note_intact(blob, self._stamp(blob))

    def _stamp(self, blob: Descriptor) -> str:
        """What changes whenever the file is written, replaced or copied."""
        try:
            status = self.path(blob.digest).stat()
        except FileNotFoundError:
            return ""
        return f"{blob.size} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"

    def _note_intact(self, blob: Descriptor, stamp: str) -> None:
        self._intact[blob] = stamp
        if blob.size >= _SMALLEST_STAMPED:
            files.write_atomic(self.note("hashed", blob.digest), stamp)

    def require_intact(self, blob: Descriptor) -> None:
        """Hash a blob that is on this disk, unless its file is unchanged since that was last done.

        Whatever uploads or loads the blob hashes it again, so damage that leaves no such trace cannot spread.
        """
        stamp, note = self._stamp(blob), self.note("hashed", blob.digest)
        if self._intact.get(blob) != stamp and not (note.is_file() and note.read_bytes() == stamp.encode()):
            for _ in self._read(blob):
                pass
            self._note_intact(blob, stamp)

    def is_intact(self, blob: Descriptor) -> bool:
        """Whether the blob is on this disk, with the right content."""
        try:
            self.require_intact(blob)
        except Failure:
            return False
        return True

    def holds(self, descriptor: Descriptor) -> bool:
        """Whether a manifest and all of its blobs can be read, and have their right sizes."""
        return self._holds(descriptor, self.is_still_in_registry)

    def _holds(self, descriptor: Descriptor, is_in_registry: Callable[[Descriptor], bool]) -> bool:
        def has(blob: Descriptor) -> bool:
            if self.is_referenced(blob):
                return is_in_registry(blob)
            return self.path(blob.digest).stat().st_size == blob.size

        try:
            return all(map(has, Manifest.read(self, descriptor).blobs))
        except (Failure, FileNotFoundError):
            return False

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the store's own file system, from which content moves in atomically."""
        folder = self.root / "scratch" / secrets.token_hex(6)
        folder.mkdir(parents=True)
        self._blobs.mkdir(parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            rmtree(folder, ignore_errors=True)

    def add(self, media_type: str, data: bytes) -> Descriptor:
        descriptor = Descriptor.of(media_type, data)
        files.write_atomic(self.path(descriptor.digest), data)
        return descriptor

    def exported(self) -> list[Descriptor]:
        """The manifests that the index names, with lists opened up."""
        found = []
        for entry in manifests.entries((self.root / "index.json").read_bytes()):
            found += manifests.entries(self.manifest(entry)) if entry.is_list else [entry]
        return found

    def write_index(self, images: Mapping[str, Descriptor]) -> None:
        """Name the images for other tools: `skopeo inspect oci:STORE:TARGET`."""
        named = (replace(image, annotations={_NAME: name}) for name, image in sorted(images.items()))
        files.write_atomic(self.root / "oci-layout", '{"imageLayoutVersion": "1.0.0"}')
        files.write_atomic(self.root / "index.json", manifests.make_list(named, {}))

    def named(self) -> dict[str, Descriptor]:
        """What `write_index` last wrote."""
        try:
            listed = manifests.entries((self.root / "index.json").read_bytes())
        except (FileNotFoundError, Failure):
            return {}
        return {entry.annotations.get(_NAME, ""): entry for entry in listed}

    def _paths_of(self, descriptors: Iterable[Descriptor]) -> set[Path]:
        paths = set()
        for descriptor in descriptors:
            if self._holds(descriptor, is_in_registry=lambda blob: True):  # pruning needs no network
                paths |= {self.path(blob.digest) for blob in (descriptor, *Manifest.read(self, descriptor).blobs)}
        return paths

    def prune(
        self, keep: Iterable[Descriptor], *, among: Iterable[Descriptor] | None = None, dry_run: bool = False
    ) -> int:
        """Delete what the kept manifests do not need: all of it, or only that of `among`. Return the bytes freed."""
        needed, stored = self._paths_of(keep), set(self._blobs.glob("*"))
        if among is not None:
            needed |= stored - self._paths_of(among)
        unneeded = stored - needed
        freed = sum(path.stat().st_size for path in unneeded)
        if not dry_run:
            for path in unneeded:
                path.unlink()
            for note in self.root.glob("notes/*/*"):
                if self.path(note.name) not in needed:
                    note.unlink()
            # Earlier releases kept their caches of layers in the last two.
            for folder in (self.root / "scratch", self.root / "layers", *self.root.glob("packed*")):
                rmtree(folder, ignore_errors=True)
        return freed
