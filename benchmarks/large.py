"""Time and memory with a dependency layer of gigabytes."""

import base64
import os
import shutil
import zipfile
from pathlib import Path

from benchmarks.harness import NOW, RAY, Figures, go_cold
from buildkit.docker.engine import Engine

_FILE_MB = 100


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
        archive.writestr(f"{info}/RECORD", "")
    return path


def large_layer(top: Path) -> Figures:
    """The peak is that of the toolkit or of its largest child, such as buildx."""
    folder = NOW.project(top / "large", more=f"architectures: {Engine().info.arch}\n")
    matrix, figures = (folder / "matrix.yaml").read_text(), {}
    for gigabytes in (1, 3):
        go_cold()
        (folder / "matrix.yaml").write_text(matrix)
        NOW(folder, "release", "--level", "quick", "--force", "--overwrite", RAY)
        wheel = _wheel(folder, gigabytes)
        (folder / "matrix.yaml").write_text(f"{matrix}  pip: ./{wheel.name}\n")
        NOW(folder, "lock")
        NOW(folder, "render")
        built = NOW(folder, "build", RAY)
        published = NOW(folder, "release", "--level", "quick", "--overwrite", RAY)
        figures[f"{gigabytes} GB"] = {
            "build_seconds": built.seconds,
            "audit_and_push_seconds": published.seconds,
            "peak_mib": max(built.peak_mib, published.peak_mib),
        }
        wheel.unlink()
    shutil.rmtree(folder)
    go_cold()
    return figures
