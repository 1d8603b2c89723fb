"""Copy a context once, under its ignore rules. The copy is what is hashed, and all that the builder gets."""

import os
from collections.abc import Iterator
from pathlib import Path

from buildkit.build.outputs import Outputs
from buildkit.errors import BadInput
from buildkit.kinds.context import Context
from buildkit.util import files
from buildkit.util.ignore import DockerIgnore, GitIgnore

# These differ between two clones of one commit. They are taken only where the matrix names them.
_NEVER = (".git", ".ray-buildkit")


class _Selection:
    """The paths of a context that are not ignored, each folder before what it holds."""

    def __init__(self, context: Context, outputs: Outputs) -> None:
        self.root = context.folder().resolve()
        self._context = context
        self._outputs = outputs
        folders = (self.root, *context.above) if context.dockerignore else ()
        self._docker = {folder: DockerIgnore(folder) for folder in folders}
        self._own = GitIgnore.of(self.root, context.ignore)

    def under(self, name: str) -> Iterator[Path]:
        """A path that the matrix names is taken whatever git's rules say, and is followed if it is a link."""
        path = self.root / name
        if not path.exists():
            raise BadInput(f"{path}, which the image is to be built from, does not exist.", "Correct the path.")
        inside = list(self._inside(path, self._git_rules_above(path))) if path.is_dir() else []
        if not inside and (folder := self._ignored_by(path)):
            line = path.relative_to(folder)
            raise BadInput(f"{folder / '.dockerignore'} leaves out {line}.", f"Add the line !{line} at its end.")
        yield path
        yield from inside

    def _ignored_by(self, path: Path) -> Path | None:
        """The folder whose .dockerignore leaves the path out."""
        return next((top for top, rules in self._docker.items() if rules.ignores(path.relative_to(top))), None)

    def _git_rules_above(self, path: Path) -> GitIgnore:
        rules = GitIgnore()
        if self._context.gitignore:
            top = next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)
            top = top or min((self.root, *self._context.above), key=lambda folder: len(folder.parts))
            for folder in reversed(path.parents):
                if folder.is_relative_to(top):
                    rules = rules.with_file_in(folder)
        return rules

    def _inside(self, folder: Path, git: GitIgnore) -> Iterator[Path]:
        if self._context.gitignore:
            git = git.with_file_in(folder)
        real = folder.resolve()
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir() and not path.is_symlink()
            if path.name in _NEVER or self._outputs.holds(real / path.name):
                continue
            if git.ignores(path, is_folder=is_folder) or self._own.ignores(path, is_folder=is_folder):
                continue
            ignored = self._ignored_by(path)
            if is_folder and (not ignored or self._docker[ignored].has_exceptions):
                inside = list(self._inside(path, git))
                if inside or not (ignored or self._outputs.lie_in(real / path.name)):
                    yield path
                    yield from inside
            elif not ignored and (path.is_symlink() or path.is_file()):
                yield path


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)


def put(path: Path, content: Iterator[bytes], *, executable: bool = False) -> None:
    """Write a file whose mode depends on nobody's umask.

    It keeps the time of now: BuildKit takes a file with a size and time that it has seen for unchanged.
    """
    _make_folder(path.parent)
    with path.open("wb") as out:
        out.writelines(content)
    path.chmod(0o755 if executable else 0o644)


def take(context: Context, destination: Path, outputs: Outputs) -> None:
    """Copy the context's files to `destination`."""
    selection = _Selection(context, outputs)
    named = {selection.root / name for name in context.paths}
    _make_folder(destination)
    # The deepest go first, so that a link on the way to one becomes a folder, and nothing is written through it.
    for name in sorted(context.paths, key=lambda name: -len(Path(name).parts)):
        for path in selection.under(name):
            copy = destination / path.relative_to(selection.root)
            if os.path.lexists(copy):
                continue
            if path.is_symlink() and path not in named:
                copy.symlink_to(os.readlink(path))
            elif path.is_dir():
                _make_folder(copy)
            else:
                put(copy, files.chunks(path), executable=bool(path.stat().st_mode & 0o100))
