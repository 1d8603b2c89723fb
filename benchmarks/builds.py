"""Cold builds, against the ways that users have without us."""

import shutil
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    ARCHS,
    EARLIER,
    NOW,
    RAY,
    ROOT,
    Figures,
    Toolkit,
    both,
    copy_project,
    go_cold,
    in_turns,
    locked_wheels,
    receipts,
    timed,
    uv_requirement,
)
from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.registry import manifests
from buildkit.registry.manifests import Descriptor, Manifest
from buildkit.state.project import Project
from buildkit.util.arch import MACHINE
from tests.support import images

BASELINES = ("cross", "uv-qemu", "pip-qemu")


def _with_python_alone(project: Project, arch: str) -> Descriptor:
    """The base and our Python layer, as python:3.12-slim has them."""
    receipt = project.receipts.get(f"{RAY}-{arch}")
    manifest = Manifest.read(project.store, receipt.image)
    wanted = [layer for layer in receipt.layers if layer.annotations["name"] in ("base", "python")]
    diffs = zip(manifest.layers, manifest.read_config(project.store)["rootfs"]["diff_ids"], strict=True)
    rootfs = {"type": "layers", "diff_ids": [diff for layer, diff in diffs if layer in wanted]}
    settings = manifests.encode({"architecture": arch, "os": "linux", "config": {}, "rootfs": rootfs})
    made = manifests.make_manifest(project.store.add(manifests.CONFIG, settings), wanted)
    return replace(project.store.add(manifests.MANIFEST, made), platform=receipt.image.platform)


def _context(project: Project, folder: Path) -> Path:
    """Our lock's packages, and uv for each platform."""
    folder.mkdir()
    (folder / "requirements.txt").write_text(locked_wheels(project.dockerfiles / RAY))
    shutil.copy(ROOT / "buildkit/recipes/steps/online.sh", folder)
    for arch in ARCHS:
        target = (f"--target={folder / f'uv-{arch}'}", f"--python-platform={MACHINE[arch]}-manylinux_2_36")
        timed(sys.executable, "-m", "uv", "pip", "install", "--quiet", *target, uv_requirement())
    return folder


def _baseline(project: Project, context: Path, base: str, name: str) -> float:
    shutil.copy(Path(__file__).with_name("baselines") / f"{name}.Dockerfile", context / "Dockerfile")
    engine = Engine()
    go_cold()
    with network_secrets(project.mirrors) as secret_files, project.store.scratch() as out:
        output = {"type": "oci", "tar": "false", "dest": str(out)}
        request = BuildRequest(context, "arm64", output, {"BASE": base}, secrets=secret_files)
        started = time.monotonic()
        run_logged(engine, request, name, project.logs, project.progress)
        return round(time.monotonic() - started, 2)


def _cold(toolkit: Toolkit, folder: Path, arch: str) -> float:
    shutil.rmtree(folder / ".ray-buildkit", ignore_errors=True)
    go_cold()
    return toolkit(folder, "build", "--arch", arch, RAY).seconds


def cold_builds(top: Path) -> Figures:
    now, earlier = both(top)
    ours, theirs = (each.project(top / f"cold-{each.name}") for each in (now, earlier))
    first = copy_project(ours, top / "cold-first")
    go_cold()
    now(first, "build", RAY)
    project = Project(first / "matrix.yaml")
    base = images.push(
        project.store, f"{project.matrix.registry}/python:3.12", *(_with_python_alone(project, arch) for arch in ARCHS)
    )
    context = _context(project, top / "baseline")
    ways = {
        NOW.name: partial(_cold, now, ours, "arm64"),
        EARLIER: partial(_cold, earlier, theirs, "arm64"),
        **{name: partial(_baseline, project, context, base, name) for name in BASELINES},
    }
    seconds = in_turns(ways, dict.fromkeys(ways, 3) | {"uv-qemu": 1, "pip-qemu": 1})
    same = {"arm64": receipts(ours)[f"{RAY}-arm64"].image == receipts(first)[f"{RAY}-arm64"].image}
    seconds["now, amd64"] = _cold(now, ours, "amd64")
    same["amd64"] = receipts(ours)[f"{RAY}-amd64"].image == receipts(first)[f"{RAY}-amd64"].image
    return {
        "seconds": seconds,
        "over_cross": round(seconds[NOW.name] / seconds["cross"], 2),
        "speedup": {name: round(seconds[name] / seconds[NOW.name], 2) for name in (EARLIER, "uv-qemu", "pip-qemu")},
        "compressed_mb": {arch: round(receipts(first)[f"{RAY}-{arch}"].size / 1e6, 1) for arch in ARCHS},
        "same_digests": same,
    }
