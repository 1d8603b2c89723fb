"""A lock's lists of Python packages: pip's format, with a comment above a package that the default index lacks.

The build steps get a copy of this file, so it uses the standard library of Python 3.9 alone.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

_ENTRY = re.compile(
    r"^(?:# (?P<origin>\{.*\})\n)?(?P<name>\w[\w.-]*)(?:==(?P<version>[^\s;]+))?"
    r'(?: ; platform_machine == "(?P<machine>\w+)")?'
    r"(?P<hashes>(?: \\\n +--hash=\S+)*)",
    re.M,
)

# A project is built without its .git. These tell the version to the backends that would ask git for it.
VERSION_VARIABLES = (
    "SETUPTOOLS_SCM_PRETEND_VERSION",
    "UV_DYNAMIC_VERSIONING_BYPASS",
    "PDM_BUILD_SCM_VERSION",
    "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "PBR_VERSION",
)


@dataclass(frozen=True)
class Entry:
    """One package."""

    name: str
    version: str = ""
    """Empty for a folder of the project, whose version may change at any time."""
    machine: str = ""
    """x86_64 or aarch64; empty if every architecture has it."""
    hashes: Sequence[str] = ()
    origin: Mapping[str, str] = field(default_factory=dict)
    """`index`: its name. `url`, or `git` with `commit`: a hash of the URL. `file` or `folder`: a relative path."""

    def applies_to(self, machine: str) -> bool:
        return self.machine in ("", machine)

    @property
    def context(self) -> str | None:
        """The build context that holds it, if the builder does not download it."""
        place = self.origin.get("file") or self.origin.get("folder") or self.origin.get("commit")
        return place and f"source-{self.name}-{hashlib.sha256(place.encode()).hexdigest()[:6]}"

    def line(self, head: str) -> str:
        """A requirement with this package's hashes."""
        return " \\\n    ".join([head, *(f"--hash=sha256:{digest}" for digest in self.hashes)]) + "\n"


def parse(text: str) -> list[Entry]:
    """The entries of a list."""
    return [
        Entry(
            found["name"],
            found["version"] or "",
            found["machine"] or "",
            tuple(re.findall(r"sha256:(\w+)", found["hashes"])),
            json.loads(found["origin"] or "{}"),
        )
        for found in _ENTRY.finditer(text)
    ]


def listing(entries: Iterable[Entry]) -> str:
    """The text of a list."""
    parts = []
    for entry in entries:
        head = f"{entry.name}=={entry.version}" if entry.version else entry.name
        if entry.origin:
            parts.append(f"# {json.dumps(entry.origin, sort_keys=True)}\n")
        parts.append(entry.line(f'{head} ; platform_machine == "{entry.machine}"' if entry.machine else head))
    return "".join(parts)
