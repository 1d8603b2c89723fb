"""One function a measure. They run in the order of ALL, and later ones use what earlier ones built."""

import json
import os
import secrets
import shutil
import statistics
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, copy_project, go_cold, timed, toolkit
from buildkit.audit import ScannedImage
from buildkit.audit.lookup import in_store
from buildkit.build.project import Project
from buildkit.docker.builds import network_secrets
from buildkit.docker.engine import Engine
from buildkit.kuberay import pods
from buildkit.oci import manifests
from buildkit.oci.manifests import Manifest
from buildkit.oci.registry import Registries
from buildkit.smoke.lab import Lab
from buildkit.smoke.ray.nodes import Cluster
from buildkit.util import tasks
from tests.support import images

RAY = "ray-2.61.0-py312-cpu"
ARCHS = ("amd64", "arm64")
Figures = dict[str, Any]


def make_project(folder: Path, extras: str = "default", more: str = "") -> Path:
    shutil.copytree(ROOT / "examples/operator", folder / "operator")
    (folder / "matrix.yaml").write_text(
        f"registry: localhost:5000/bench-{secrets.token_hex(3)}\noperator: {{version: v0.1.0, source: operator}}\n"
        f"{more}ray:\n  versions: 2.61.0\n  python: 3.12\n  extras: [{extras}]\n"
    )
    toolkit(folder, "lock")
    toolkit(folder, "render")
    return folder


def _receipts(folder: Path) -> dict[str, Any]:
    return {receipt.target: receipt for receipt in Project(folder / "matrix.yaml").receipts.all()}


def plan(top: Path) -> Figures:
    def median(folder: Path) -> float:
        return statistics.median(toolkit(folder, "plan").seconds for _ in range(5))

    seconds, large = {"10": median(ROOT)}, top / "plan"
    large.mkdir()
    for targets in (2000, 4000, 8000):
        versions = [f"2.{100 + number}.0" for number in range(targets // 8)]
        (large / "matrix.yaml").write_text(f"ray: {{versions: {versions}, python: [3.10, 3.11, 3.12, 3.13]}}")
        seconds[str(targets)] = median(large)
    return {"plan_seconds": seconds}


def cold_builds(top: Path) -> Figures:
    project, seconds = make_project(top / "first"), {}
    for arch in ARCHS:
        go_cold()
        seconds[arch] = toolkit(project, "build", "--arch", arch, RAY).seconds
    return {
        "cold_build_seconds": seconds,
        "arm64_over_amd64": round(seconds["arm64"] / seconds["amd64"], 2),
        "compressed_mb": {arch: round(_receipts(project)[f"{RAY}-{arch}"].size / 1e6, 1) for arch in ARCHS},
    }


def reproducible(top: Path) -> Figures:
    toolkit(top / "first", "build")
    second = copy_project(top / "first", top / "second")
    go_cold()
    toolkit(second, "build")
    one, other = _receipts(top / "first"), _receipts(second)
    return {"reproducible": {target: one[target].image == other[target].image for target in one}}


def smoke(top: Path) -> Figures:
    seconds = toolkit(top / "first", "smoke", RAY).seconds
    image = toolkit(top / "first", "release", RAY).json["images"][0]
    audit = toolkit(top, "audit", f"{image['repository']}:2.61.0")
    return {"smoke_seconds": seconds, "audit_seconds": audit.seconds, "audit_peak_mib": audit.peak_mib}


def one_more_package(top: Path) -> Figures:
    project = top / "first"
    with (project / "matrix.yaml").open("a") as matrix:
        matrix.write("  pip: tomli\n")
    locking = toolkit(project, "lock").seconds + toolkit(project, "render").seconds
    seconds = toolkit(project, "build", RAY).seconds
    repository = Registries().repository(Project(project / "matrix.yaml").plan.images[0].repository)
    to_upload = {
        arch: [
            layer.annotations["name"]
            for layer in _receipts(project)[f"{RAY}-{arch}"].layers
            if not repository.has_blob(layer)
        ]
        for arch in ARCHS
    }
    return {
        "add_package": {
            "rebuild_seconds": seconds,
            "lock_and_render_seconds": round(locking, 2),
            "layers_to_upload": to_upload,
        }
    }


def noop_release(top: Path) -> Figures:
    """The default matrix. Its images are small stand-ins: a release with nothing to do reads no layer."""
    folder = top / "noop"
    for name in ("dockerfiles", "examples"):
        copy_project(ROOT / name, folder / name)
    prefix = f"localhost:5000/bench-{secrets.token_hex(3)}"
    (folder / "matrix.yaml").write_text((ROOT / "matrix.yaml").read_text().replace("localhost:5000", prefix))
    images.fill(Project(folder / "matrix.yaml"), layers=6)
    toolkit(folder, "release")
    runs = [toolkit(folder, "release") for _ in range(3)]
    written = sum(change["written"] for run in runs for image in run.json["images"] for change in image["changes"])
    return {"noop_release_seconds": statistics.median(run.seconds for run in runs), "noop_tags_written": written}


def large_layer(top: Path) -> Figures:
    project = images.fill(Project(make_project(top / "large") / "matrix.yaml"))
    with (top / "layer").open("w+b") as stream:
        for _ in range(2000):
            stream.write(os.urandom(1_000_000))
        stream.seek(0)
        layer = project.store.add_stream(manifests.LAYER, stream)
    (top / "layer").unlink()
    receipt = project.receipts.get("operator-v0.1.0-amd64")
    made = manifests.make_manifest(Manifest.read(project.store, receipt.image).config, [layer])
    project.save(images.with_image(receipt, project.store.add(manifests.MANIFEST, made)))
    peak = toolkit(project.root, "publish", "operator-*").peak_mib
    assert project.registries.repository(project.plan.images[-1].repository).has_blob(layer)
    return {"push_2gb_peak_mib": peak}


_TIME_LAUNCHER = """
started=$EPOCHREALTIME; "${@:2}" health-check --address "$1" >/dev/null 2>&1; code=$?; cd /sys/fs/cgroup
echo $code $started $EPOCHREALTIME $(cat memory.peak memory/memory.max_usage_in_bytes 2>/dev/null)
"""
_LAUNCHERS = {
    "ours": ["ray"],
    "stock": ["python", "-c", "import sys; from ray.scripts.scripts import main; sys.exit(main())"],
}


def launcher(top: Path) -> Figures:
    """Ours against Ray's own entry point, in the same image, under the init container's limits."""
    engine, projects = Engine(), []
    only = f"architectures: {engine.info.arch}\n"
    for name, extras, version in (("launcher", "default, serve, data", "2.61.0"), ("other-ray", "default", "2.58.2")):
        matrix = make_project(top / name, extras, only) / "matrix.yaml"
        matrix.write_text(matrix.read_text().replace("2.61.0", version))
        for command in ("lock", "render", "build"):
            toolkit(matrix.parent, command, "ray-*")
        projects.append(Project(matrix))
    with Lab(engine, top) as lab:
        subject, other = (lab.load(ScannedImage.read(in_store(p, p.plan.images[0].id)[0])) for p in projects)
        live, older = Cluster(lab, patient=False), Cluster(lab, patient=False)
        older.env = live.env
        for cluster, head in ((live, subject), (older, other)):
            node = cluster.start(head)
            assert node.wait_until_started() and node.probe(pods.RAYLET_PROBE, 60)

        def measure(name: str, address: str) -> Figures:
            command = ["/bin/bash", "-c", _TIME_LAUNCHER, "time", address, *_LAUNCHERS[name]]
            container = lab.run(subject, name, command, live.env, **pods.INIT_LIMITS)
            container.finish(600)
            code, started, ended, peak = container.logs().split()[:4]
            return {
                "status": int(code),
                "seconds": round(float(ended) - float(started), 1),
                "peak_mib": round(int(peak) / 2**20),
            }

        # Files that a container is the first to read count as its memory, so the page cache is warmed.
        lab.run(subject, "warm", [*_LAUNCHERS["stock"], "--help"]).finish(120)
        addresses = {
            "live_head": live.address,
            "closed_port": live.address.replace(":6379", ":1"),
            "other_version": older.address,
        }
        cases = [(name, case) for case in addresses for name in _LAUNCHERS]
        measured = tasks.each(lambda each: measure(each[0], addresses[each[1]]), cases, limit=2)
    figures: Figures = {case: {} for case in addresses}
    for (name, case), figure in zip(cases, measured, strict=True):
        figures[case][name] = figure
    return {"health_check": figures}


def baseline(top: Path) -> Figures:
    project = Project(top / "first" / "matrix.yaml")
    receipt = project.receipts.get(f"{RAY}-arm64")
    manifest = Manifest.read(project.store, receipt.image)
    config = manifest.read_config(project.store)
    wanted = [layer for layer in receipt.layers if layer.annotations["name"] in ("base", "python")]
    diff_ids = [
        diff for layer, diff in zip(manifest.layers, config["rootfs"]["diff_ids"], strict=True) if layer in wanted
    ]
    settings = {
        "architecture": "arm64",
        "os": "linux",
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    }
    made = manifests.make_manifest(project.store.add(manifests.CONFIG, manifests.encode(settings)), wanted)
    with_python = images.with_image(receipt, project.store.add(manifests.MANIFEST, made)).image
    base = images.push(project.store, f"{project.matrix.registry}/python:3.12", with_python)

    with network_secrets(project.mirrors) as secret_files:
        target = {
            "context": str(project.dockerfiles / RAY),
            "dockerfile-inline": Path(__file__).with_name("baseline.Dockerfile").read_text().replace("${", "$${"),
            "platforms": ["linux/arm64"],
            "args": {"BASE": base},
            "secret": [f"id={name},src={path}" for name, path in secret_files.items()],
            "output": [f"type=oci,tar=false,dest={top / 'baseline'}"],
        }
        (top / "bake.json").write_text(json.dumps({"target": {"default": target}}))
        # The private engine has no bridge, and buildx 0.13 takes a build's network from a Compose file alone.
        (top / "compose.yaml").write_text("services: {default: {build: {context: ., network: host}}}")
        go_cold()
        definitions = ("--file=compose.yaml", "--file=bake.json")
        baked = timed("docker", "buildx", "bake", "--progress=plain", *definitions, cwd=top)
    return {"baseline_seconds": baked.seconds}


ALL = (plan, noop_release, large_layer, cold_builds, reproducible, smoke, one_more_package, launcher, baseline)
NEEDS = {reproducible: cold_builds, smoke: cold_builds, one_more_package: smoke, baseline: cold_builds}
