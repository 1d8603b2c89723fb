"""An app with torch and transformers, of about 3.4 GB. Each measure needs about 40 GB of free disk."""

import shutil
import sys
import time
from pathlib import Path

import psutil

from benchmarks.harness import (
    NOW,
    RAY,
    ROOT,
    Figures,
    Toolkit,
    against_earlier,
    both,
    copy_project,
    go_cold,
    locked_wheels,
    new_prefix,
    receipts,
    timed,
    uv_requirement,
)
from benchmarks.meters import Relay, disk_peak
from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.registry import layers
from buildkit.state.project import Project

_REGISTRY_PORT = 5000
_PULL_BYTES_PER_SECOND = 125e6


def _add_app(folder: Path, name: str, *more: str) -> None:
    (folder / name).mkdir(exist_ok=True)
    packages = ", ".join(f'"{each}"' for each in ("torch", "transformers", *more))
    project = f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = [{packages}]\n'
    (folder / name / "pyproject.toml").write_text(project)
    (folder / name / "main.py").write_text("import torch\n")
    if f"  {name}:" not in (folder / "matrix.yaml").read_text():
        with (folder / "matrix.yaml").open("a") as matrix:
            matrix.write(f'  {name}: {{project: {name}, ray: "2.61.0", python: "3.12"}}\n')


def _project(toolkit: Toolkit, folder: Path, relay: Relay, more: str = "") -> Path:
    """The app for the engine's own architecture, locked and rendered."""
    folder.mkdir()
    registry = f"{relay.host}/{new_prefix().partition('/')[2]}"
    (folder / "matrix.yaml").write_text(f"registry: {registry}\narchitectures: [{Engine().info.arch}]\n{more}apps:\n")
    _add_app(folder, "first")
    toolkit(folder, "lock")
    toolkit(folder, "render")
    return folder


def _by_hand(top: Path, app: Path) -> float:
    """uv in one RUN on our Ray image, pushed by buildx."""
    engine = Engine()
    ray = NOW.project(top / "torch-ray", "default, serve", f"architectures: [{engine.info.arch}]\n")
    (image,) = NOW(ray, "release", "--level", "quick", RAY).json["images"]
    project, context = Project(ray / "matrix.yaml"), ray / "context"
    context.mkdir()
    (context / "requirements.txt").write_text(locked_wheels(app / "dockerfiles/app-first"))
    shutil.copy(ROOT / "buildkit/recipes/steps/online.sh", context)
    shutil.copy(Path(__file__).with_name("baselines") / "uv-one-run.Dockerfile", context / "Dockerfile")
    timed(sys.executable, "-m", "uv", "pip", "install", "--quiet", f"--target={context / 'uv'}", uv_requirement())
    go_cold()
    with network_secrets(project.mirrors) as secret_files:
        output = {"type": "image", "name": f"{new_prefix()}/by-hand", "push": "true", "unpack": "false"}
        base = {"BASE": f"{image['repository']}@{image['digest']}"}
        started = time.monotonic()
        request = BuildRequest(context, engine.info.arch, output, base, secrets=secret_files)
        run_logged(engine, request, "by-hand", project.logs, project.progress)
        seconds = round(time.monotonic() - started, 2)
    engine.remove_image(output["name"])
    return seconds


def _from_the_network() -> int:
    """The bytes received by every interface but loopback, which is how packages arrive."""
    return sum(counted.bytes_recv for name, counted in psutil.net_io_counters(pernic=True).items() if name != "lo")


def torch_changes(top: Path) -> Figures:
    """A cold release at `quick`, and then the small changes that should cost little."""
    with Relay(_REGISTRY_PORT) as relay:
        folder = _project(NOW, top / "torch", relay)

        def release(checkout: Path, tag: str, app: str = "app-first") -> float:
            relay.reset()
            return NOW(checkout, "release", "--level", "quick", "--tag", tag, app).seconds

        go_cold()
        cold = release(folder, "cold")
        (size,) = (receipt.size for receipt in receipts(folder).values())
        figures: Figures = {"compressed_mb": round(size / 1e6), "cold_seconds": cold}

        _add_app(folder, "first", "humanize")
        seconds = release(folder, "package")
        figures["one_more_package"] = {"time": round(seconds / cold, 2), "upload": round(relay.uploaded / size, 3)}

        runner = copy_project(folder, top / "torch-runner")
        (runner / "first/main.py").write_text("import torch\n\nEDITED = True\n")
        go_cold()
        before, seconds = _from_the_network(), release(runner, "edit")
        downloaded = relay.downloaded + _from_the_network() - before
        figures["edit_with_no_state"] = {"time": round(seconds / cold, 2), "download": round(downloaded / size, 3)}

        _add_app(folder, "second", "tomli")
        release(folder, "second", "app-second")
        figures["second_app"] = {"upload": round(relay.uploaded / size, 3)}

    print(figures, file=sys.stderr, flush=True)
    for checkout in (folder, runner):
        shutil.rmtree(checkout / ".ray-buildkit")
    figures["by_hand_seconds"] = _by_hand(top, folder)
    figures["cold_over_by_hand"] = round(cold / figures["by_hand_seconds"], 2)
    go_cold()
    return figures


def _unpacked_bytes(folder: Path) -> int:
    store, total = Project(folder / "matrix.yaml").store, 0
    for receipt in receipts(folder).values():
        for layer in receipt.layers:
            with layers.unpacked(store, layer) as plain:
                while piece := plain.read(layers.CHUNK):
                    total += len(piece)
    return total


def torch_disk(top: Path) -> Figures:
    """The peak of a cold build and its test at `standard`. Nothing is uploaded, so the registry's copy is left out."""
    with Relay(_REGISTRY_PORT) as relay:
        folder = _project(NOW, top / "torch-disk", relay)
    matrix = folder / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace('"3.12"', '"3.12", test: {skip_imports: [triton]}'))
    go_cold()
    with disk_peak(folder) as peak:
        NOW(folder, "build")
        NOW(folder, "smoke")
    unpacked = _unpacked_bytes(folder)
    shutil.rmtree(folder)
    go_cold()
    return {"peak_gb": round(peak.bytes / 1e9, 1), "over_unpacked": round(peak.bytes / unpacked, 1)}


def torch_pull(top: Path) -> Figures:
    """`docker pull` at 125 MB/s, with unpacking: our zstd against the earlier release's default."""

    def seconds(toolkit: Toolkit) -> float:
        with Relay(_REGISTRY_PORT) as relay:
            more = "compression: zstd\n" if toolkit is NOW else ""
            folder = _project(toolkit, top / f"torch-pull-{toolkit.name}", relay, more)
            (image,) = toolkit(folder, "release", "--level", "quick").json["images"]
            shutil.rmtree(folder)
            go_cold()
            relay.bytes_per_second = _PULL_BYTES_PER_SECOND
            reference = f"{image['repository']}@{image['digest']}"
            pulled = timed("docker", "pull", "--quiet", reference)
        Engine().remove_image(reference)
        return pulled.seconds

    return against_earlier({each.name: seconds(each) for each in both(top)})
