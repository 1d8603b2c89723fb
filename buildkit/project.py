"""One matrix file, and the folders around it."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree

from filelock import FileLock, Timeout

from buildkit import files, matrix
from buildkit.base import Bases
from buildkit.images import Image
from buildkit.oci.registry import Registries
from buildkit.plan import make_plan
from buildkit.progress import Progress
from buildkit.receipts import Receipt, Receipts
from buildkit.settings import Mirrors
from buildkit.source import Sources
from buildkit.store import Store

STATE_FORMAT = 1


class Project:
    def __init__(
        self, path: Path, overrides: Mapping[str, str] | None = None, progress: Progress | None = None
    ) -> None:
        file = matrix.load(path, overrides)
        self.matrix = file.matrix
        self.plan = make_plan(file)
        self.progress = progress or Progress()
        self.root = path.absolute().parent
        self.dockerfiles = self.root / "dockerfiles"
        self.state = Path(os.environ.get("RAY_BUILDKIT_STATE") or self.root / ".ray-buildkit").absolute()
        self.logs = self.state / "logs"
        self.store = Store(self.state / "store")
        self.receipts = Receipts(self.state / "receipts")
        self.mirrors = Mirrors.choose(self.matrix.indexes)
        self.registries = Registries()
        self.bases = Bases(self.progress)
        self.sources = Sources(self.root, self.state / "sources")
        self._saving = threading.Lock()

    def folder(self, image: Image) -> Path:
        return self.dockerfiles / image.id

    def orphans(self) -> list[Path]:
        """Generated folders whose image has left the matrix."""
        planned = {self.folder(image) for image in self.plan.images}
        return sorted({lock.parent for lock in self.dockerfiles.glob("*/lock.json")} - planned)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One run at a time changes a project; a second one waits."""
        self.state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.state / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with self.progress.step(f"wait for another run in {self.root}"):
                lock.acquire()
        try:
            marker = self.state / "state.json"
            if marker.exists():
                files.read_versioned(marker, STATE_FORMAT, "Delete that file.")
            else:
                files.write_atomic(self.state / ".gitignore", "*\n")
                files.write_json(marker, {"format": STATE_FORMAT})
            rmtree(self.store.root / "scratch", ignore_errors=True)  # left by a run that was killed
            yield
        finally:
            lock.release()

    def save(self, receipt: Receipt) -> Receipt:
        """The receipt is written after its content, so it never names what the store has not yet got."""
        with self._saving:
            self.receipts.put(receipt)
            self.index_store()
        return receipt

    def index_store(self) -> None:
        held = {r.target: r.image for r in self.receipts.all() if self.store.path(r.image.digest).exists()}
        self.store.write_index(held)
