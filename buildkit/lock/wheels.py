"""One set of package versions for all of an image's architectures, resolved by uv."""

import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from buildkit.errors import BadInput, NotReady
from buildkit.util import processes, settings
from buildkit.util.arch import MACHINE, manylinux

_ROUNDS = 20


@dataclass(frozen=True)
class Pin:
    """One package's version and files."""

    version: str
    hashes: Mapping[str, Sequence[str]]
    """By architecture; one that does not need the package is absent."""


@dataclass(frozen=True)
class Resolver:
    """Resolves for one Python and glibc."""

    image: str
    python: str
    glibc: str
    environment: Mapping[str, str]

    def resolve(
        self, wanted: Mapping[str, Sequence[str]], prefer: Mapping[str, str], as_of: date | None
    ) -> dict[str, Pin]:
        """`wanted` holds each architecture's requirements. Where they disagree, all step down to the lower."""
        ceilings: dict[str, str] = {}
        for _ in range(_ROUNDS):
            found = {arch: self._compile(arch, lines, prefer, ceilings, as_of) for arch, lines in wanted.items()}
            pins, agreed = {}, True
            for name in sorted({name for packages in found.values() for name in packages}):
                each = {arch: packages[name] for arch, packages in found.items() if name in packages}
                lowest = min((version for version, _ in each.values()), key=Version)
                if any(version != lowest for version, _ in each.values()):
                    ceilings[name], agreed = lowest, False
                pins[name] = Pin(lowest, {arch: hashes for arch, (_, hashes) in each.items()})
            if agreed:
                return pins
        raise BadInput(
            f"{self.image}: the architectures have no versions in common of {', '.join(ceilings)}.",
            "Pin those under ray.pip to versions that have wheels for each.",
        )

    def _compile(
        self,
        arch: str,
        lines: Sequence[str],
        prefer: Mapping[str, str],
        ceilings: Mapping[str, str],
        as_of: date | None,
    ) -> dict[str, tuple[str, list[str]]]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "wanted.in").write_text("\n".join(lines), "utf-8")
            (folder / "ceilings.in").write_text("\n".join(f"{n}<={v}" for n, v in ceilings.items()))
            # uv keeps the versions that its output file already holds, where it can.
            (folder / "pins.txt").write_text("\n".join(f"{n}=={v}" for n, v in prefer.items()))
            dated = [f"--exclude-newer={as_of}T23:59:59Z", "--exclude-newer-package=ray=false"] if as_of else []
            self._uv(arch, folder, "wanted.in", "-c", "ceilings.in", "-o", "pins.txt", *dated)
            # The pylock format lists just this platform's wheels, where the other lists every file's hash.
            self._uv(arch, folder, "pins.txt", "--no-deps", "-o", "pylock.toml")
            packages = tomllib.loads((folder / "pylock.toml").read_text("utf-8"))["packages"]
        found = {}
        for package in packages:
            wheels = package.get("wheels") or [package["archive"]]
            hashes = sorted(digest for wheel in wheels if (digest := wheel.get("hashes", {}).get("sha256")))
            if not hashes:
                raise NotReady(f"the package index gives no SHA-256 for {package['name']}.", "Use one that does.")
            found[package["name"]] = package["version"], hashes
        return found

    def _uv(self, arch: str, folder: Path, *arguments: str) -> None:
        command = [
            *(find_uv_bin(), "pip", "compile", "--quiet", "--no-config", "--color=never", "--only-binary=:all:"),
            *(f"--python-version={self.python}", f"--python-platform={MACHINE[arch]}-{manylinux(self.glibc)}"),
            *("--no-python-downloads", f"--python={sys.executable}", *arguments),
        ]
        # The build sees one index, so the lock must not see others.
        environment = {k: v for k, v in os.environ.items() if not re.match(r"UV_(?!CACHE|HTTP|NATIVE|SYSTEM_CERTS)", k)}
        if bundle := settings.ca_bundle():
            environment["SSL_CERT_FILE"] = str(bundle.absolute())
        done = processes.run(command, cwd=folder, env=environment | dict(self.environment), timeout=3600)
        said = done.stderr.strip()
        if done.code and "No solution found" in said:
            remedy = "Loosen the entry that conflicts, or exclude this cell. Only wheels can be installed."
            raise BadInput(f"{self.image}-{arch}: its Python packages cannot be resolved.\n{said}", remedy)
        if done.code != 0:
            raise NotReady(f"{self.image}-{arch}: uv failed.\n{said}", "Check the network and indexes.python.")


def requirements(pins: Mapping[str, Pin], architectures: Sequence[str]) -> str:
    """Pins in pip's own format."""
    entries = []
    for name, pin in pins.items():
        only = [MACHINE[arch] for arch in pin.hashes] if len(pin.hashes) < len(architectures) else []
        head = f"{name}=={pin.version}" + "".join(f' ; platform_machine == "{machine}"' for machine in only)
        hashes = sorted({digest for listed in pin.hashes.values() for digest in listed})
        entries.append(" \\\n    ".join([head, *(f"--hash=sha256:{digest}" for digest in hashes)]) + "\n")
    return "".join(entries)
