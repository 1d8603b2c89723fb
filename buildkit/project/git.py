"""The only place that runs git: which files a folder has, what a checkout says of itself, and fetching a commit."""

import os
import re
import secrets
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from shutil import which
from urllib.parse import urlsplit

from buildkit.errors import BadInput, NotReady
from buildkit.util import network, processes
from buildkit.util.redact import without_login

_MINUTES = 15
# A hook or `git rebase --exec` sets some of these, for a repository that need not be the one we ask about.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"),
    *("GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
)
_SUBMODULE_MODE = "160000"
_SCP_STYLE = re.compile(r"(?:.*@)?(?P<host>[\w.-]+):(?P<path>[^@]+)")  # git@host:team/project.git


def _run(folder: Path, *arguments: str, stdin: bytes = b"", terminal: bool = False) -> tuple[int, str, str]:
    """Run git in a folder. Return its exit status, its output and its complaint. File names need not be UTF-8."""
    if not which("git"):
        raise NotReady("git is not installed.", "Install it. Git decides which files an image gets.")
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= {"GIT_FLUSH": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin)
        given.seek(0)
        command = ["git", "-C", str(folder), *arguments]
        with processes.started(command, terminal=terminal, env=env, stdin=given, stdout=out, stderr=err) as process:
            code = processes.finish(process, _MINUTES * 60)
        if code is None:
            remedy = "Check the network." if terminal else "Try `git status` there."
            raise NotReady(f"git did not finish in {_MINUTES} minutes in {folder}.", remedy)
        out.seek(0)
        err.seek(0)
        return code, os.fsdecode(out.read()), err.read().decode(errors="replace").strip()


def _names(folder: Path, *arguments: str, stdin: bytes = b"", allowed: Collection[int] = (0,)) -> list[str]:
    """Return git's output, split at NUL. A failure is an error."""
    code, output, complaint = _run(folder, *arguments, stdin=stdin)
    if code not in allowed:
        raise NotReady(
            f"git cannot list the files of {folder}: {complaint}",
            "Git decides which files an image gets, so `git status` must work in that folder.",
        )
    return [name for name in output.split("\0") if name]


def _answer(folder: Path, *arguments: str) -> str:
    """Return what git prints, or nothing if it fails."""
    code, output, _ = _run(folder, *arguments)
    return "" if code else output.rstrip("\n")


@contextmanager
def _throwaway(work_tree: Path | None, patterns: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yield git's options for an empty repository that no setting of this machine affects."""
    with tempfile.TemporaryDirectory(prefix="ray-buildkit-") as scratch:
        top = Path(scratch)
        _names(top, "init", "--quiet", "--template=")
        excludes = top / ".git" / "patterns"
        excludes.write_text("".join(f"{pattern}\n" for pattern in patterns), "utf-8")
        settings = ["-c", f"core.excludesFile={excludes}", "-c", "core.ignoreCase=false", "-c", "core.fsmonitor="]
        yield [
            *settings,
            f"--git-dir={top / '.git'}",
            *([f"--work-tree={work_tree}"] if work_tree else ["-C", scratch]),
        ]


def nearest_checkout(path: Path) -> Path | None:
    """Return the nearest folder, at or above the path, that has a `.git`."""
    return next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)


def is_work_tree(top: Path) -> bool:
    """Whether the folder's `.git` leads to a repository. That of a copied submodule or worktree does not."""
    has_git = os.path.exists(top / ".git")
    return has_git and bool(_names(top, "rev-parse", "--resolve-git-dir", ".git", allowed=(0, 128)))


@dataclass
class Listed:
    """What one repository says of a folder. The names are relative to it, and some may not exist on disk."""

    tracked: list[str] = field(default_factory=list)
    """This includes each submodule, but not the files in it."""
    untracked: list[str] = field(default_factory=list)
    """What git does not ignore. This includes each nested repository, but not the files in it."""
    sparse: list[str] = field(default_factory=list)
    """The tracked files that a sparse checkout may have left out."""
    in_work_tree: bool = False


def listed(folder: Path, top: Path, name: str = ".") -> Listed:
    """List `name` in a folder at or below `top`. If `top` is no work tree, only .gitignore files decide."""
    command = ["--literal-pathspecs", "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard", "--", name]
    found = Listed(in_work_tree=is_work_tree(top))
    if found.in_work_tree:
        lines = _names(folder, *command)
    else:
        with _throwaway(top) as options:
            lines = _names(folder, *options, *command)
    for line in lines:
        tag, path = line[0], line[2:].removesuffix("/")
        (found.untracked if tag == "?" else found.tracked).append(path)
        if tag == "S":
            found.sparse.append(path)
    return found


def ignored_in(folder: Path) -> list[str]:
    """List the files that git ignores in a folder of a work tree."""
    names = _names(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard")
    return [name.removesuffix("/") for name in names]


def is_submodule(folder: Path) -> bool:
    """Whether the repository above the folder tracks it as a submodule."""
    lines = _names(folder.parent, "--literal-pathspecs", "ls-files", "-z", "--stage", "--", folder.name)
    return any(line.startswith(_SUBMODULE_MODE) and line.partition("\t")[2] == folder.name for line in lines)


def is_tracked(path: Path) -> bool:
    """Whether a repository tracks the file."""
    checkout = Checkout.around(path.parent)
    return checkout is not None and checkout.tracks(path)


def ignored_among(folder: Path, names: Collection[str]) -> list[str]:
    """Return those of a folder's files that `git add` would leave out. Outside a repository there are none."""
    if Checkout.around(folder) is None:
        return []
    asked = os.fsencode("\0".join(f"./{name}" for name in names))
    found = _names(folder, "check-ignore", "-z", "--stdin", stdin=asked, allowed=(0, 1))
    return [name.removeprefix("./") for name in found]


def is_ignored(folder: Path, top: Path) -> bool:
    """Whether the rules of the work tree `top` ignore a folder in it, even if files in that folder are tracked."""
    name = os.fsencode(f"./{folder.relative_to(top)}")
    return bool(_names(top, "check-ignore", "-z", "--stdin", "--no-index", stdin=name, allowed=(0, 1)))


def matching(patterns: Sequence[str], files: Collection[str], folders: Collection[str]) -> set[str]:
    """Return the relative paths that these patterns ignore. No .gitignore file has a say."""
    # Git cannot see that a name is a folder. So we ask about a file in it, which only an ignored folder can hide.
    probe = secrets.token_hex(8)
    asked = "\0".join([*(f"./{name}" for name in files), *(f"./{name}/{probe}" for name in folders)])
    with _throwaway(None, [*patterns, f"!{probe}"]) as options:
        command = [*options, "check-ignore", "-z", "--stdin", "--no-index"]
        found = _names(Path("/"), *command, stdin=os.fsencode(asked), allowed=(0, 1))
    return {name.removeprefix("./").removesuffix(f"/{probe}") for name in found}


def web_url(remote: str) -> str | None:
    """Return a remote as an HTTP URL with no login and no `.git`, or None if it is a folder on this machine."""
    if "://" not in remote:
        found = _SCP_STYLE.fullmatch(remote)
        if found is None:
            return None
        remote = f"ssh://{found['host']}/{found['path'].lstrip('/')}"
    try:
        url = urlsplit(without_login(remote))
    except ValueError:
        return None
    if not url.hostname or "@" in url.path:  # what is left of a login that could not be told from the path
        return None
    path = url.path.rstrip("/").removesuffix(".git")
    if url.scheme in ("http", "https"):
        return f"{url.scheme}://{url.netloc}{path}"
    if url.scheme in ("ssh", "git", "git+ssh"):
        return f"https://{url.hostname}{path}"  # the port is that of SSH
    return None


@dataclass(frozen=True)
class Checkout:
    """A git work tree. No method uses the network, and every path is absolute."""

    top: Path

    @staticmethod
    def around(folder: Path) -> "Checkout | None":
        """Find the checkout that holds a folder."""
        top = nearest_checkout(folder.resolve())
        return Checkout(top) if top and is_work_tree(top) else None

    def commit(self) -> str | None:
        """Return the id of HEAD, or None before the first commit."""
        return _answer(self.top, "rev-parse", "--verify", "HEAD") or None

    def url(self) -> str | None:
        """Return the web address of the remote that `git fetch` would use."""
        return web_url(_answer(self.top, "ls-remote", "--get-url"))

    def last_tag(self) -> str | None:
        """Return the nearest tag at or before HEAD."""
        return _answer(self.top, "describe", "--tags", "--abbrev=0") or None

    def is_pushed(self) -> bool:
        """Whether a remote's branch had HEAD when it was last fetched."""
        return bool(_answer(self.top, "for-each-ref", "--contains", "HEAD", "--count=1", "refs/remotes"))

    def default_branch(self) -> str:
        """Return the remote's default branch. Without one, it is main or master if that exists, else the current."""
        if stated := _answer(self.top, "symbolic-ref", "refs/remotes/origin/HEAD"):
            return stated.removeprefix("refs/remotes/origin/")
        for name in ("main", "master"):
            if _answer(self.top, "for-each-ref", f"refs/heads/{name}", f"refs/remotes/origin/{name}"):
                return name
        return _answer(self.top, "branch", "--show-current") or "main"

    def tracks(self, path: Path) -> bool:
        """Whether git tracks this file, or a file in this folder."""
        return bool(_names(self.top, "--literal-pathspecs", "ls-files", "-z", "--", str(path)))

    def untracked(self) -> list[Path]:
        """List the files that git neither tracks nor ignores. A nested repository is listed as its folder."""
        return [self.top / name for name in _names(self.top, "ls-files", "--others", "--exclude-standard", "-z")]

    def edited(self) -> list[Path]:
        """List the tracked files that differ from HEAD, also added and deleted ones, and those in submodules.

        A submodule that is at another commit than the recorded one is listed as its folder.
        """
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty")
        found = [self.top / line[3:] for line in _names(self.top, "status", *options)]
        for line in _names(self.top, "ls-files", "-z", "-v", "--stage"):
            fields, _, name = line.partition("\t")
            tag, mode, blob, _ = fields.split()
            if mode == _SUBMODULE_MODE and is_work_tree(self.top / name):
                found += Checkout(self.top / name).edited()
            # `git status` does not look at a file that is marked assume-unchanged or skip-worktree.
            elif tag != "H" and mode.startswith("100") and (self.top / name).is_file():
                found += [self.top / name] if _answer(self.top, "hash-object", "--", name) != blob else []
        return found

    def has_edits(self) -> bool:
        """Whether a tracked file differs from HEAD."""
        return bool(self.edited())


def fetch(folder: Path, url: str, revision: str) -> str:
    """Check out one revision with its submodules in a new folder, and return its commit."""

    def git(*arguments: str) -> str:
        # Ssh may need the terminal to ask for a passphrase.
        command = ["-c", "core.autocrlf=false", *arguments]
        done = network.run("git", lambda: processes.Finished(*_run(folder, *command, terminal=True)))
        if done.code:
            raise BadInput(
                f"git {arguments[0]} failed: {done.stderr}",
                "Check the URL, and that the ref is a branch, a tag or a whole commit id.",
            )
        return done.stdout.strip()

    folder.mkdir()
    git("init", "--quiet")
    git("fetch", "--quiet", "--depth=1", "--", url, revision)
    commit = git("rev-parse", "FETCH_HEAD^{commit}")
    git("checkout", "--quiet", "--detach", commit)
    if (folder / ".gitmodules").exists():
        git("config", "remote.origin.url", without_login(url))
        git("submodule", "update", "--quiet", "--init", "--recursive")
    return commit
