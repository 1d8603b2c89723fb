"""The rules that take files out of a build context: .dockerignore files, `ignore`, and our own files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from e2b_dockerfile_utils import PatternMatcher

from buildkit.errors import BadInput
from buildkit.project import git
from buildkit.project.candidates import Candidate
from buildkit.project.context import Context
from buildkit.project.outputs import Outputs
from buildkit.util import textfile


@dataclass(frozen=True)
class Exclusions:
    """What a project adds to the rules of all of its contexts."""

    outputs: Outputs
    never_copied: Sequence[Path] = ()
    """The matrices and the deploy files, which no image may hold."""
    written_by_init: Sequence[Path] = ()
    """These are left out unless the matrix names them."""
    downloads: Path | None = None
    """The folder of fetched sources. Each is a commit, and is taken as it is."""
    warn: Callable[[str], None] = lambda text: None


class DockerIgnore:
    """The rules of a folder's .dockerignore. Every path is relative to that folder."""

    def __init__(self, folder: Path) -> None:
        path = folder / ".dockerignore"
        try:
            self._matcher = PatternMatcher(textfile.read(path).split("\n") if path.is_file() else [])
        except ValueError as error:
            raise BadInput(f"{path}: {error}.", "Docker refuses that pattern too. Correct or remove it.") from None
        self.is_empty = not self._matcher.patterns

    def ignores(self, path: Path | str) -> bool:
        """Whether the rules leave the path out. The folder itself is never left out."""
        return str(path) != "." and self._matcher.matches(str(path))

    def ignores_all_in(self, folder: str) -> bool:
        """Whether the rules leave out the folder, and no exception can bring back something in it."""
        return self.ignores(folder) and not self._matcher.may_match_under(folder)


class IgnoreRules:
    """What the user's .dockerignore files and the matrix's `ignore` leave out of one context."""

    def __init__(self, context: Context, root: Path) -> None:
        self._patterns = context.ignore
        self._docker: list[tuple[Path, str, DockerIgnore]] = []
        for folder in (root, *context.above) if context.dockerignore else ():
            rules = DockerIgnore(folder)
            if not rules.is_empty:
                self._docker.append((folder, "" if folder == root else f"{root.relative_to(folder)}/", rules))

    def dockerignore_against(self, name: str) -> Path | None:
        """Return the .dockerignore file that leaves out this name, if one does."""
        for folder, prefix, rules in self._docker:
            if rules.ignores((prefix + name).removesuffix("/") or "."):
                return folder / ".dockerignore"
        return None

    def hides_source(self, entry: Candidate) -> bool:
        """Whether a .dockerignore leaves out the place that a link has brought this entry from."""
        source = Path(entry.source)
        return any(
            source.is_relative_to(top) and rules.ignores(source.relative_to(top)) for top, _, rules in self._docker
        )

    def worth_entering(self, folders: Sequence[Candidate]) -> list[Candidate]:
        """Return the folders in which something may be wanted."""
        ignored = self._matching([], [folder.name for folder in folders])
        return [
            folder
            for folder in folders
            if folder.name not in ignored
            and not any(rules.ignores_all_in(prefix + folder.name) for _, prefix, rules in self._docker)
        ]

    def ignored(self, files: Sequence[str], folders: Sequence[str]) -> set[str]:
        """Return those of the names that are left out."""
        found = self._matching(files, folders)
        if self._docker:
            found.update(name for name in (*files, *folders) if name not in found and self.dockerignore_against(name))
        return found

    def _matching(self, files: Sequence[str], folders: Sequence[str]) -> set[str]:
        if not self._patterns or not (files or folders):
            return set()
        return git.matching(self._patterns, files, folders)


class OwnFiles:
    """The files that are about an image and never in it: matrices, deploy files, our state and our reports."""

    def __init__(self, exclusions: Exclusions, root: Path) -> None:
        self._outputs = exclusions.outputs
        self._inodes = self._outputs.inodes()
        paths = (*exclusions.never_copied, *exclusions.written_by_init, *self._outputs.folders)
        # A context can itself lie in the state's folder or in a generated one.
        self._paths = {str(path) for path in paths if not root.is_relative_to(path)}
        self._prefixes = tuple(f"{path}/" for path in self._paths)

    def holds(self, entry: Candidate) -> bool:
        """Whether the entry is one of them, or lies in one."""
        if entry.source in self._paths or entry.source.startswith(self._prefixes):
            return True
        may_be_output = entry.status is not None and entry.status.st_ino in self._inodes
        return may_be_output and self._outputs.holds(Path(entry.source))
