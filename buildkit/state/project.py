"""One matrix file, and the folders around it."""

import os
import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from shutil import rmtree
from typing import Any, TypeVar, cast

from filelock import FileLock, Timeout

from buildkit import matrix
from buildkit.errors import BadInput
from buildkit.lock import files as lock_files
from buildkit.lock import revisions
from buildkit.lock.base import Bases
from buildkit.lock.source import Sources
from buildkit.matrix.plan import Plan
from buildkit.matrix.plan.images import Image
from buildkit.matrix.planner import make_plan
from buildkit.project.outputs import Outputs
from buildkit.registry.registry import Registries
from buildkit.state import ownership
from buildkit.state.receipts import Receipt, Receipts
from buildkit.state.store import Store
from buildkit.util import files, settings
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors

T = TypeVar("T")

STATE_FORMAT = 1


class Project:
    """A matrix with its locks, store and receipts. `overrides` replaces values by dotted key, like `registry`."""

    def __init__(
        self, path: Path, overrides: Mapping[str, str] | None = None, progress: Progress | None = None
    ) -> None:
        self.file = matrix.load(path, overrides)
        self.matrix = self.file.matrix
        self.named_registry = self.matrix.registry
        """The registry as the user named it, even after `move_registry`."""
        self.progress = progress or Progress()
        self._planned = make_plan(self.file)
        self.root = path.absolute().parent
        self.dockerfiles = self.root / "dockerfiles"
        self.state = Path(os.environ.get("RAY_BUILDKIT_STATE") or self.root / ".ray-buildkit").absolute()
        projects = [(self.root / app.project).resolve() for app in self.matrix.apps.values()]
        self.mirrors = Mirrors.choose(self.matrix.indexes, [self.root, *projects])
        self.builder = os.environ.get("RAY_BUILDKIT_BUILDER") or None
        """The buildx builder that resolves system packages."""
        self.bases = Bases(self.progress)
        self.sources = Sources(self.root, self.state / "sources")
        self._last_plan = (self._plan_key(), self._placed_plan())
        settings.export_ca_bundle()
        self.overrides = dict(overrides or {})
        self.logs = self.state / "logs"
        self.store = Store(self.state / "store")
        self.receipts = Receipts(self.state / "receipts")
        self.outputs = Outputs(self.state / "outputs.json")
        self.registries = Registries()
        self._saving = threading.Lock()
        self._snapshots: Path | None = None
        self._of_this_run: dict[Hashable, Any] = {}

    def folder(self, image: Image) -> Path:
        """Where an image's lock and Dockerfile are."""
        return self.dockerfiles / image.id

    @property
    def plan(self) -> Plan:
        """The matrix's images, at the revisions that their locks have now, in the registry that they go to."""
        if (key := self._plan_key()) != self._last_plan[0]:
            self._last_plan = (key, self._placed_plan())
        return self._last_plan[1]

    def _plan_key(self) -> list[object]:
        """What the plan depends on beside the matrix. To compare this costs less than to parse every lock."""
        locks = (self.folder(image) / lock_files.LOCK for image in self._planned.images)
        return [self.matrix.registry, *(path.is_file() and path.read_bytes() for path in locks)]

    def _placed_plan(self) -> Plan:
        images = tuple(
            replace(image, repository=self.matrix.registry + image.repository.removeprefix(self.named_registry))
            for image in self._planned.images
        )
        return revisions.applied(self.file, replace(self._planned, images=images))

    def move_registry(self, host: str) -> None:
        """Publish to the same repositories on another host."""
        _, slash, path = self.named_registry.partition("/")
        self.matrix = self.matrix.model_copy(update={"registry": host + slash + path})

    @cached_property
    def _ids_as_written(self) -> set[str]:
        try:
            return {image.id for image in make_plan(matrix.load(self.file.path)).images}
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

    def shared(self, key: Hashable, new: T) -> T:
        """Return what the parts of this run share under a key, which is `new` for the first that asks."""
        return cast(T, self._of_this_run.setdefault(key, new))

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
            self._of_this_run.clear()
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
