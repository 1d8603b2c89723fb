"""What a user waits for: a plan, a release with nothing to do, and all of `make images`."""

import statistics
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    EARLIER,
    NOW,
    ROOT,
    Figures,
    Toolkit,
    against_earlier,
    both,
    copy_project,
    go_cold,
    in_turns,
    new_prefix,
    own_registry,
    timed,
)
from buildkit.state.project import Project
from tests.support import images
from tests.support.layer_search import requests_for_layers

# The least that any command which reads a matrix must do.
_LIBRARIES = "import click, pydantic, ruamel.yaml\nclass One(pydantic.BaseModel): key: int = pydantic.Field(1)"


def plan(top: Path) -> Figures:
    def seconds(toolkit: Toolkit) -> float:
        return toolkit(toolkit.source, "plan").seconds

    ways = {each.name: partial(seconds, each) for each in both(top)}
    ways["libraries alone"] = lambda: timed(sys.executable, "-c", _LIBRARIES).seconds
    figures, large = against_earlier(in_turns(ways, dict.fromkeys(ways, 9))), top / "plan"
    large.mkdir()
    for targets in (2000, 8000):
        versions = [f"2.{100 + number}.0" for number in range(targets // 8)]
        (large / "matrix.yaml").write_text(f"ray: {{versions: {versions}, python: [3.10, 3.11, 3.12, 3.13]}}")
        figures[f"seconds_for_{targets}_targets"] = statistics.median(NOW(large, "plan").seconds for _ in range(3))
    return figures


def _default_matrix(toolkit: Toolkit, folder: Path) -> Path:
    for name in ("dockerfiles", "examples"):
        copy_project(toolkit.source / name, folder / name)
    matrix = (toolkit.source / "matrix.yaml").read_text()
    (folder / "matrix.yaml").write_text(matrix.replace("localhost:5000", new_prefix()))
    return folder


def noop_release(top: Path) -> Figures:
    """The default matrix. Its images are small stand-ins: a release with nothing to do reads no layer."""
    folder = _default_matrix(NOW, top / "noop")
    images.fill(Project(folder / "matrix.yaml"), layers=6)
    NOW(folder, "release")
    runs = [NOW(folder, "release") for _ in range(3)]
    written = sum(change["written"] for run in runs for image in run.json["images"] for change in image["changes"])
    return {"seconds": statistics.median(run.seconds for run in runs), "tags_written": written}


def make_images(top: Path) -> Figures:
    """Typed in a fresh clone, with no cache of any tool. Only the engine runs already, for both sides alike."""

    def seconds(toolkit: Toolkit) -> float:
        folder, cache = top / f"clone-{toolkit.name}", top / f"cache-{toolkit.name}"
        timed("git", "clone", "--quiet", ROOT, folder)
        timed("git", "checkout", "--quiet", "HEAD" if toolkit is NOW else EARLIER, cwd=folder)
        go_cold()
        new_machine = {"XDG_CACHE_HOME": str(cache), "RAY_BUILDKIT_REGISTRY": new_prefix(), "MAKEFLAGS": "", "ARGS": ""}
        return timed("make", "images", cwd=folder, env=new_machine).seconds

    return against_earlier({each.name: seconds(each) for each in both(top)})


def layer_search(top: Path) -> Figures:
    """The registry requests with which a new machine looks for the layers of a matrix's apps."""
    with own_registry(top) as registry:
        counts = {apps: requests_for_layers(top / f"search-{apps}", registry.host, apps) for apps in (2, 20)}
    return {"requests": counts, "ratio": round(counts[20] / counts[2], 1)}
