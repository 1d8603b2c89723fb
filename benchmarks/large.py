"""Time and memory with a dependency layer of gigabytes."""

import base64
import os
import shutil
import sys
import zipfile
from pathlib import Path

from benchmarks.harness import NOW, RAY, Figures
from buildkit.docker.engine import Engine

_FILE_MB = 100
# A child's peak counts from its parent's, so a small process stands between.
_PRINT_PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _wheel(folder: Path, gigabytes: int) -> Path:
    """Random text, which compresses by a quarter."""
    path, info = folder / f"large-{gigabytes}-py3-none-any.whl", f"large-{gigabytes}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(gigabytes * 1000 // _FILE_MB):
            with archive.open(f"large/{number}.bin", "w") as member:
                for _ in range(_FILE_MB):
                    member.write(base64.b64encode(os.urandom(750_000)))
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: large\nVersion: {gigabytes}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in [*archive.namelist(), f"{info}/RECORD"]))
    return path


def large_layer(top: Path) -> Figures:
    """The peak is that of the toolkit or of its largest child, such as buildx."""
    folder = NOW.project(top / "large", more=f"architectures: {Engine().info.arch}\n")
    matrix, figures = (folder / "matrix.yaml").read_text(), {}
    NOW(folder, "release", "--level", "quick", RAY)
    for gigabytes in (1, 3):
        wheel = _wheel(folder, gigabytes)
        (folder / "matrix.yaml").write_text(f"{matrix}  pip: ./{wheel.name}\n")
        locked, _, built, published = (
            NOW(folder, *command, RAY, through=[sys.executable, "-c", _PRINT_PEAK_KIB])
            for command in (["lock"], ["render"], ["build"], ["release", "--level", "quick", "--overwrite"])
        )
        figures[f"{gigabytes} GB"] = {
            "build_seconds": built.seconds,
            "audit_and_push_seconds": published.seconds,
            "peak_mib": round(max(run.json for run in (locked, built, published)) / 1024),
        }
        wheel.unlink()
    shutil.rmtree(folder)
    return figures
