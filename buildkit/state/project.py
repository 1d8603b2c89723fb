"""One matrix file, and the folders around it."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from shutil import rmtree

from filelock import FileLock, Timeout

from buildkit import matrix, recipes
from buildkit.errors import BadInput
from buildkit.lock.protocol import Lockable
from buildkit.matrix.plan.images import Image
from buildkit.project.outputs import Outputs
from buildkit.recipes.protocol import Kind
from buildkit.registry.registry import Registries
from buildkit.state import ownership
from buildkit.state.receipts import Receipt, Receipts
from buildkit.state.store import Store
from buildkit.util import files, settings
from buildkit.util.progress import Progress

STATE_FORMAT = 1


class Project(Lockable):
    """A matrix with its locks, store and receipts. `overrides` replaces values by dotted key, like `registry`."""

    def __init__(
        self, path: Path, overrides: Mapping[str, str] | None = None, progress: Progress | None = None
    ) -> None:
        self.file = matrix.load(path, overrides)
        super().__init__(self.file, recipes.make_plan(self.file), progress or Progress())
        settings.export_ca_bundle()
        self.overrides = dict(overrides or {})
        self.named_registry = self.matrix.registry
        """The registry as the user named it, even after `move_registry`."""
        self.logs = self.state / "logs"
        self.store = Store(self.state / "store")
        self.receipts = Receipts(self.state / "receipts")
        self.outputs = Outputs(self.state / "outputs.json")
        self.registries = Registries()
        self._saving = threading.Lock()
        self._snapshots: Path | None = None

    def kind(self, image: Image) -> Kind:
        return recipes.of(image)

    def move_registry(self, host: str) -> None:
        """Publish to the same repositories on another host."""
        _, slash, path = self.named_registry.partition("/")
        self.matrix = self.matrix.model_copy(update={"registry": host + slash + path})
        images = tuple(map(self.at_destination, self.plan.images))
        self.plan = replace(self.plan, images=images, default=self.at_destination(self.plan.default))

    def replan(self) -> None:
        self.plan = recipes.make_plan(self.file)
        self.move_registry(self.matrix.registry.partition("/")[0])

    def at_destination(self, image: Image) -> Image:
        """An image that was planned before `move_registry`, as it is planned now."""
        if not image.repository.startswith(f"{self.named_registry}/"):
            return image
        return replace(image, repository=self.matrix.registry + image.repository.removeprefix(self.named_registry))

    @cached_property
    def _ids_as_written(self) -> set[str]:
        try:
            return {image.id for image in recipes.make_plan(matrix.load(self.file.path)).images}
        except BadInput:  # the file may be whole only with the overrides
            return set()

    def is_overridden(self, image: Image) -> bool:
        """Whether the image is in the plan only because of an override."""
        return bool(self.overrides.keys() - {"registry"}) and image.id not in self._ids_as_written

    @property
    def steps_folder(self) -> Path:
        """Where `render` puts the scripts that the Dockerfiles run."""
        return self.dockerfiles / "steps"

    def generated_folders(self) -> list[Path]:
        """The folders under dockerfiles/ that hold a lock, of this matrix or another."""
        return sorted(lock.parent for lock in self.dockerfiles.glob("*/lock.json") if ownership.is_ours(lock.parent))

    def outputs_now(self) -> Outputs:
        """All that is ours in the user's folders."""
        steps = [self.steps_folder] if ownership.is_ours(self.steps_folder) else []
        return self.outputs.beside([self.state, *steps, *self.generated_folders()])

    def new_scratch(self) -> Path:
        """An empty folder that goes with this object. During `exclusive` it is on the state's own disk."""
        folder = Path(tempfile.mkdtemp(prefix="ray-buildkit-", dir=self._snapshots))
        weakref.finalize(self, rmtree, folder, ignore_errors=True)
        return folder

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
            self._snapshots = self.state / "snapshots"
            for left in (self.store.root / "scratch", self._snapshots):  # by a run that was killed
                rmtree(left, ignore_errors=True)
            self._snapshots.mkdir()
            yield
        finally:
            self._snapshots = None
            lock.release()

    def save(self, receipt: Receipt) -> Receipt:
        """The receipt is written after its content, so it never names what the store has not yet got."""
        with self._saving:
            self.receipts.put(receipt)
            self.index_store()
        return receipt

    def index_store(self) -> None:
        """Name the stored images after their targets. One whose receipt is damaged keeps its name."""
        receipts, damaged = self.receipts.survey()
        held = {r.target: r.image for r in receipts if self.store.path(r.image.digest).exists()}
        self.store.write_index(held | {name: image for name, image in self.store.named().items() if name in damaged})
