"""What a user waits for: a plan, a smoke test, a whole release, and a small change."""

import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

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
    in_turns,
    new_prefix,
    timed,
    unload,
)
from buildkit.state.project import Project
from tests.support import images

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


def smoke(top: Path) -> Figures:
    def seconds(toolkit: Toolkit) -> float:
        folder = _default_matrix(toolkit, top / f"smoke-{toolkit.name}")
        toolkit(folder, "build", RAY)
        unload()
        return toolkit(folder, "smoke", RAY).seconds

    return against_earlier({each.name: seconds(each) for each in both(top)})


def make_images(top: Path) -> Figures:
    def seconds(toolkit: Toolkit) -> float:
        folder = _default_matrix(toolkit, top / f"images-{toolkit.name}")
        go_cold()
        return toolkit(folder, "release").seconds

    return against_earlier({each.name: seconds(each) for each in both(top)})


def one_more_package(top: Path) -> Figures:
    """Each round adds another package, so that the builder has never seen that layer."""

    def prepared(toolkit: Toolkit) -> partial[float]:
        folder = toolkit.project(top / f"package-{toolkit.name}")
        toolkit(folder, "build", RAY)
        return partial(seconds, toolkit, folder, (folder / "matrix.yaml").read_text(), ["tomli", "iniconfig", "mdurl"])

    def seconds(toolkit: Toolkit, folder: Path, matrix: str, packages: list[str]) -> float:
        (folder / "matrix.yaml").write_text(f"{matrix}  pip: {packages.pop()}\n")
        toolkit(folder, "lock")
        toolkit(folder, "render")
        return toolkit(folder, "build", RAY).seconds

    ways = {each.name: prepared(each) for each in both(top)}
    return against_earlier(in_turns(ways, dict.fromkeys(ways, 3)))


def edited_line(top: Path) -> Figures:
    folder = copy_project(ROOT / "examples/app", top / "app")
    shutil.rmtree(folder / "dockerfiles", ignore_errors=True)
    release = partial(NOW, folder, "release", "--level", "quick", "--registry", new_prefix(), "--tag")
    go_cold()
    cold, edits = release("cold").seconds, []
    for number in range(3):
        with (folder / "src/greeter/api.py").open("a") as source:
            source.write(f"EDIT = {number}\n")
        edits.append(release(f"edit-{number}").seconds)
    edit = statistics.median(edits)
    return {"seconds": {"cold": cold, "edit": edit}, "ratio": round(edit / cold, 2)}


def edited_line_at_standard(top: Path) -> Figures:
    """One edited line of the example app, to published tags, with both architectures run."""

    def seconds(toolkit: Toolkit) -> float:
        folder = copy_project(toolkit.source / "examples/app", top / f"app-{toolkit.name}")
        shutil.rmtree(folder / "dockerfiles", ignore_errors=True)
        release = partial(toolkit, folder, "release", "--registry", new_prefix(), "--tag")
        release("first")
        with (folder / "src/greeter/api.py").open("a") as source:
            source.write("EDIT = 1\n")
        return release("edit").seconds

    return against_earlier({each.name: seconds(each) for each in both(top)})
