"""A small vulnerability database that the real grype takes."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tests.support.tools import program, run

OFFLINE = {"GRYPE_DB_AUTO_UPDATE": "false", "GRYPE_CHECK_FOR_APP_UPDATE": "false"}
_DEBIAN = {"name": "debian", "release_id": "debian", "major_version": "13", "codename": "trixie"}


@dataclass
class Advisory:
    id: str
    ecosystem: str
    """python, deb or go-module; or cpe, with a package named vendor:product."""
    package: str
    fixed_in: str | None
    severity: str = "high"
    aliases: tuple = ()


def _insert(database, table, **row):
    marks = ", ".join("?" * len(row))
    return database.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", list(row.values())).lastrowid


def _known(database, table, **row):
    wanted = " AND ".join(f"{key} = ?" for key in row)
    found = database.execute(f"SELECT id FROM {table} WHERE {wanted}", list(row.values())).fetchone()
    return found[0] if found else _insert(database, table, **row)


def _add(database, advisory):
    severities = [{"scheme": "CHML", "value": advisory.severity, "rank": 1}]
    about = {"id": advisory.id, "aliases": advisory.aliases, "severities": severities}
    provider = {"cpe": "nvd", "deb": "debian"}.get(advisory.ecosystem, "github")
    _known(database, "providers", id=provider)
    blob = _insert(database, "blobs", value=json.dumps(about))
    handle = _insert(
        database, "vulnerability_handles", name=advisory.id, status="active", provider_id=provider, blob_id=blob
    )
    scheme = {"python": "python", "deb": "deb", "go-module": "go", "cpe": ""}[advisory.ecosystem]
    affected = {"version": {"type": scheme}, "fix": {"state": "not-fixed"}}
    if advisory.fixed_in:
        affected["version"]["constraint"] = f"< {advisory.fixed_in}"
        affected["fix"] = {"state": "fixed", "version": advisory.fixed_in}
    blob = _insert(database, "blobs", value=json.dumps({"cves": advisory.aliases, "ranges": [affected]}))
    if advisory.ecosystem == "cpe":
        vendor, product = advisory.package.split(":")
        rest = dict.fromkeys(("edition", "language", "software_edition", "target_hardware", "target_software"), "")
        cpe = _known(database, "cpes", part="a", vendor=vendor, product=product, other="", **rest)
        _insert(database, "affected_cpe_handles", vulnerability_id=handle, cpe_id=cpe, blob_id=blob)
        return
    package = _known(database, "packages", ecosystem=advisory.ecosystem, name=advisory.package)
    system = None
    if advisory.ecosystem == "deb":
        system = _known(database, "operating_systems", **_DEBIAN, minor_version="", label_version="", channel="")
    row = {"vulnerability_id": handle, "package_id": package, "operating_system_id": system, "blob_id": blob}
    _insert(database, "affected_package_handles", **row)


def write(folder, advisories, days_old=0):
    """Return the environment under which grype uses it, and downloads nothing."""
    folder.mkdir(exist_ok=True)
    env, draft = OFFLINE | {"GRYPE_DB_CACHE_DIR": str(folder / "cache")}, folder / "draft.db"
    built = (datetime.now(UTC) - timedelta(days=days_old)).isoformat(" ", "seconds")
    with closing(sqlite3.connect(draft)) as database, database:
        columns = "model integer NOT NULL, revision integer NOT NULL, addition integer NOT NULL"
        database.execute(f"CREATE TABLE db_metadata (build_timestamp datetime NOT NULL, {columns})")
        _insert(database, "db_metadata", build_timestamp=built, model=6, revision=1, addition=0)
    run(program("grype"), "db", "import", draft, env=env)  # which adds every table of its own schema
    (folder / "cache/6/vulnerability.db").replace(draft)
    with closing(sqlite3.connect(draft)) as database, database:
        for advisory in advisories:
            _add(database, advisory)
    run("grype", "db", "import", draft, env=env)
    return env
