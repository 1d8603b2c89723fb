"""Where CI installs ray-buildkit from: the place that this copy came from, pinned.

The answer is never a bare name, which anyone could register on a public index, and never a folder on this machine.
"""

import json
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from buildkit.project.git import Checkout, web_url
from buildkit.util import files
from buildkit.util.redact import redact

_PACKAGE = Path(__file__).parents[3]


@dataclass(frozen=True)
class Source:
    """What to give to `uv tool install`, or None if that is unknown; and what the user should know about it."""

    url: str | None
    note: str | None = None


def _unknown(reason: str, commit: str | None = None) -> Source:
    return Source(
        None,
        f"CI cannot install ray-buildkit from where this copy came from, because {reason}. Set the CI variable "
        f"RAY_BUILDKIT_SOURCE to a pinned URL, such as git+https://HOST/ray-buildkit@{commit or 'COMMIT'}.",
    )


def _git_url(remote: str, commit: str, subdirectory: str | None) -> str:
    return f"git+{remote}.git@{commit}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def _from_git(record: dict[str, Any]) -> Source:
    remote, commit = web_url(record["url"]), record["vcs_info"]["commit_id"]
    if remote is None:
        return _unknown("that is a repository on this machine", commit)
    return Source(_git_url(remote, commit, record.get("subdirectory")))


def _from_archive(record: dict[str, Any]) -> Source:
    url, sha256 = redact(record["url"]), (record["archive_info"].get("hashes") or {}).get("sha256")
    if urlsplit(url).scheme not in ("http", "https"):
        return _unknown("that is a file on this machine")
    if urlsplit(url).query or not sha256:
        return _unknown("its URL has no recorded hash, or may hold a login")
    subdirectory = f"&subdirectory={record['subdirectory']}" if record.get("subdirectory") else ""
    return Source(f"{url.partition('#')[0]}#sha256={sha256}{subdirectory}")


def _from_clone(folder: Path) -> Source:
    checkout = Checkout.around(folder)
    # An unpacked copy may lie inside the user's own repository, whose remote is not the toolkit's.
    if checkout is None or not checkout.tracks(folder / "buildkit"):
        return _unknown(f"{folder} is not a git clone")
    remote, commit = checkout.url(), checkout.commit()
    if remote is None or commit is None:
        return _unknown(f"the clone {folder} has no remote on another machine", commit)
    url = _git_url(remote, commit, None if folder == checkout.top else folder.relative_to(checkout.top).as_posix())
    installed, cloned = (files.hash_tree(tree, ("__pycache__",)) for tree in (_PACKAGE, folder / "buildkit"))
    if checkout.has_edits() or installed != cloned:
        return Source(url, f"CI installs {url}, which differs from this copy. Install that commit here too.")
    if not checkout.is_pushed():
        return Source(url, f"CI installs {url}, and that commit is not pushed yet. Push it from {folder}.")
    return Source(url)


def from_record(record: dict[str, Any] | None) -> Source:
    """Read the `direct_url.json` that an installer leaves. An install from an index has none."""
    if record is None:
        return _unknown("its installer recorded no URL")
    if "vcs_info" in record:
        return _from_git(record)
    if "archive_info" in record:
        return _from_archive(record)
    return _from_clone(Path(url2pathname(urlsplit(record["url"]).path)).resolve())


def source() -> Source:
    """Find where the running copy came from."""
    try:
        text = metadata.distribution("ray-buildkit").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return _from_clone(_PACKAGE.parent)
    return from_record(json.loads(text) if text else None)
