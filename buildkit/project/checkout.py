"""What git knows about the checkout that holds a folder: its remote, its commit and its branches."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from buildkit.project import git_files
from buildkit.util import processes
from buildkit.util.redact import without_login

_SCP_STYLE = re.compile(r"(?:.*@)?(?P<host>[\w.-]+):(?P<path>[^@]+)")  # git@host:team/project.git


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


def _git(folder: Path, *arguments: str) -> str:
    """Return what git prints, or nothing if it fails."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    done = processes.run(command, timeout=60, env=git_files.environment())
    return done.stdout.rstrip("\n") if done.code == 0 else ""


@dataclass(frozen=True)
class Checkout:
    """A git working tree. No method uses the network."""

    top: Path

    @staticmethod
    def around(folder: Path) -> "Checkout | None":
        """Find the checkout that holds a folder. There is none if git is not installed."""
        top = _git(folder, "rev-parse", "--show-toplevel") if git_files.is_installed() else ""
        return Checkout(Path(top)) if top else None

    def commit(self) -> str | None:
        """Return the id of HEAD, or None before the first commit."""
        return _git(self.top, "rev-parse", "--verify", "HEAD") or None

    def url(self) -> str | None:
        """Return the web address of the remote that `git fetch` would use."""
        return web_url(_git(self.top, "ls-remote", "--get-url"))

    def is_pushed(self) -> bool:
        """Whether a remote's branch had HEAD when it was last fetched."""
        return bool(_git(self.top, "for-each-ref", "--contains", "HEAD", "--count=1", "refs/remotes"))

    def has_edits(self) -> bool:
        """Whether a tracked file differs from HEAD."""
        return bool(_git(self.top, "status", "--porcelain", "--untracked-files=no"))

    def tracks(self, path: Path) -> bool:
        """Whether git tracks this file, or a file in this folder."""
        return bool(_git(self.top, "ls-files", "--", str(path)))

    def untracked(self) -> list[Path]:
        """List the files that git neither tracks nor ignores."""
        listed = _git(self.top, "ls-files", "--others", "--exclude-standard", "-z")
        return [self.top / name for name in listed.split("\0") if name]

    def default_branch(self) -> str:
        """Return the remote's default branch. Without one, it is main or master if that exists, else the current."""
        if stated := _git(self.top, "symbolic-ref", "refs/remotes/origin/HEAD"):
            return stated.removeprefix("refs/remotes/origin/")
        for name in ("main", "master"):
            if _git(self.top, "for-each-ref", f"refs/heads/{name}", f"refs/remotes/origin/{name}"):
                return name
        return _git(self.top, "branch", "--show-current") or "main"
