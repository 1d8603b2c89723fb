"""Match .dockerignore files as Docker does."""

from pathlib import Path

from e2b_dockerfile_utils import PatternMatcher

from buildkit.errors import BadInput
from buildkit.util import yamlfile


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
