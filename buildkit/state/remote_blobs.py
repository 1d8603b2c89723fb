"""What the store knows of blobs in registries: where a copy is, and which blobs it has left there."""

from pathlib import Path

from buildkit.registry.manifests import Descriptor
from buildkit.registry.registry import Registries, Repository
from buildkit.registry.transport import RegistryError, Retries
from buildkit.util import files

_RETRIES = Retries(attempts=4, first_wait=0.2, timeout=(5, 180))


class References:
    """One note for each blob, which names a repository that has it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._registries = Registries(_RETRIES)
        self._confirmed: set[tuple[str, Descriptor]] = set()

    def _note(self, digest: str) -> Path:
        return self._folder / digest.removeprefix("sha256:")

    def add(self, digest: str, repository: str) -> None:
        if self.name(digest) != repository:
            files.write_atomic(self._note(digest), repository)

    def remove(self, digest: str) -> None:
        self._note(digest).unlink(missing_ok=True)

    def name(self, digest: str) -> str | None:
        """The repository that had the blob when we last looked."""
        try:
            return self._note(digest).read_text("ascii")
        except (OSError, ValueError):
            return None

    def repository(self, digest: str) -> Repository | None:
        name = self.name(digest)
        try:
            return self._registries.repository(name) if name else None
        except ValueError:  # the note is damaged
            return None

    def is_there(self, blob: Descriptor) -> bool:
        """Ask the repository whether it still has the blob. A yes is remembered for this run."""
        repository = self.repository(blob.digest)
        if repository is None:
            return False
        if (repository.name, blob) not in self._confirmed:
            try:
                if not repository.has_whole_blob(blob):
                    return False
            except RegistryError:
                return False
            self._confirmed.add((repository.name, blob))
        return True
