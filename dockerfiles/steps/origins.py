"""Where the packages of a list come from. URLs and logins arrive as a secret, so no layer or log has them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from entries import Entry, parse

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
SOURCES = Path("/sources")
SCRATCH = Path("/dev/shm")
_SECRET = Path("/run/secrets/indexes")


@cache
def known() -> Any:
    return json.loads(_SECRET.read_text()) if _SECRET.exists() else {"indexes": [], "urls": {}, "links": []}


def index_name(name: str) -> str:
    """A lock may know an index by another name than the secret does."""
    if any(index["name"] == name for index in known()["indexes"]):
        return name
    return str(known().get("aliases", {}).get(name, name))


def index_url(name: str) -> str:
    name = index_name(name)
    url: str = _required({index["name"]: index["url"] for index in known()["indexes"]}, name, f"the index {name}")
    return url


def _required(table: dict[str, str], key: str, what: str) -> str:
    if key not in table:
        sys.exit(
            f"The URL of {what} comes in the secret 'indexes', which `ray-buildkit build` gives. If pip's or uv's "
            "settings named it when the lock was made, this machine needs the same settings."
        )
    return table[key]


def requirement(entry: Entry) -> str:
    """A wheel or an sdist, with its hashes."""
    if "url" in entry.origin:
        return str(entry.line(f"{entry.name} @ {_required(known()['urls'], entry.origin['url'], entry.name)}"))
    if "file" in entry.origin:
        path = SOURCES / entry.context / Path(entry.origin["file"]).name
        return str(entry.line(f"{entry.name} @ {path.as_uri()}"))
    return str(entry.line(f"{entry.name}=={entry.version}"))


def install(lines: str, prefix: Path, options: list[str], environment: dict[str, str]) -> bool:
    """The build platform's Python stands at the image's own path, so scripts get the right first line."""
    links = "".join(f"--find-links {url}\n" for url in known()["links"])
    (SCRATCH / "requirements.txt").write_text(links + lines)
    command = ["/tools/bin/uv", "pip", "install", "--quiet", "--python=/opt/ray/bin/python", f"--prefix={prefix}"]
    link_mode = "copy" if os.path.ismount("/cache") else "hardlink"
    command += ["--cache-dir=/cache/uv", f"--link-mode={link_mode}", "--no-deps", "--no-installer-metadata", *options]
    done = subprocess.run([*command, "-r", SCRATCH / "requirements.txt"], env={**os.environ, **environment})
    (prefix / ".lock").unlink(missing_ok=True)
    return done.returncode == 0


def install_wheels(listing: Path, machine: str, manylinux: str, prefix: Path, options: list[str]) -> None:
    """Each index is asked for its own packages alone."""
    by_index: dict[str | None, str] = {}
    for entry in parse(listing.read_text()):
        if entry.applies_to(machine):
            index = None if "links" in entry.origin else entry.origin.get("index", "")
            by_index[index] = by_index.get(index, "") + requirement(entry)
    options = [*options, "--no-config", f"--python-platform={machine}-{manylinux}", "--only-binary=:all:"]
    prefix.mkdir(parents=True)
    for index, lines in by_index.items():
        environment = {"UV_DEFAULT_INDEX": index_url(index)} if index else {}
        only_links = ["--no-index"] if index is None else []
        if not install(lines, prefix, [*options, *only_links, "--require-hashes"], environment):
            sys.exit(1)
