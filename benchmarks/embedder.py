"""The life of examples/embedder, for both architectures, against the earlier release."""

import shutil
from functools import partial
from pathlib import Path

from benchmarks.harness import Figures, Toolkit, against_earlier, both, copy_project, go_cold, in_turns, new_prefix


def _copy(toolkit: Toolkit, top: Path) -> Path:
    """The matrix and the manifests name a repository that has nothing to reuse."""
    folder, prefix = copy_project(toolkit.source / "examples/embedder", top / f"embedder-{toolkit.name}"), new_prefix()
    for path in folder.rglob("*.yaml"):
        path.write_text(path.read_text().replace("localhost:5000", prefix))
    return folder


def _lock_anew(toolkit: Toolkit, folder: Path) -> float:
    for made in ("dockerfiles", ".ray-buildkit"):
        shutil.rmtree(folder / made, ignore_errors=True)
    return toolkit(folder, "lock").seconds


def _outdated(toolkit: Toolkit, folder: Path) -> float:
    return toolkit.plain(folder, "outdated", statuses=(0, 1)).seconds


def _build_test_and_edit(toolkit: Toolkit, folder: Path) -> dict[str, float]:
    release = partial(toolkit, folder, "release", "--tag")

    def edited(tag: str, *arguments: str) -> float:
        with (folder / "src/embedder/embed.py").open("a") as source:
            source.write(f"EDIT = {tag!r}\n")
        return release(tag, *arguments).seconds

    toolkit(folder, "render")
    go_cold()
    seconds = {"build": toolkit(folder, "build").seconds, "smoke": toolkit(folder, "smoke").seconds}
    release("first")
    seconds["edit_at_standard"] = edited("standard")
    seconds["edit_at_quick"] = edited("quick", "--level", "quick")
    toolkit.plain(folder, "run", "--", "true")
    seconds["run_again"] = toolkit.plain(folder, "run", "--", "true").seconds
    return seconds


def embedder(top: Path) -> Figures:
    folders = {each: _copy(each, top) for each in both(top)}
    for toolkit, folder in folders.items():
        _lock_anew(toolkit, folder)  # which warms the caches
    figures = {}
    for name, command in (("lock", _lock_anew), ("outdated", _outdated)):
        ways = {toolkit.name: partial(command, toolkit, folder) for toolkit, folder in folders.items()}
        figures[name] = against_earlier(in_turns(ways, dict.fromkeys(ways, 3)))
    sides = {toolkit.name: _build_test_and_edit(toolkit, folder) for toolkit, folder in folders.items()}
    for step in next(iter(sides.values())):
        figures[step] = against_earlier({name: seconds[step] for name, seconds in sides.items()})
    return figures
