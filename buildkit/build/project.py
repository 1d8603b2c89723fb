"""One matrix file, and the folders around it."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree

from filelock import FileLock, Timeout

from buildkit import matrix
from buildkit.build.receipts import Receipt, Receipts
from buildkit.lock.workspace import Workspace
from buildkit.oci.registry import Registries
from buildkit.oci.store import Store
from buildkit.plan import make_plan
from buildkit.util import files
from buildkit.util.progress import Progress

STATE_FORMAT = 1


class Project(Workspace):
    def __init__(
        self, path: Path, overrides: Mapping[str, str] | None = None, progress: Progress | None = None
    ) -> None:
        file = matrix.load(path, overrides)
        super().__init__(file, progress or Progress())
        self.plan = make_plan(file)
        self.logs = self.state / "logs"
        self.store = Store(self.state / "store")
        self.receipts = Receipts(self.state / "receipts")
        self.registries = Registries()
        self._saving = threading.Lock()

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
