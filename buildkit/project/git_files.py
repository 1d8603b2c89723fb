"""Ask git which files a folder has, and which paths a list of patterns ignores."""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from shutil import which
from typing import Any

from buildkit.errors import NotReady
from buildkit.util import processes, tasks

_SECONDS = 600
# A hook or `git rebase --exec` sets some of these, for a repository that need not be the one we ask about.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"),
    *("GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
)
_SUBMODULE_MODE = "160000"


def is_installed() -> bool:
    """Whether this machine has git."""
    return which("git") is not None


def environment() -> dict[str, str]:
    """Return this process's variables, without those that would point git at another repository."""
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def _git(folder: Path, *arguments: str, stdin: bytes = b"", allowed: Collection[int] = (0,)) -> list[str]:
    """Run git in the folder, and split its output at NUL. File names are bytes, and need not be UTF-8."""
    env = environment() | {"GIT_FLUSH": "0"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with processes.started(["git", *arguments], cwd=folder, env=env, **pipes) as process:
        try:
            out, err = tasks.abandonable(lambda: process.communicate(stdin, _SECONDS))
        except subprocess.TimeoutExpired:
            raise NotReady(
                f"git did not list the files of {folder} in 10 minutes.", "Try `git status` there."
            ) from None
    if process.returncode not in allowed:
        raise NotReady(
            f"git cannot list the files of {folder}: {err.decode(errors='replace').strip()}",
            "Git decides which files an image gets, so `git status` must work in that folder.",
        )
    return [name for name in os.fsdecode(out).split("\0") if name]


@contextmanager
def _throwaway(work_tree: Path | None, patterns: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yield git's options for an empty repository that no setting of this machine affects."""
    with tempfile.TemporaryDirectory(prefix="ray-buildkit-") as scratch:
        top = Path(scratch)
        _git(top, "init", "--quiet", "--template=")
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
    return has_git and bool(_git(top, "rev-parse", "--resolve-git-dir", ".git", allowed=(0, 128)))


@dataclass
class Listed:
    """What one repository says of a folder. The names are relative to it, and some may not exist on disk."""

    tracked: list[str] = field(default_factory=list)
    """This includes each submodule, but not the files in it."""
    untracked: list[str] = field(default_factory=list)
    """What git does not ignore. This includes each nested repository, but not the files in it."""
    sparse: list[str] = field(default_factory=list)
    """The tracked files that a sparse checkout may have left out."""


def listed(folder: Path, top: Path, name: str = ".") -> Listed:
    """List `name` in a folder at or below `top`. If `top` is no work tree, only .gitignore files decide."""
    command = ["--literal-pathspecs", "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard", "--", name]
    if is_work_tree(top):
        lines = _git(folder, *command)
    else:
        with _throwaway(top) as options:
            lines = _git(folder, *options, *command)
    found = Listed()
    for line in lines:
        tag, path = line[0], line[2:].removesuffix("/")
        (found.untracked if tag == "?" else found.tracked).append(path)
        if tag == "S":
            found.sparse.append(path)
    return found


def is_submodule(folder: Path) -> bool:
    """Whether the repository above the folder tracks it as a submodule."""
    lines = _git(folder.parent, "--literal-pathspecs", "ls-files", "-z", "--stage", "--", folder.name)
    return any(line.startswith(_SUBMODULE_MODE) and line.partition("\t")[2] == folder.name for line in lines)


def is_tracked(path: Path) -> bool:
    """Whether a repository tracks the file."""
    top = nearest_checkout(path.parent)
    if top is None or not is_installed() or not is_work_tree(top):
        return False
    return bool(_git(path.parent, "--literal-pathspecs", "ls-files", "-z", "--", path.name))


def ignored_among(folder: Path, names: Collection[str]) -> list[str]:
    """Return those of a folder's files that `git add` would leave out. Outside a repository there are none."""
    top = nearest_checkout(folder)
    if top is None or not is_installed() or not is_work_tree(top):
        return []
    asked = os.fsencode("\0".join(f"./{name}" for name in names))
    found = _git(folder, "check-ignore", "-z", "--stdin", stdin=asked, allowed=(0, 1))
    return [name.removeprefix("./") for name in found]


def is_ignored(folder: Path, top: Path) -> bool:
    """Whether the rules of the work tree `top` ignore a folder in it, even if files in that folder are tracked."""
    name = os.fsencode(f"./{folder.relative_to(top)}")
    return bool(_git(top, "check-ignore", "-z", "--stdin", "--no-index", stdin=name, allowed=(0, 1)))


def matching(patterns: Sequence[str], files: Collection[str], folders: Collection[str]) -> set[str]:
    """Return the relative paths that these patterns ignore. No .gitignore file has a say."""
    # Git cannot see that a name is a folder. So we ask about a file in it, which only an ignored folder can hide.
    probe = secrets.token_hex(8)
    asked = "\0".join([*(f"./{name}" for name in files), *(f"./{name}/{probe}" for name in folders)])
    with _throwaway(None, [*patterns, f"!{probe}"]) as options:
        command = [*options, "check-ignore", "-z", "--stdin", "--no-index"]
        found = _git(Path("/"), *command, stdin=os.fsencode(asked), allowed=(0, 1))
    return {name.removeprefix("./").removesuffix(f"/{probe}") for name in found}
