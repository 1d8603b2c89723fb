"""Match .dockerignore files as Docker does, and .gitignore files on a machine that has no git."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from e2b_dockerfile_utils import PatternMatcher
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
    """The rules of a folder's .dockerignore. Every path is relative to that folder."""

    def __init__(self, folder: Path) -> None:
        path = folder / ".dockerignore"
        try:
            self._matcher = PatternMatcher(_lines(path))
        except ValueError as error:
            raise BadInput(f"{path}: {error}.", "Docker refuses that pattern too. Correct or remove it.") from None
        self.is_empty = not self._matcher.patterns

    @property
    def has_exceptions(self) -> bool:
        """Whether a pattern starts with `!`."""
        return any(pattern.startswith("!") for pattern in self._matcher.patterns)

    def ignores(self, path: Path | str) -> bool:
        """Whether the rules leave the path out. The folder itself is never left out."""
        return str(path) != "." and self._matcher.matches(str(path))

    def ignores_all_in(self, folder: str) -> bool:
        """Whether the rules leave out the folder, and no exception can bring back something in it."""
        return self.ignores(folder) and not self._matcher.may_match_under(folder)


@dataclass(frozen=True)
class GitIgnore:
    """An approximation of git's rules, for a machine with no git. Elsewhere `git_files` asks git itself.

    Each set of patterns starts at its own folder, and the deepest set that matches a path decides.
    """

    rules: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def of(cls, folder: Path, patterns: Iterable[str]) -> "GitIgnore":
        return cls(((folder, _spec(patterns, "ignore")),))

    def with_file_in(self, folder: Path) -> "GitIgnore":
        path = folder / ".gitignore"
        return GitIgnore((*self.rules, (folder, _spec(_lines(path), path)))) if path.is_file() else self

    def ignores(self, path: Path, *, is_folder: bool) -> bool:
        """The path must lie below the folders of all the sets."""
        for folder, spec in reversed(self.rules):
            verdict = spec.check_file(path.relative_to(folder).as_posix() + ("/" if is_folder else "")).include
            if verdict is not None:
                return verdict
        return False
