"""Choose the files of a build context. Nothing is read or copied here."""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import BadInput, first_few
from buildkit.project import candidates, git
from buildkit.project.candidates import Entry
from buildkit.project.context import Context
from buildkit.project.exclusions import IgnoreRules, OwnFiles
from buildkit.project.outputs import Outputs

LEAVE_OUT = "If the image does not need it, list it under `ignore` or in .dockerignore."


@dataclass(frozen=True)
class Surroundings:
    """What a project adds to the rules of all of its contexts."""

    outputs: Outputs
    withheld: Sequence[Path] = ()
    """The matrices and the deploy files, which no image may hold."""
    downloads: Path | None = None
    """The folder of fetched sources. A user cannot change those, so their faults are only warnings."""
    warn: Callable[[str], None] = lambda text: None


def _parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


class Selection:
    """The entries of one context by name. A folder that holds another entry may have no entry of its own."""

    def __init__(self, context: Context, around: Surroundings) -> None:
        self.root = context.folder().resolve()
        self.is_fetched = around.downloads is not None and self.root.is_relative_to(around.downloads)
        self.entries: dict[str, Entry] = {}
        self.warn = around.warn
        self._context = context
        self._withheld = around.withheld
        self._rules = IgnoreRules(context, self.root)
        self._ours = OwnFiles(around.outputs, around.withheld, self.root)
        outermost = min((self.root, *context.above), key=lambda folder: len(folder.parts))
        self._top = git.nearest_checkout(self.root) or outermost
        try:
            # The deepest go first, so that a link on the way to one becomes a folder.
            for path in sorted(context.paths, key=lambda path: -len(Path(path).parts)):
                self._take_named(path)
            self._warn_of_dangling_links()
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}.", LEAVE_OUT) from None

    def _named(self) -> list[Path]:
        return [(self.root / path).resolve() for path in self._context.paths]

    def _files(self) -> list[Entry]:
        return [] if self.is_fetched else [entry for entry in self.entries.values() if not entry.is_folder]

    def untracked(self) -> list[Path]:
        """List the files that lie in a git work tree, and that neither git tracks nor the matrix names one by one."""
        named, files = self._named(), self._files()
        folders = [self.root, *(path for path in named if path.is_dir())]
        checkouts = {checkout for folder in folders if (checkout := git.Checkout.around(folder))} if files else set()
        vouched = {str(path) for path in named}.union(*(checkout.tracked() for checkout in checkouts))
        inside = tuple(os.path.join(checkout.top, "") for checkout in checkouts)
        found = {entry.source for entry in files if entry.source.startswith(inside)} - vouched
        return sorted(map(Path, found))

    def uncommitted(self, checkout: git.Checkout) -> list[Path]:
        """List the files in which this selection differs from that of a fresh clone, apart from ignored ones."""
        sources = {entry.source for entry in self._files()}
        folders = {parent for source in sources for parent in _parents(source)}
        changed = [*checkout.edited(), *checkout.untracked()]
        found = {path for path in changed if str(path) in sources or str(path) in folders}
        deleted = {
            (Path(name) / path.relative_to(named)).as_posix(): path
            for name, named in zip(self._context.paths, self._named(), strict=True)
            for path in changed
            if path.is_relative_to(named)
            and not os.path.lexists(path)
            and not self._ours.holds(Entry("", str(path), None))
        }
        ignored = self._rules.ignored(list(deleted), [])
        found |= {path for name, path in deleted.items() if name not in ignored and not self.is_fetched}
        return sorted(found)

    def _add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.entries.setdefault(entry.name, entry)

    def _take_named(self, named: str) -> None:
        """A path that the matrix names is taken whatever git's rules say, and is followed if it is a link."""
        path, name = self.root / named, "" if Path(named) == Path() else Path(named).as_posix()
        if not path.exists():
            raise BadInput(f"{path}, which the image is to be built from, does not exist.", "Correct the path.")
        real = path.resolve()
        if any(real.is_relative_to(each) and not self.root.is_relative_to(each) for each in self._withheld):
            raise BadInput(
                f"{path} is to be copied into an image, but a matrix and the files under `deploy` never are.",
                "Put what the image needs into a file of its own, and name that file.",
            )
        entry = Entry(name, str(real), real.stat())
        inside = self._inside(entry) if entry.is_folder else []
        if not inside and (ignore_file := self._rules.dockerignore_against(name)):
            line = path.relative_to(ignore_file.parent)
            raise BadInput(f"{ignore_file} leaves out {line}.", f"Add the line !{line} at its end.")
        if self._context.gitignore and entry.is_folder and all(each.is_folder for each in inside):
            raise BadInput(
                f"every file in {path} is ignored, so the image would have none of its code.",
                "Correct the .gitignore files, the .dockerignore files or `ignore`.",
            )
        self._add(Entry(parent, str((self.root / parent).resolve()), self.root.stat()) for parent in _parents(name))
        self._add([entry, *inside] if name else inside)

    def _inside(self, folder: Entry) -> list[Entry]:
        if not self._context.gitignore:
            return self._walked(folder)
        found = self._listed(folder)
        self._check_work_tree(Path(folder.source), has_files=bool(found))
        return self._following_links(self._kept(found), folder, ())

    def _walked(self, folder: Entry) -> list[Entry]:
        """Outside a Python project git has no say, and an empty folder is taken too."""
        ours: list[Entry] = []

        def worth_entering(folders: list[Entry]) -> list[Entry]:
            ours.extend(filter(self._ours.holds, folders))
            return self._rules.worth_entering([each for each in folders if not self._ours.holds(each)])

        found: list[Entry] = []
        for entry in candidates.walk(folder, worth_entering):
            (ours if self._ours.holds(entry) else found).append(entry)
        ignored = self._rules.ignored(
            [entry.name for entry in found if not entry.is_folder], [entry.name for entry in found if entry.is_folder]
        )
        # A folder may exist for the sake of our own files alone. If it holds more, that keeps it.
        ignored.update(parent for entry in ours for parent in _parents(entry.name))
        return [entry for entry in found if entry.name not in ignored]

    def _listed(self, folder: Entry, only: str = ".") -> list[Entry]:
        top = git.nearest_checkout(Path(folder.source)) or self._top
        return list(candidates.listed_by_git(folder, top, only))

    def _check_work_tree(self, folder: Path, *, has_files: bool) -> None:
        is_work_tree = git.is_work_tree(self._top)
        if not has_files and folder != self._top:
            raise BadInput(
                f"git ignores {folder}, so the image would have none of its code.",
                f"Remove the rule that ignores it. If the folder is generated, run `git init {folder}` after that "
                "step, so that only its own .gitignore files apply.",
            )
        if is_work_tree and folder != self._top and git.is_ignored(folder, self._top):
            self.warn(f"git ignores {folder}, so the image gets only those of its files that git tracks.")
        if not is_work_tree and (self._top / ".git").exists():
            self.warn(
                f"{self._top / '.git'} leads to no repository, so only .gitignore files decide what the image gets. "
                "A file that was added with `git add --force` is left out."
            )

    def _kept(self, listed: list[Entry]) -> list[Entry]:
        """Apply the rules to git's list. As with Docker, a folder stays when only the files in it are left out."""
        found = [entry for entry in listed if not self._ours.holds(entry)]
        # An untracked file vouches for its own folder alone: one that holds just a __pycache__ is not in a clone.
        folders = {entry.name.rpartition("/")[0] for entry in found}
        for folder in {entry.name.rpartition("/")[0] for entry in found if entry.tracked}:
            folders.update(_parents(folder))
        folders.discard("")
        absent = {entry.name for entry in found if entry.status is None}
        ignored = self._rules.ignored([entry.name for entry in found], [*folders, *absent])
        if missing := sorted(absent - ignored):
            raise BadInput(
                f"git tracks {first_few(missing)} in {self.root}, but it is not checked out.",
                f"Run `git submodule update --init --recursive`, or widen the sparse checkout. {LEAVE_OUT}",
            )
        status = self.root.stat()
        kept = [entry for entry in found if entry.name not in ignored]
        return kept + [Entry(name, f"{self.root}/{name}", status) for name in folders - ignored]

    def _following_links(self, entries: list[Entry], folder: Entry, followed: tuple[str, ...]) -> list[Entry]:
        """Replace each link that leads out of the folder with what it leads to."""
        result = []
        for entry in entries:
            if entry.is_link and _leaves(entry, folder):
                result += self._behind(entry, followed)
            else:
                result.append(entry)
        return result

    def _behind(self, link: Entry, followed: tuple[str, ...]) -> list[Entry]:
        target = Path(os.path.realpath(link.source))
        problem, found = "", []
        if not target.exists():
            problem = "does not exist"
        elif not target.is_relative_to(self._top):
            problem = f"is outside {self._top}"
        elif link.source in followed or Path(link.source).is_relative_to(target):
            problem = "holds the link itself"
        elif target.is_dir():
            found = self._listed(Entry(link.name, str(target), target.stat()))
        else:
            listed = self._listed(Entry("", str(target.parent), target.parent.stat()), target.name)
            found = [entry._replace(name=link.name) for entry in listed]
        found = [entry for entry in found if not (self._ours.holds(entry) or self._rules.hides_source(entry))]
        if not found:
            raise BadInput(
                f"{link.source} is a link to {target}, which {problem or 'is ignored, or is never put into an image'}.",
                f"Replace the link with a copy. {LEAVE_OUT}",
            )
        return self._following_links(self._kept(found), link, (*followed, link.source))

    def _warn_of_dangling_links(self) -> None:
        links = [entry for entry in self.entries.values() if entry.is_link]
        if not links:
            return
        taken = {entry.source for entry in self.entries.values() if not entry.is_link}
        taken |= {str(self.root), *(parent for source in taken for parent in _parents(source))}
        dangling = sorted(
            link.name
            for link in links
            if os.path.realpath(link.source) not in taken or _leaves(link, Entry("", str(self.root), None))
        )
        if dangling:
            self.warn(
                f"In {self.root}, a link is copied without what it points to: {first_few(dangling)}. Unless the image "
                "has that path, replace the link with a copy, or list it under `ignore` or in .dockerignore."
            )


def _leaves(link: Entry, folder: Entry) -> bool:
    """Whether a copy of the link would lead out of a copy of the folder."""
    inside = link.name.removeprefix(folder.name).removeprefix("/")
    target = posixpath.normpath(posixpath.join(posixpath.dirname(inside), os.readlink(link.source)))
    return target == ".." or target.startswith(("../", "/"))
