"""Cold builds, against the ways that users have without us."""

import shutil
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    ARCHS,
    NOW,
    RAY,
    ROOT,
    Figures,
    Toolkit,
    against_earlier,
    both,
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
    """For arm64, against the earlier release."""
    folders = {each: each.project(top / f"cold-{each.name}") for each in both(top)}
    made = []

    def seconds(toolkit: Toolkit) -> float:
        taken = _cold(toolkit, folders[toolkit], "arm64")
        if toolkit is NOW:
            made.append(receipts(folders[NOW])[f"{RAY}-arm64"])
        return taken

    ways = {each.name: partial(seconds, each) for each in folders}
    figures = against_earlier(in_turns(ways, dict.fromkeys(ways, 3)))
    same_digests = len({receipt.image.digest for receipt in made}) == 1
    return figures | {"compressed_mb": round(made[0].size / 1e6, 1), "same_digests": same_digests}


def by_hand_under_qemu(top: Path) -> Figures:
    """A cold build for arm64, against ordinary Dockerfiles."""
    folder = NOW.project(top / "by-hand")
    ours = _cold(NOW, folder, "arm64")
    NOW(folder, "build", RAY)
    project = Project(folder / "matrix.yaml")
    base = images.push(
        project.store, f"{project.matrix.registry}/python:3.12", *(_with_python_alone(project, arch) for arch in ARCHS)
    )
    context = _context(project, top / "baseline")
    seconds = {name: _baseline(project, context, base, name) for name in BASELINES}
    speedup = {name: round(each / ours, 2) for name, each in seconds.items()}
    return {"seconds": {NOW.name: ours, **seconds}, "speedup": speedup}
