"""One known vulnerability in one package."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from buildkit.checks.scan import sbom
from buildkit.matrix.values import SEVERITIES
from buildkit.util.markdown import printable

_INSIDE = re.compile(r"-packages/([^/]+)/.+/")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w)")


def clean(text: str) -> str:
    """Make a value from an advisory or an SBOM safe to show: anyone may have written it.

    Control characters are spelled out. An @ that starts a word is written as in a package URL, so that it cannot
    notify a team from a pull request.
    """
    return printable(_MENTION.sub("%40", text))


@dataclass(frozen=True)
class Finding:
    """What the scanner matched."""

    id: str
    aliases: tuple[str, ...]
    severity: str
    """One of `SEVERITIES`, or `unknown`."""
    fixed_in: tuple[str, ...]
    package: str
    version: str
    kind: str
    """grype's word: python, deb, go-module, binary, java-archive. It has none for conda."""
    package_id: str
    path: str
    source_version: str = ""
    """Of a Debian package's source, where that differs."""

    @classmethod
    def from_match(cls, match: Mapping[str, Any], packages: Mapping[str, Mapping[str, Any]]) -> "Finding":
        """An advisory that is not rated takes the highest rating of its aliases."""
        advisory, artifact, related = match["vulnerability"], match["artifact"], match["relatedVulnerabilities"] or ()
        severity = advisory.get("severity", "").lower()
        if severity not in SEVERITIES:
            rated = {other.get("severity", "").lower() for other in related} & set(SEVERITIES)
            severity = max(rated, key=SEVERITIES.index, default="unknown")
        return cls(
            clean(advisory["id"]),
            tuple(sorted(map(clean, {other["id"] for other in related} - {advisory["id"]}))),
            severity,
            tuple(map(clean, advisory["fix"]["versions"] or ())),
            clean(artifact["name"]),
            clean(artifact["version"]),
            artifact["type"],
            artifact["id"],
            clean(sbom.path_of(packages.get(artifact["id"], {}))),
            next((source.get("version", "") for source in artifact.get("upstreams") or ()), ""),
        )

    @property
    def inside(self) -> str | None:
        """The Python package that brings this copy along, as Ray does aiohttp."""
        found = _INSIDE.search(self.path)
        return found[1] if found else None

    @property
    def rank(self) -> int:
        """Higher is worse. One that nobody has rated is below all others."""
        return SEVERITIES.index(self.severity) if self.severity in SEVERITIES else -1
