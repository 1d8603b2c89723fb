"""Run grype, with the database that is on this machine, and read its findings. It is never let on the network."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from buildkit.checks.scan import sbom
from buildkit.checks.scan.sbom import Sbom
from buildkit.errors import NotReady
from buildkit.matrix.values import SEVERITIES
from buildkit.util import conda_programs, processes
from buildkit.util.markdown import printable

_SECONDS = 1800
_TESTED = {"grype": "0.110.0", "syft": "1.44.0"}
_INSTALL = "Install it, with Homebrew or from conda-forge; `ray-buildkit install-scanner` does the latter."
_UPDATE = "Run `grype db update`, or without a network `grype db import FILE`."
# The age is judged here, by the matrix's limit.
_ALWAYS = {"GRYPE_CHECK_FOR_APP_UPDATE": "false", "GRYPE_DB_AUTO_UPDATE": "false", "GRYPE_DB_VALIDATE_AGE": "false"}
_INSIDE = re.compile(r"-packages/([^/]+)/.+/")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w)")


def install(channel: str | None) -> Path:
    """Install the releases of grype and syft that we test with, and return their folder."""
    name = "-".join(f"{program}-{version}" for program, version in _TESTED.items())
    return conda_programs.install(name, [f"{program} =={version}" for program, version in _TESTED.items()], channel)


def clean(text: str) -> str:
    """Make a value from an advisory or an SBOM safe to show: anyone may have written it.

    Control characters are spelled out. An @ that starts a word is written as in a package URL, so that it cannot
    notify a team from a pull request.
    """
    return printable(_MENTION.sub("%40", text))


@dataclass(frozen=True)
class Vulnerability:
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
    def from_match(cls, match: Mapping[str, Any], packages: Mapping[str, Mapping[str, Any]]) -> "Vulnerability":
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


def _run(*arguments: str, env: dict[str, str]) -> dict[str, Any]:
    """Its JSON document, which `db status` prints also when it fails."""
    program = shutil.which("grype")
    if program is None:
        raise NotReady("grype is not installed.", f"{_INSTALL} {_UPDATE}")
    done = processes.run([program, *arguments, "--output=json"], env=env | _ALWAYS, timeout=_SECONDS)
    if done.code is None:
        raise NotReady("grype did not finish in 30 minutes.", "Run the command again.")
    try:
        document = json.loads(done.stdout)
    except ValueError:
        document = None
    if not isinstance(document, dict) or (done.code and "error" not in document):
        said = " ".join(re.sub(r"\x1b\[[\d;]*m", "", done.stderr).split())[-400:]
        raise NotReady(f"grype failed: {clean(said) or 'it printed no JSON'}", "Fix that, or try a newer grype.")
    return document


@dataclass(frozen=True)
class Scanner:
    """grype, with a database that is whole and fresh."""

    folder: Path
    built: datetime

    @classmethod
    def find(cls, most_days: int) -> "Scanner":
        """The user's own settings for grype say where the database is."""
        status = _run("db", "status", env=dict(os.environ))
        if status.get("error") or not status.get("valid"):
            raise NotReady(f"grype has no usable database: {status.get('error') or 'it is not valid'}.", _UPDATE)
        built = datetime.fromisoformat(status["built"])
        if datetime.now(UTC) - built > timedelta(days=most_days):
            raise NotReady(
                f"grype's database is of {built:%Y-%m-%d}, which is more than {most_days} days ago.",
                f"{_UPDATE} The limit is scan.max_database_age_days.",
            )
        return cls(Path(status["path"]).absolute().parents[1], built)

    def findings(self, document: Sbom) -> list[Vulnerability]:
        """The user's settings are left out here: a rule there could hide a finding, with no reason and no end."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("GRYPE_")}
        env |= {"GRYPE_DB_CACHE_DIR": str(self.folder), "GRYPE_DB_VALIDATE_BY_HASH_ON_START": "false"}
        with tempfile.TemporaryDirectory(prefix="ray-buildkit-") as folder:
            settings, given = Path(folder, "grype.yaml"), Path(folder, "sbom.json")
            settings.write_text("external-sources: {enable: false}\n")
            given.write_text(json.dumps(document))
            report = _run(f"sbom:{given}", f"--config={settings}", env=env)
        packages = sbom.packages(document)
        return [Vulnerability.from_match(match, packages) for match in report["matches"]]
