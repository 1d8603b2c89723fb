"""Replace the packages that Ray's wheel vendors with locked wheels, in the Ray that is installed in /out."""

from __future__ import annotations

import base64
import csv
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from bytecode import compile_shard
from entries import Entry, parse
from seal import OUT, PREFIX, seal, set_times, staged, under

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
SITE = next(staged(PREFIX).glob("lib/python3*/site-packages"))


def rows_of(record: Path) -> list[list[str]]:
    return list(filter(None, csv.reader(record.read_text("utf-8").splitlines())))


def write(record: Path, rows: Iterable[list[str]]) -> None:
    with record.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows(rows)


def remove(entry: Entry, folder: Path) -> None:
    """Delete the copy that Ray ships, which must be the one that the lock names."""
    infos = (each for each in folder.glob("*.dist-info") if is_of(entry.name, each))
    found = {info.stem.partition("-")[2]: info for info in infos}
    if "".join(found) != entry.origin["replaces"]:
        sys.exit(
            f"Ray's wheel holds {entry.name} {' '.join(found) or 'not at all'}, which is not what the lock replaces.\n"
            "Run `ray-buildkit lock --upgrade`, and then `ray-buildkit patch`."
        )
    for info in found.values():
        for top in {row[0].partition("/")[0] for row in rows_of(info / "RECORD")} - {"", ".", "..", "__pycache__"}:
            if (folder / top).is_dir():
                shutil.rmtree(folder / top)
            for path in (folder / top, *folder.glob(f"__pycache__/{Path(top).stem}.*.pyc")):
                path.unlink(missing_ok=True)


def is_of(name: str, info: Path) -> bool:
    return re.sub(r"[_.]+", "-", info.name.partition("-")[0]).lower() == name


def install(listed: list[Entry], folder: Path, platform: str) -> list[Path]:
    """Return the new files. A package's programs are left out, since that folder is on no PATH."""
    with tempfile.TemporaryDirectory() as scratch:
        requirements, target = Path(scratch, "requirements.txt"), Path(scratch, "target")
        requirements.write_text("".join(entry.line(f"{entry.name}=={entry.version}") for entry in listed))
        command = ["/tools/bin/uv", "pip", "install", "--quiet", "--no-config", f"--python={PREFIX}/bin/python"]
        command += [f"--target={target}", f"--python-platform={platform}", "--cache-dir=/cache/uv", "--link-mode=copy"]
        command += ["--only-binary=:all:", "--no-deps", "--require-hashes", "--no-installer-metadata"]
        subprocess.run([*command, "-r", requirements], check=True)
        shutil.rmtree(target / "bin", ignore_errors=True)
        (target / ".lock").unlink(missing_ok=True)
        for record in target.glob("*.dist-info/RECORD"):
            write(record, [row for row in rows_of(record) if (target / row[0]).exists()])
        shutil.copytree(target, folder, dirs_exist_ok=True)
        return [folder / path.relative_to(target) for path in under(target) if path.is_file()]


def row_for(file: Path) -> list[str]:
    content = file.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return [str(file.relative_to(SITE)), f"sha256={digest}", str(len(content))]


def main(listing: str, arch: str, manylinux: str) -> None:
    listed = [entry for entry in parse(Path(listing).read_text()) if entry.applies_to(MACHINES[arch])]
    for entry in listed:
        remove(entry, SITE / entry.origin["into"])
    record = next(SITE.glob("ray-*.dist-info/RECORD"))
    rows = {row[0]: row for row in rows_of(record) if (SITE / row[0]).exists()}
    new = []
    for folder in sorted({entry.origin["into"] for entry in listed}):
        own = [entry for entry in listed if entry.origin["into"] == folder]
        new += install(own, SITE / folder, f"{MACHINES[arch]}-{manylinux}")
    rows |= {row[0]: row for row in map(row_for, sorted(new))}
    write(record, rows.values())
    set_times()
    compile_shard([f"/{path.relative_to(OUT)}" for path in sorted(new) if path.suffix == ".py"])
    seal(PREFIX)


main(*sys.argv[1:])
