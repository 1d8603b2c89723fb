"""Choose the files of a build context. Nothing is read or copied here."""

import os
import posixpath
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from buildkit.errors import BadInput, NotReady, first_few
from buildkit.project import candidates, git
from buildkit.project.candidates import Candidate
from buildkit.project.context import Context
from buildkit.project.exclusions import Exclusions, IgnoreRules, OwnFiles

LEAVE_OUT = "If the image does not need it, list it under `ignore` or in .dockerignore."
_PLACEHOLDERS = {".gitignore", ".gitkeep", ".keep"}
LITTER = {".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".venv", "__pycache__"}


def _parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def _as_folder(entry: Candidate) -> str:
    return f"{entry.name}/"


class Selection:
    """The entries of one context by name. A folder that holds another entry may have no entry of its own."""

    def __init__(self, context: Context, exclusions: Exclusions) -> None:
        self.root = context.folder().resolve()
        self.is_fetched = exclusions.downloads is not None and self.root.is_relative_to(exclusions.downloads)
        self.python_project = self.root if context.gitignore and not context.is_excerpt else None
        """The folder, if it is taken as a Python project."""
        self.entries: dict[str, Candidate] = {}
        self.named: set[str] = set()
        """The sources of the files that the matrix names one by one."""
        self._context = context
        self._exclusions = exclusions
        self._rules = IgnoreRules(context, self.root)
        self._ours = OwnFiles(exclusions, self.root)
        outermost = min((self.root, *context.above), key=lambda folder: len(folder.parts))
        self._top = git.nearest_checkout(self.root) or outermost
        try:
            # The deepest go first, so that a link on the way to one becomes a folder.
            for path in sorted(context.paths, key=lambda path: -len(Path(path).parts)):
                (self._take_excerpt if context.is_excerpt else self._take_named)(path)
            if not self.is_fetched:
                self._refuse_dangling_links()
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}.", LEAVE_OUT) from None

    def own_files(self) -> list[Candidate]:
        """Return the files and links that come from the user's folders."""
        return [] if self.is_fetched else [entry for entry in self.entries.values() if not entry.is_folder]

    def uncommitted(self, changed: Iterable[Path]) -> set[Path]:
        """Return the stray files, and those of git's `changed` paths that make this differ from a fresh clone's."""
        sources = {entry.source for entry in self.own_files()}
        sources |= {parent for source in sources for parent in _parents(source)}
        found = {Path(entry.source) for entry in self.own_files() if entry.stray}
        named = {name: (self.root / name).resolve() for name in self._context.paths}
        deleted = {}
        for path in changed:
            if str(path) in sources:
                found.add(path)
            elif not (os.path.lexists(path) or self._ours.holds(Candidate("", str(path), None))):
                for name, folder in named.items():
                    if path.is_relative_to(folder):
                        deleted[Path(name, path.relative_to(folder)).as_posix()] = path
        ignored = self._rules.ignored(list(deleted), [])
        return found | {path for name, path in deleted.items() if name not in ignored}

    def _add(self, entries: Iterable[Candidate]) -> None:
        for entry in entries:
            if self.entries.setdefault(entry.name, entry).source == entry.source and entry.stray:
                self.entries[entry.name] = entry

    def _take_named(self, named: str) -> None:
        """A path that the matrix names is taken even if git ignores it, and is followed if it is a link."""
        path, name = self.root / named, "" if Path(named) == Path() else Path(named).as_posix()
        if not path.exists():
            raise BadInput(f"{path}, which the image is to be built from, does not exist.", "Correct the path.")
        real = path.resolve()
        never = self._exclusions.never_copied
        if any(real.is_relative_to(each) and not self.root.is_relative_to(each) for each in never):
            raise BadInput(
                f"{path} is to be copied into an image, but a matrix and the files under `deploy` never are.",
                "Put what the image needs into a file of its own, and name that file.",
            )
        entry = Candidate(name, str(real), real.stat())
        inside = self._inside(entry) if entry.is_folder else []
        if not (entry.is_folder or self._context.gitignore):
            self.named.add(entry.source)
        if not inside and (ignore_file := self._rules.dockerignore_against(name)):
            line = path.relative_to(ignore_file.parent)
            raise BadInput(f"{ignore_file} leaves out {line}.", f"Add the line !{line} at its end.")
        if self._context.gitignore and entry.is_folder and all(each.is_folder for each in inside):
            raise BadInput(
                f"every file in {path} is ignored, so the image would have none of its code.",
                "Correct the .gitignore files, the .dockerignore files or `ignore`.",
            )
        self._add(Candidate(parent, str((self.root / parent).resolve()), self.root.stat()) for parent in _parents(name))
        self._add([entry, *inside] if name else inside)

    @cached_property
    def _all_listed(self) -> list[Candidate]:
        listed = self._listed(Candidate("", str(self.root), self.root.stat()))
        return sorted((each for each in listed if LITTER.isdisjoint(each.name.split("/"))), key=_as_folder)

    def _take_excerpt(self, named: str) -> None:
        path, name = self.root / named, "" if Path(named) == Path() else Path(named).as_posix()
        # "0" is the character after "/", so this finds all that lies under the name without reading the rest.
        start, end = (bisect_left(self._all_listed, name + last, key=_as_folder) for last in "/0")
        listed = self._all_listed[start:end] if name else self._all_listed
        is_left_out = bool(name and self._rules.ignored(*(([], [name]) if path.is_dir() else ([name], []))))
        if is_left_out:
            found = [each for each in listed if each.status and not self._ours.holds(each)]
        else:
            found = self._kept(listed)
        if all(each.is_folder for each in found):
            raise BadInput(
                f"{path} is named as an input, but {'all of it is ignored' if path.exists() else 'does not exist'}.",
                "Correct the path. If git ignores it, run `git add --force` on it. If `ignore` or a .dockerignore "
                "leaves out every file in a folder, name those files one by one.",
            )
        self._add(self._following_links(found, Candidate(name, str(path), None), ()))

    def _inside(self, folder: Candidate) -> list[Candidate]:
        if self.is_fetched:
            return self._walked(folder)
        checkout = _checkout_around(Path(folder.source))
        found = self._of_project(folder, checkout) if self._context.gitignore else self._of_folder(folder, checkout)
        return self._following_links(found, folder, ())

    def _of_project(self, folder: Candidate, checkout: git.Checkout | None) -> list[Candidate]:
        """A Python project has the files that git lists. Outside a work tree, its .gitignore files still apply."""
        path, listed = Path(folder.source), self._listed(folder)
        remedy = (
            f"Remove the rule that ignores it. If the folder is generated, run `git init {path}` after that step, "
            "so that only its own .gitignore files apply."
        )
        if not listed and path != self._top:
            raise BadInput(f"git ignores {path}, so the image would have none of its code.", remedy)
        is_ignored = checkout and path != checkout.top and git.is_ignored(path, checkout.top)
        if is_ignored and (dropped := self._dropped_by_git(folder)):
            raise BadInput(
                f"git ignores {path}, so the image would lack {first_few(dropped)}.", f"{remedy} {LEAVE_OUT}"
            )
        return self._kept(listed)

    def _of_folder(self, folder: Candidate, checkout: git.Checkout | None) -> list[Candidate]:
        """Git's rules hold in any other folder too, unless git ignores all of it. Then it is a generated one."""
        if checkout is None:
            return self._walked(folder)
        path, listed = Path(folder.source), self._listed(folder)
        if not listed and not checkout.tracks(path):
            return self._walked(folder)
        if dropped := self._dropped_by_git(folder):
            cause = f"git ignores {first_few(dropped)} in {self.root}, so the image does not get it."
            remedy = f"To copy such a file, name that very file under `files`, or run `git add --force`. {LEAVE_OUT}"
            if listed and all(posixpath.basename(entry.name) in _PLACEHOLDERS for entry in listed):
                raise BadInput(f"{cause} {folder.name or 'It'} holds nothing else.", remedy)
            self._exclusions.warn(f"{cause} {remedy}")
        return self._kept(listed)

    def _dropped_by_git(self, folder: Candidate) -> list[str]:
        """Return the names of the files in a folder that only git's rules leave out."""
        found = (
            Candidate(candidates.join(folder.name, name), f"{folder.source}/{name}", None)
            for name in git.ignored_in(Path(folder.source))
            if (LITTER | candidates.NEVER).isdisjoint(name.split("/"))
        )
        names = [entry.name for entry in found if entry.name not in self.entries and not self._ours.holds(entry)]
        return sorted(set(names) - self._rules.ignored(names, []))

    def _walked(self, folder: Candidate) -> list[Candidate]:
        """Here git has no say, and an empty folder is taken too."""
        ours: list[Candidate] = []

        def worth_entering(folders: list[Candidate]) -> list[Candidate]:
            ours.extend(filter(self._ours.holds, folders))
            return self._rules.worth_entering([each for each in folders if not self._ours.holds(each)])

        found: list[Candidate] = []
        for entry in candidates.walk(folder, worth_entering):
            (ours if self._ours.holds(entry) else found).append(entry)
        ignored = self._rules.ignored(
            [entry.name for entry in found if not entry.is_folder], [entry.name for entry in found if entry.is_folder]
        )
        # A folder may exist for the sake of our own files alone. If it holds more, that keeps it.
        ignored.update(parent for entry in ours for parent in _parents(entry.name))
        return [entry for entry in found if entry.name not in ignored]

    def _listed(self, folder: Candidate, only: str = ".") -> list[Candidate]:
        top = git.nearest_checkout(Path(folder.source)) or self._top
        return list(candidates.listed_by_git(folder, top, only))

    def _kept(self, listed: list[Candidate]) -> list[Candidate]:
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
        return kept + [Candidate(name, f"{self.root}/{name}", status) for name in folders - ignored]

    def _following_links(
        self, entries: list[Candidate], folder: Candidate, followed: tuple[str, ...]
    ) -> list[Candidate]:
        """Replace each link that leads out of the folder with what it leads to."""
        result = []
        for entry in entries:
            if entry.is_link and _leaves(entry, folder):
                result += self._behind(entry, followed)
            else:
                result.append(entry)
        return result

    def _behind(self, link: Candidate, followed: tuple[str, ...]) -> list[Candidate]:
        target = Path(os.path.realpath(link.source))
        problem, found = "", []
        if not target.exists():
            problem = "does not exist"
        elif not target.is_relative_to(self._top):
            problem = f"is outside {self._top}"
        elif link.source in followed or Path(link.source).is_relative_to(target):
            problem = "holds the link itself"
        elif target.is_dir():
            found = self._listed(Candidate(link.name, str(target), target.stat()))
        else:
            listed = self._listed(Candidate("", str(target.parent), target.parent.stat()), target.name)
            found = [entry._replace(name=link.name) for entry in listed]
        found = [entry for entry in found if not (self._ours.holds(entry) or self._rules.hides_source(entry))]
        if not found:
            raise BadInput(
                f"{link.source} is a link to {target}, which {problem or 'is ignored, or is never put into an image'}.",
                f"Replace the link with a copy. {LEAVE_OUT}",
            )
        return self._following_links(self._kept(found), link, (*followed, link.source))

    def _refuse_dangling_links(self) -> None:
        links = [entry for entry in self.entries.values() if entry.is_link]
        if not links:
            return
        taken = {entry.source for entry in self.entries.values() if not entry.is_link}
        taken |= {str(self.root), *(parent for source in taken for parent in _parents(source))}
        if dangling := sorted(link.name for link in links if os.path.realpath(link.source) not in taken):
            raise BadInput(
                f"{first_few(dangling)} in {self.root} is a link to something that is missing or ignored, so it would "
                "lead nowhere in the image.",
                f"Replace the link with a copy. {LEAVE_OUT}",
            )


def _checkout_around(folder: Path) -> git.Checkout | None:
    top = git.nearest_checkout(folder)
    if top and not git.is_work_tree(top):
        raise NotReady(
            f"{top / '.git'} leads to no repository, so git cannot say which files {folder} has.",
            "Build in a whole clone. To let the .gitignore files alone decide, delete that .git.",
        )
    return git.Checkout(top) if top else None


def _leaves(link: Candidate, folder: Candidate) -> bool:
    """Whether a copy of the link would lead out of a copy of the folder."""
    inside = link.name.removeprefix(folder.name).removeprefix("/")
    target = posixpath.normpath(posixpath.join(posixpath.dirname(inside), os.readlink(link.source)))
    return target == ".." or target.startswith(("../", "/"))
