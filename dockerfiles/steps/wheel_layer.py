"""Install one list of wheels into /out for the target platform."""

import argparse
import base64
import csv
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from bytecode import compile_all
from collisions import merge  # type: ignore[import-not-found]
from entries import listing, parse
from seal import PREFIX, seal, staged

ROOT = staged(PREFIX)
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
# A large wheel's stage has no cache mount, so its files can be linked into place and need no second copy.
HAS_CACHE = os.path.isdir("/cache")
LINK = "copy" if HAS_CACHE else "hardlink"


def install(requirements: Path, prefix: Path) -> None:
    local = ["--no-index", f"--find-links={arguments.wheels}"] if arguments.wheels else []
    machine = MACHINES[arguments.arch]
    if arguments.located:
        from origins import install_wheels  # only such a list's stage has this file

        install_wheels(requirements, machine, arguments.manylinux, prefix, local)
        return
    platform = f"{machine}-{arguments.manylinux}"
    # The build platform's Python stands at the image's own path, so scripts get the right first line.
    command = ["/tools/bin/uv", "pip", "install", "--quiet", "--no-config", f"--python={PREFIX}/bin/python"]
    command += [f"--prefix={prefix}", f"--python-platform={platform}", "--cache-dir=/cache/uv", f"--link-mode={LINK}"]
    command += ["--only-binary=:all:", "--no-deps", "--require-hashes", "--no-installer-metadata"]
    subprocess.run([*command, *local, "-r", requirements], check=True)
    (prefix / ".lock").unlink(missing_ok=True)


def sharing_a_path() -> set[str]:
    """The packages that have written a path which another has written too."""
    writers: dict[str, set[str]] = {}
    for record in ROOT.glob("lib/python3*/site-packages/*.dist-info/RECORD"):
        name = re.sub(r"[_.]+", "-", record.parent.name.partition("-")[0]).lower()
        for row in filter(None, csv.reader(record.read_text("utf-8").splitlines())):
            writers.setdefault(row[0], set()).add(name)
    return {name for names in writers.values() if len(names) > 1 for name in names}


def settle_collisions(requirements: Path) -> None:
    """uv installs side by side, so chance has decided each shared path. Those packages are installed again, apart."""
    listed = parse(requirements.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        prefixes = {name: Path(scratch, name) for name in sharing_a_path()}
        for name, prefix in prefixes.items():
            alone = Path(scratch, f"{name}.txt")
            alone.write_text(listing(entry for entry in listed if entry.name == name))
            install(alone, prefix)
        merge(prefixes, ROOT)


def drop_windows_programs() -> None:
    """pip and virtualenv each hold distlib's launchers for Windows."""
    for record in ROOT.glob("lib/python3*/site-packages/*.dist-info/RECORD"):
        if not record.parent.name.startswith(("pip-", "distlib-")):
            continue
        kept = []
        for line in record.read_text().splitlines(keepends=True):
            name = line.partition(",")[0]
            if name.endswith(".exe"):
                (record.parent.parent / name).unlink()
            else:
                kept.append(line)
        record.write_text("".join(kept))


def finish_ray(java: bool) -> None:
    """Drop what only Java workers and front-end developers use, and put our launcher in."""
    site = next(ROOT.glob("lib/python3*/site-packages"))
    for pattern in ["ray/dashboard/client/build/static/*/*.map", *([] if java else ["ray/jars/*.jar"])]:
        for path in site.glob(pattern):
            path.unlink()
    launcher = Path(__file__).with_name("launcher.py").read_bytes()
    (ROOT / "bin" / "ray").write_bytes(launcher)

    record = next(site.glob("ray-*.dist-info/RECORD"))
    digest = base64.urlsafe_b64encode(hashlib.sha256(launcher).digest()).rstrip(b"=").decode()
    rows = [row for row in csv.reader(record.read_text().splitlines()) if (site / row[0]).exists()]
    with record.open("w", newline="") as out:
        for row in rows:
            is_launcher = row[0] == "../../../bin/ray"
            csv.writer(out).writerow([row[0], f"sha256={digest}", len(launcher)] if is_launcher else row)


parser = argparse.ArgumentParser()
parser.add_argument("requirements", type=Path)
parser.add_argument("arch", choices=MACHINES)
parser.add_argument("manylinux")
parser.add_argument("--ray", action="store_true", help="this is Ray's own layer")
parser.add_argument("--java", action="store_true")
parser.add_argument("--lean", action="store_true", help="drop what Linux cannot run")
parser.add_argument("--wheels", help="a folder to take the wheels from, instead of the index")
parser.add_argument("--located", action="store_true", help="some come from other places than the default index")
arguments = parser.parse_args()

install(arguments.requirements, ROOT)
settle_collisions(arguments.requirements)
if not HAS_CACHE:
    shutil.rmtree("/cache", ignore_errors=True)
ROOT.mkdir(parents=True, exist_ok=True)  # the list may have nothing for this architecture
if arguments.ray:
    finish_ray(arguments.java)
if arguments.lean:
    drop_windows_programs()
compile_all()
seal(PREFIX)
