"""Make the layer of a large wheel or a model in this process, beside the buildx build of the other layers.

Each byte is read once, and goes through the audit's reader, both hashes and the compressor into the store. The builder
adds only what it alone knows: the folders that the base has along the layer's path, and the bytecode.
"""

import io
import json
import posixpath
import tarfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from buildkit.errors import Failure, NotReady
from buildkit.images import wheel_install
from buildkit.images.layer_plan import PlannedLayer
from buildkit.images.packing import BlobWriter
from buildkit.images.wheel_install import InstalledFile, InstalledWheel
from buildkit.lock import download
from buildkit.lock.entries import Entry
from buildkit.lock.python import wheel_download
from buildkit.lock.python.solution import ranked_tags
from buildkit.matrix.plan.images import Target
from buildkit.recipes.dockerfile import EPOCH, Stage
from buildkit.recipes.ray.models import StreamedModel
from buildkit.recipes.ray.places import PREFIX
from buildkit.recipes.ray.wheel_groups import PYTHON_FILES, StreamedWheel
from buildkit.registry import filesystem
from buildkit.registry.layers import ChunkReader
from buildkit.registry.manifests import Descriptor
from buildkit.state.blob_records import PackedLayer
from buildkit.state.project import Project
from buildkit.state.store import Store
from buildkit.util import files, settings, tasks
from buildkit.util.arch import MACHINE

AT_ONCE = 3
"""How many layers are read at a time, for all targets together. This bounds the memory, and the wheels on the disk."""
_slots = threading.Semaphore(AT_ONCE)
_compiling = threading.Semaphore(AT_ONCE)
_RAY = (1000, 100)
_ROOT = (0, 0)
_NOT_YET_KNOWN = Descriptor("", "", 0)

BuildStage = Callable[[Stage, Mapping[str, Path], Path], Path]
"""Builds a stage with these further contexts in a scratch folder, and returns a tar of its /out."""


class _Abandoned(Exception):
    """Another part of the image has failed, so this layer was left unfinished."""


def _header(path: str, mode: int, owner: tuple[int, int], size: int | None = None) -> tarfile.TarInfo:
    """With no size, it is that of a folder."""
    header = tarfile.TarInfo(path)
    header.type = tarfile.DIRTYPE if size is None else tarfile.REGTYPE
    header.mode, header.size, header.mtime, (header.uid, header.gid) = mode, size or 0, EPOCH, owner
    return header


def _reader(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(ChunkReader(chunks))


class LayerStream:
    """Writes a layer's tar, and notes on the way what the audit would read in it."""

    def __init__(self, store: Store, writer: BlobWriter, on_bytes: Callable[[int], None] = lambda size: None) -> None:
        self._store, self._writer, self._on_bytes = store, writer, on_bytes
        self._changes = filesystem.Changes()

    def _begin(self, header: tarfile.TarInfo) -> None:
        if posixpath.basename(header.name).startswith(".wh."):
            cause = f"/{header.name} cannot be in an image, because a layer deletes files by such names."
            raise Failure(cause, "Use a version of the package or model that does not have it.")
        self._writer.write(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))

    def add_folder(self, path: str, mode: int = 0o755, owner: tuple[int, int] = _RAY) -> None:
        """Those above it that the layer lacks so far become the user's."""
        if path and f"/{path}" not in self._changes.folders:
            self.add_folder(posixpath.dirname(path))
            self._begin(header := _header(path, mode, owner))
            self._changes.add(_NOT_YET_KNOWN, header, None)

    def add_file(self, path: str, file: InstalledFile) -> None:
        def written() -> Iterator[bytes]:
            for chunk in file.content():
                self._writer.write(chunk)
                self._on_bytes(len(chunk))
                yield chunk

        self.add_folder(posixpath.dirname(path))
        self._begin(header := _header(path, 0o755 if file.is_executable else 0o644, _RAY, file.size))
        with self._writer.compressor.reusing(file.deflated) if file.deflated else nullcontext():
            self._changes.add(_NOT_YET_KNOWN, header, _reader(written()))
        self._writer.write(bytes(-file.size % tarfile.BLOCKSIZE))

    def finish(self) -> PackedLayer:
        self._writer.write(bytes(2 * tarfile.BLOCKSIZE))
        layer = self._writer.finish()
        self._changes.diff_id = layer.diff_id
        filesystem.keep_note(self._store, layer.blob, self._changes)
        return layer


def _members(tar: Path) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Yield what the builder has made, in an order that does not depend on its exporter."""
    with tarfile.open(tar, encoding="utf-8") as archive:
        for member in sorted(archive, key=lambda each: each.name):
            stream = archive.extractfile(member)
            yield member, stream.read() if stream else b""


def _is_bytecode(path: str) -> bool:
    """A wheel may bring such files, and compiling may replace them. So they go into the layer from the builder."""
    return "/__pycache__/" in path and not path.endswith(".py")


def _python_files(installed: Mapping[str, InstalledFile], scratch: Path) -> Path | None:
    """Make the context from which the builder compiles, unless there is nothing to give it."""
    given = sorted(path for path in installed if path.endswith(".py") or _is_bytecode(path))
    if not given:
        return None
    folder = scratch / PYTHON_FILES.name
    folder.mkdir()
    # GNU's format holds names as bytes, which the builder's tar takes as they are in any locale.
    with tarfile.open(folder / "unnamed", "w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for path in given:
            file = installed[path]
            header = _header(f"{PREFIX[1:]}/{path}", 0o755 if file.is_executable else 0o644, _ROOT, file.size)
            archive.addfile(header, _reader(file.content()))
    # BuildKit takes a file for one that it has seen if the name, the size and the time are the same.
    (folder / "unnamed").rename(folder / f"{files.hash_file(folder / 'unnamed')}.tar")
    return folder


def _add_wheel(
    layer: LayerStream, prefix: str, opened: AbstractContextManager[InstalledWheel], scratch: Path
) -> Path | None:
    """Add all but the bytecode, and return the context from which the builder makes that."""
    with opened as wheel:
        for folder in sorted(wheel.folders):
            layer.add_folder(f"{prefix}/{folder}")
        for name in sorted(name for name in wheel.files if not _is_bytecode(name)):
            layer.add_file(f"{prefix}/{name}", wheel.files[name])
        return _python_files(wheel.files, scratch)


@dataclass(frozen=True)
class StreamedLayer:
    """A layer that is now in the store."""

    layer: PackedLayer
    is_public: bool
    """Whether anyone can download what it holds, as far as there is evidence."""


@dataclass
class Streamer:
    """Streams the large layers of one target."""

    project: Project
    target: Target
    contexts: Mapping[str, Path]
    secrets: Mapping[str, str] = field(repr=False)
    """The URLs and logins, as the builder gets them."""
    build_stage: BuildStage
    may_share_stages: bool = True
    """False if the image's own build runs every stage anew, so that no other build may use them before it ends."""
    image_built: threading.Event = field(default_factory=threading.Event)
    """Set this when the image's own call of buildx has ended."""
    _failed: threading.Event = field(default_factory=threading.Event)
    _above_prefix: Sequence[tarfile.TarInfo] = ()
    _asking: threading.Lock = field(default_factory=threading.Lock)
    _outlining: threading.Lock = field(default_factory=threading.Lock)

    def beside(self, *calls: Callable[[], Any]) -> list[Any]:
        """Run the image's own build and the calls of `stream` side by side. A failure ends the streams early."""

        def run(call: Callable[[], Any]) -> Any:
            try:
                return call()
            except _Abandoned:
                return None
            except BaseException:
                self._failed.set()
                raise

        return tasks.each(run, calls, limit=len(calls))

    def stream(self, planned: PlannedLayer) -> StreamedLayer:
        """Put the layer into the store."""
        store, source = self.project.store, planned.layer.streamed
        with store.scratch() as scratch, BlobWriter(store, planned.compression, scratch) as writer:
            if isinstance(source, StreamedWheel):
                return self._wheel(source, planned.layer.sizes.get(self.target.arch), writer, scratch)
            assert isinstance(source, StreamedModel)
            return self._model(source, writer, scratch)

    def _go_on(self) -> None:
        tasks.checkpoint()
        if self._failed.is_set():
            raise _Abandoned

    def _counting(self, advance: Callable[[int], None]) -> Callable[[int], None]:
        def on_bytes(size: int) -> None:
            self._go_on()
            advance(size)

        return on_bytes

    def _wait_for_image(self) -> None:
        while not self.image_built.wait(tasks.TICK):
            self._go_on()
        self._go_on()

    def _wheel(self, source: StreamedWheel, size: int | None, writer: BlobWriter, scratch: Path) -> StreamedLayer:
        (entry,) = (each for each in source.entries if each.applies_to(MACHINE[self.target.arch]))
        layer, downloaded = LayerStream(self.project.store, writer, lambda _: self._go_on()), scratch / "wheel"
        with _slots:
            self._go_on()
            path, is_public = self._fetch(entry, source, size, downloaded)
            prefix = self._add_above_prefix(layer, source, scratch)
            with self.project.progress.step(f"install {entry.name} for {self.target.id}"):
                python_files = _add_wheel(layer, prefix, wheel_install.installed(path, entry, source.python), scratch)
            downloaded.unlink(missing_ok=True)
            if python_files is None:
                return StreamedLayer(layer.finish(), is_public)
            writer.compressor.rest()
        # By then the builder has the interpreter. Builds that start together can each make the stages that they share.
        self._wait_for_image()
        with _compiling:
            self._go_on()
            for member, data in _members(self.build_stage(source.bytecode, {PYTHON_FILES.name: python_files}, scratch)):
                if member.isreg():
                    compiled = InstalledFile.of(data, is_executable=bool(member.mode & 0o100))
                    layer.add_file(prefix + member.name.removeprefix(PREFIX[1:]), compiled)
            return StreamedLayer(layer.finish(), is_public)

    def _fetch(self, entry: Entry, source: StreamedWheel, size: int | None, download_to: Path) -> tuple[Path, bool]:
        """Return a wheel that has the locked hash, and whether it is public. A zip can be read only from its end."""
        if entry.context:
            path = self.contexts[entry.context] / Path(entry.origin["file"]).name
            wheel_download.require_locked(entry, files.hash_file(path))
            return path, False
        with self.project.progress.transfer(f"download {entry.name} for {self.target.id}", size or None) as transfer:
            usable = ranked_tags(source.python, self.target.arch, source.glibc)
            link = wheel_download.WheelSources(self.secrets["indexes"]).find(entry, usable)
            wheel_download.save(entry, link, download_to, self._counting(transfer.advance))
        return download_to, link.is_public

    def _add_above_prefix(self, layer: LayerStream, source: StreamedWheel, scratch: Path) -> str:
        """Restate the base's folders above Python's prefix, and return where that prefix really lies."""
        with self._asking:
            self._go_on()
            if not self._above_prefix:
                self._above_prefix = [member for member, _ in _members(self.build_stage(source.outline, {}, scratch))]
        for member in self._above_prefix:
            layer.add_folder(member.name, member.mode, (member.uid, member.gid))
        return f"{self._above_prefix[-1].name}/{posixpath.basename(PREFIX)}"

    def _model(self, source: StreamedModel, writer: BlobWriter, scratch: Path) -> StreamedLayer:
        if not self.may_share_stages:
            self._wait_for_image()
        with self._outlining:  # the first of these builds makes the stages that they all share
            self._go_on()
            model, outline = json.loads(source.listing), self.build_stage(source.outline, {}, scratch)
        size = sum(file["size"] for file in model["files"])
        with _slots, self.project.progress.transfer(f"download {model['path']}", size) as transfer:
            layer = LayerStream(self.project.store, writer, self._counting(transfer.advance))
            for member, number in _members(outline):
                self._go_on()
                if member.isdir():
                    layer.add_folder(member.name, member.mode, (member.uid, member.gid))
                else:
                    file = model["files"][int(number)]
                    layer.add_file(member.name, InstalledFile(file["size"], partial(self._model_file, model, file)))
            is_anonymous = self.secrets.get("HF_ENDPOINT") == download.HUB and not self.secrets.get("HF_TOKEN")
            return StreamedLayer(layer.finish(), is_public="huggingface" in model and is_anonymous)

    def _model_file(self, model: Any, file: Any) -> Iterator[bytes]:
        bundle = settings.ca_bundle()
        chunks = download.model_chunks(model, file, self.secrets, str(bundle) if bundle else None, tasks.pause)
        try:
            while chunk := tasks.abandonable(lambda: next(chunks, b"")):
                yield chunk
        except download.ModelError as error:
            raise (NotReady if error.is_temporary else Failure)(error.cause, error.remedy) from None
