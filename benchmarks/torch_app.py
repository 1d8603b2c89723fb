"""An app with torch and transformers, of about 3.4 GB. Each measure needs about 40 GB of free disk."""

import shutil
import sys
import time
from pathlib import Path

import psutil

from benchmarks.harness import (
    EARLIER,
    NOW,
    RAY,
    ROOT,
    Figures,
    Run,
    Toolkit,
    both,
    copy_project,
    go_cold,
    in_turns,
    locked_wheels,
    own_registry,
    receipts,
    timed,
    uv_requirement,
)
from benchmarks.meters import Relay, disk_peak, memory_peak
from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.state.project import Project
from tests.support.servers import Registry

PACKAGES = ("torch", "transformers")
_PULL_BYTES_PER_SECOND = 125e6


def _relay_to(registry: Registry) -> Relay:
    return Relay(int(registry.host.partition(":")[2]))


def _add_app(folder: Path, name: str, *more: str) -> None:
    (folder / name).mkdir(exist_ok=True)
    packages = ", ".join(f'"{each}"' for each in (*PACKAGES, *more))
    project = f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = [{packages}]\n'
    (folder / name / "pyproject.toml").write_text(project)
    (folder / name / "main.py").write_text("import torch\n")
    if f"  {name}:" not in (folder / "matrix.yaml").read_text():
        with (folder / "matrix.yaml").open("a") as matrix:
            matrix.write(f'  {name}: {{project: {name}, ray: "2.61.0", python: "3.12"}}\n')


def _project(toolkit: Toolkit, folder: Path, relay: Relay, more: str = "") -> Path:
    """The app for the engine's own architecture, locked and rendered."""
    folder.mkdir()
    registry = f"{relay.host}/bench"
    (folder / "matrix.yaml").write_text(f"registry: {registry}\narchitectures: [{Engine().info.arch}]\n{more}apps:\n")
    _add_app(folder, "first")
    toolkit(folder, "lock")
    toolkit(folder, "render")
    return folder


def _by_hand(top: Path, app: Path, relay: Relay) -> float:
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
        output = {"type": "image", "name": f"{relay.host}/by-hand", "push": "true", "unpack": "false"}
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


def _release(toolkit: Toolkit, folder: Path, tag: str, app: str = "app-first") -> Run:
    return toolkit(folder, "release", "--level", "quick", "--tag", tag, app)


def _promotion(top: Path, source: str) -> Figures:
    """Between two registries, each time into an empty one. The two ways take turns."""
    peaks = []

    def ours() -> float:
        with own_registry(top) as registry, memory_peak() as memory:
            peaks.append(memory)
            return NOW(top, "promote", source, f"{registry.host}/copy").seconds

    def crane() -> float:
        with own_registry(top) as registry:
            return timed("crane", "copy", source, f"{registry.host}/copy:cold").seconds

    seconds = in_turns({NOW.name: ours, "crane": crane}, {NOW.name: 2, "crane": 2})
    ratio, peak = seconds[NOW.name] / seconds["crane"], max(each.bytes for each in peaks)
    return {"seconds": seconds, "ratio": round(ratio, 2), "peak_memory_mb": round(peak / 1e6)}


def _ours(top: Path, folder: Path) -> Figures:
    with own_registry(top) as registry, _relay_to(registry) as relay:
        _project(NOW, folder, relay)
        go_cold()
        with disk_peak(without=registry.folder) as disk, memory_peak() as memory:
            cold = _release(NOW, folder, "cold")
        (size,) = (receipt.size for receipt in receipts(folder).values())
        figures: Figures = {
            "compressed_mb": round(size / 1e6),
            "cold_seconds": cold.seconds,
            "peak_disk_over_compressed": round(disk.bytes / size, 2),
            "peak_memory_mb": round(memory.bytes / 1e6),
        }

        def change(checkout: Path, tag: str, app: str = "app-first") -> Figures:
            relay.reset()
            before, seconds = _from_the_network(), _release(NOW, checkout, tag, app).seconds
            downloaded = relay.downloaded + _from_the_network() - before
            return {
                "seconds": seconds,
                "upload": round(relay.uploaded / size, 3),
                "download": round(downloaded / size, 3),
            }

        _add_app(folder, "first", "humanize")
        figures["one_more_package"] = change(folder, "package")
        runner = copy_project(folder, top / "torch-runner")
        (runner / "first/main.py").write_text("import torch\n\nEDITED = True\n")
        go_cold()
        figures["edit_with_no_state"] = change(runner, "edit")
        _add_app(folder, "second", "tomli")
        figures["second_app"] = change(folder, "second", "app-second")
        for checkout in (folder, runner):
            shutil.rmtree(checkout / ".ray-buildkit")
        (image,) = cold.json["images"]
        figures["promote"] = _promotion(top, f"{image['repository'].replace(relay.host, registry.host)}:cold")
    return figures


def _earlier(top: Path) -> Figures:
    _, toolkit = both(top)
    with own_registry(top) as registry, _relay_to(registry) as relay:
        folder = _project(toolkit, top / "torch-earlier", relay)
        go_cold()
        cold = _release(toolkit, folder, "cold").seconds
        _add_app(folder, "first", "humanize")
        figures = {"cold_seconds": cold, "one_more_package_seconds": _release(toolkit, folder, "package").seconds}
    shutil.rmtree(folder)
    return figures


def torch_app(top: Path) -> Figures:
    """A cold release at `quick`, the small changes that should cost little, and a promotion."""
    figures = _ours(top, top / "torch")
    print(figures, file=sys.stderr, flush=True)
    figures[EARLIER] = earlier = _earlier(top)
    added = figures["one_more_package"]
    added["ratio"] = round(added["seconds"] / earlier["one_more_package_seconds"], 2)
    with own_registry(top) as registry, _relay_to(registry) as relay:
        figures["by_hand_seconds"] = _by_hand(top, top / "torch", relay)
    figures["cold_over_by_hand"] = round(figures["cold_seconds"] / figures["by_hand_seconds"], 2)
    go_cold()
    return figures


def torch_pull(top: Path) -> Figures:
    """`docker pull` at 125 MB/s, with unpacking."""

    def seconds(compression: str) -> float:
        with own_registry(top) as registry, _relay_to(registry) as relay:
            folder = _project(NOW, top / f"torch-{compression}", relay, f"compression: {compression}\n")
            (image,) = _release(NOW, folder, "cold").json["images"]
            shutil.rmtree(folder)
            go_cold()
            relay.bytes_per_second = _PULL_BYTES_PER_SECOND
            reference = f"{image['repository']}@{image['digest']}"
            pulled = timed("docker", "pull", "--quiet", reference)
        Engine().remove_image(reference)
        return pulled.seconds

    return {"seconds": {compression: seconds(compression) for compression in ("gzip", "zstd")}}
