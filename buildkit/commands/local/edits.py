"""Notice edits of an app's files, and copy them into its running container.

Nothing is mounted, so the container sees just the files that an image would get, on any engine.
"""

import base64
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from buildkit.errors import BuildkitError, Failure, first_few
from buildkit.images import listing
from buildkit.matrix.plan.images import Image
from buildkit.project.candidates import Candidate
from buildkit.project.context import Context
from buildkit.project.pyproject import PythonProject
from buildkit.project.selection import Selection
from buildkit.recipes.ray import contexts
from buildkit.results import Rejected
from buildkit.runtime import payload
from buildkit.runtime.places import Place
from buildkit.state import never_copied
from buildkit.state.project import Project

_SECONDS_BETWEEN_LOOKS = 0.3
_NEED_A_BUILD = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "*.lock", "pylock*.toml", "*requirements*.txt")

Stamps = dict[str, tuple[int, ...]]


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mtime_ns, status.st_size, status.st_mode, status.st_ino


def _stamps_of(paths: Iterable[Path]) -> Stamps:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[str(path)] = _stamp(path.stat())
    return found


def _differing(before: Stamps, now: Stamps) -> list[str]:
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


class Watcher:
    """Make one before the build, so that an edit during the build is not missed."""

    def __init__(self, project: Project, image: Image, serve_config: Path | None) -> None:
        assert image.application and image.ray
        self._project = project
        self._image = image
        self._folder = image.application.folder
        self._context = contexts.of_folder(project, image.ray, self._folder)
        self._config = [serve_config] if serve_config else []
        self._named = [project.file.path, *listing.named_files(project, image)]
        self._others: list[Context] = []
        self._next_look = 0.0
        self._last_problem = ""
        self._files = self._stamps(self._entries(self._context))
        self._config_stamps = _stamps_of(self._config)
        self._other_stamps = self._look_at_others()

    def also_notice(self, contexts: Iterable[Context]) -> None:
        """Warn of edits in the image's other contexts, which only a build brings in."""
        self._others = [context for context in contexts if not self._is_own_or_fetched(context)]
        self._other_stamps = self._look_at_others() | self._other_stamps

    def _is_own_or_fetched(self, context: Context) -> bool:
        folder = context.folder().resolve()
        is_own = context.gitignore and not context.is_excerpt and folder == self._folder.resolve()
        return is_own or folder.is_relative_to(self._project.state.resolve())

    def _entries(self, context: Context) -> dict[str, Candidate]:
        entries = Selection(context, never_copied.of(self._project)).entries
        return {name: entry for name, entry in entries.items() if not entry.is_folder}

    def _stamps(self, entries: dict[str, Candidate]) -> Stamps:
        return {name: _stamp(entry.status) for name, entry in entries.items() if entry.status}

    def _look_at_others(self) -> Stamps:
        stamps = _stamps_of(self._named)
        for context in self._others:
            stamps |= self._stamps({entry.source: entry for entry in self._entries(context).values()})
        return stamps

    def copy_edits(self, place: Place) -> list[str]:
        """Copy what has changed since the last call, and return the names that call for a reload."""
        started = time.monotonic()
        if started < self._next_look:
            return []
        try:
            edited = self._copy_edits(place)
            self._last_problem = ""
        except BuildkitError as error:  # the next edit may fix it
            edited = []
            if str(error) != self._last_problem:
                self._last_problem = str(error)
                self._project.progress.warn(str(error))
        # A large project is looked at less often, so that watching takes at most a third of one CPU.
        spent = 0 if edited else time.monotonic() - started
        self._next_look = time.monotonic() + max(_SECONDS_BETWEEN_LOOKS, 2 * spent)
        return edited

    def _copy_edits(self, place: Place) -> list[str]:
        entries, others, config = self._entries(self._context), self._look_at_others(), _stamps_of(self._config)
        files = self._stamps(entries)
        edited = _differing(self._files, files)
        if edited:
            self._send(place, {name: entries.get(name) for name in edited})
        paths = [str(self._folder / name) for name in edited if any(fnmatch(name, each) for each in _NEED_A_BUILD)]
        if unapplied := sorted(set(map(os.path.relpath, [*paths, *_differing(self._other_stamps, others)]))):
            self._project.progress.warn(
                f"{first_few(unapplied)} changed. That takes effect only with a build: start `serve` again."
            )
        edited = edited or [os.path.basename(path) for path in _differing(self._config_stamps, config)]
        self._files, self._other_stamps, self._config_stamps = files, others, config
        return edited

    def _send(self, place: Place, edited: dict[str, Candidate | None]) -> None:
        edits = {name: _edit_of(entry) for name, entry in edited.items()}
        given: dict[str, Any] = {
            "folder": self._image.contents.workdir or "",
            "package": PythonProject(self._folder).name,
        }
        try:
            # With -I, no half-written file of the app can stand in for a module of Python's own.
            payload.call(
                place, "edits.apply", 300, python=["python", "-I"], what="copying the edit", edits=edits, **given
            )
        except Rejected as rejection:
            raise Failure(str(rejection), "Start `serve` again.") from None


def _edit_of(entry: Candidate | None) -> dict[str, object]:
    """Return what payloads/edits.py needs to make a file again. For one that is gone, that is nothing."""
    with suppress(FileNotFoundError):
        if entry and entry.is_link:
            return {"link": os.readlink(entry.source)}
        if entry and entry.status:
            content = base64.b64encode(Path(entry.source).read_bytes()).decode()
            return {"content": content, "mode": 0o755 if entry.status.st_mode & 0o100 else 0o644}
    return {}
