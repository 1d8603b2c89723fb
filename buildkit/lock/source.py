"""The operator's source: a folder or a git URL, and what its go.mod asks for."""

import os
import re
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Protocol

from filelock import FileLock
from packaging.version import Version

from buildkit.errors import BadInput
from buildkit.project import git
from buildkit.util import files
from buildkit.util.redact import with_escaped_login, without_login

_GIT = re.compile(r"(?:https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")


class HasSource(Protocol):
    """An image that is built from a Go module."""

    @property
    def source(self) -> str: ...


@dataclass(frozen=True)
class GoModule:
    """A Go module on this machine."""

    folder: Path
    commit: str | None

    @property
    def go(self) -> str:
        """The oldest Go that go.mod accepts."""
        match = re.search(r"^go\s+(\d+\.\d+(?:\.\d+)?)", (self.folder / "go.mod").read_text("utf-8"), re.M)
        return match[1] if match else "1.21"

    def builds_with(self, go: str) -> bool:
        """Whether go.mod accepts this Go."""
        return Version(go) >= Version(self.go)

    def find_main(self) -> str:
        """The folder of the main package."""
        cmd = self.folder / "cmd"
        for folders in ([self.folder], [cmd], [cmd / "manager"], sorted(cmd.glob("*/"))):
            found = [folder.relative_to(self.folder).as_posix() for folder in folders if _is_main(folder)]
            if len(found) == 1 and re.fullmatch(r"[\w./-]+", found[0], re.ASCII):
                return found[0]
        raise BadInput(
            f"{self.folder} has no single main package at its root or under cmd/.",
            "Name the package's folder with operator.main in the matrix.",
        )


def _is_main(folder: Path) -> bool:
    sources = (path.read_bytes() for path in folder.glob("*.go"))
    return any(b"func main()" in code and not re.search(rb"^//go:build ignore", code, re.M) for code in sources)


class Sources:
    """Fetches each source once a run."""

    def __init__(self, root: Path, checkouts: Path) -> None:
        self._root = root
        self._checkouts = checkouts
        self._found: dict[tuple[str, str | None], GoModule] = {}
        self._lock = threading.RLock()

    def is_git(self, image: HasSource) -> bool:
        return bool(_GIT.match(image.source)) or ("#" in image.source and not (self._root / image.source).exists())

    def get(self, image: HasSource, commit: str | None) -> GoModule:
        """For a git URL, `commit` is the locked one; None takes what the ref names now."""
        key = (image.source, commit)
        with self._lock:
            if key not in self._found:
                local = GoModule((self._root / os.path.expanduser(image.source)).resolve(), None)
                source = self._fetch(image.source, commit) if self.is_git(image) else local
                self._found[key] = self._found[image.source, source.commit] = _checked(source, image.source)
            return self._found[key]

    def _fetch(self, text: str, commit: str | None) -> GoModule:
        url, _, fragment = with_escaped_login(text).partition("#")
        ref, _, subfolder = fragment.partition(":")
        if url.startswith("-") or ref.startswith("-") or ".." in Path(subfolder).parts:
            raise BadInput(f"{text} is not a git source.", "Write it as URL#ref:subfolder.")
        folder, commit = self.checkout(url if _GIT.match(url) else str(self._root / url), commit, ref)
        return GoModule(folder / subfolder.strip("/"), commit)

    def checkout(self, url: str, commit: str | None, ref: str = "") -> tuple[Path, str]:
        """Return a folder with a commit of a repository, or else with what `ref` names now, and that commit.

        The folder gets its name only when it is complete, so a run that is killed leaves nothing that is used again.
        """
        repository = files.hash_value(without_login(url))[:16]
        self._checkouts.mkdir(parents=True, exist_ok=True)
        with self._lock, FileLock(self._checkouts / "lock"):
            if commit is None or not (self._checkouts / f"{repository}-{commit}").is_dir():
                for unfinished in self._checkouts.glob("partial-*"):
                    rmtree(unfinished, ignore_errors=True)
                with tempfile.TemporaryDirectory(prefix="partial-", dir=self._checkouts) as scratch:
                    fetched = Path(scratch, "checkout")
                    commit = git.fetch(fetched, url, commit or ref or "HEAD")
                    if not (self._checkouts / f"{repository}-{commit}").is_dir():
                        fetched.rename(self._checkouts / f"{repository}-{commit}")
        return self._checkouts / f"{repository}-{commit}", commit


def _checked(source: GoModule, text: str) -> GoModule:
    if (source.folder / "go.mod").is_file():
        return source
    inner = next(
        iter(sorted(source.folder.glob("*/go.mod"), key=lambda path: "operator" not in path.parent.name)), None
    )
    remedy = "Point operator.source at a Go module: a folder, or a git URL as URL#ref:subfolder."
    raise BadInput(
        f"the operator source {text} " + ("has no go.mod." if source.folder.is_dir() else "does not exist."),
        f"Did you mean its subfolder {inner.parent.name}?" if inner else remedy,
    )
