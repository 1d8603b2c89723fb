"""Ignore files, as git and Docker read them. pathspec matches the patterns."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from buildkit.errors import BadInput
from buildkit.util import yamlfile


def _spec(lines: Iterable[str], where: object) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise BadInput(f"{where}: {error}.", "Correct or remove that pattern.") from None


def _lines(path: Path) -> list[str]:
    return yamlfile.read_text(path).split("\n") if path.is_file() else []


class DockerIgnore:
    """Patterns start at the folder. The last that matches a path, or a folder above it, decides."""

    def __init__(self, folder: Path) -> None:
        path = folder / ".dockerignore"
        self._rules: list[tuple[bool, GitIgnoreSpec]] = []
        for line in map(str.strip, _lines(path)):
            if line and not line.startswith("#"):
                pattern = posixpath.normpath(line.removeprefix("!").strip().lstrip("/"))
                self._rules.append((not line.startswith("!"), _spec([f"/{pattern}"], path)))

    @property
    def has_exceptions(self) -> bool:
        """If so, something below an ignored folder may still be wanted."""
        return not all(ignores for ignores, _ in self._rules)

    def ignores(self, path: Path) -> bool:
        """`path` is relative to the folder."""
        names = [each.as_posix() for each in (path, *path.parents) if each.name]
        matching = (ignores for ignores, spec in reversed(self._rules) if any(map(spec.match_file, names)))
        return next(matching, False)


@dataclass(frozen=True)
class GitIgnore:
    """Sets of patterns, each with the folder that it starts at. The deepest that says something decides."""

    rules: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def of(cls, folder: Path, patterns: Iterable[str]) -> "GitIgnore":
        return cls(((folder, _spec(patterns, "ignore")),))

    def with_file_in(self, folder: Path) -> "GitIgnore":
        path = folder / ".gitignore"
        return GitIgnore((*self.rules, (folder, _spec(_lines(path), path)))) if path.is_file() else self

    def ignores(self, path: Path, *, is_folder: bool) -> bool:
        """`path` lies below all of the folders."""
        for folder, spec in reversed(self.rules):
            verdict = spec.check_file(path.relative_to(folder).as_posix() + ("/" if is_folder else "")).include
            if verdict is not None:
                return verdict
        return False
