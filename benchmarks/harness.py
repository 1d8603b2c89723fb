"""Timing the toolkit as a user runs it."""

import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from buildkit.docker.engine import Engine
from buildkit.lock.files import DEPENDENCIES, EXTRA
from buildkit.lock.files import RAY as RAY_LIST
from buildkit.runtime.lab import LAST_TESTED
from buildkit.state.project import Project
from buildkit.state.receipts import Receipt
from tests.support import servers

ROOT = Path(__file__).parent.parent
EARLIER = "65945cb"
RAY = "ray-2.61.0-py312-cpu"
ARCHS = ("amd64", "arm64")
Figures = dict[str, Any]


@dataclass(frozen=True)
class Run:
    seconds: float
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def timed(
    *command: object, cwd: Path = ROOT, env: Mapping[str, str] | None = None, statuses: Container[int] = (0,)
) -> Run:
    started = time.monotonic()
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode not in statuses:
        sys.exit(f"{command} failed:\n{done.stdout}")
    return Run(round(time.monotonic() - started, 2), done.stdout)


@dataclass(frozen=True)
class Toolkit:
    """One version of ray-buildkit."""

    name: str
    source: Path
    python: Path
    """That of a virtual environment with this version's dependencies."""

    def __call__(self, folder: Path, *arguments: object) -> Run:
        return self.plain(folder, *arguments, "--json")

    def plain(self, folder: Path, *arguments: object, statuses: Container[int] = (0,)) -> Run:
        command = [self.python, "-P", "-m", "buildkit", *arguments]
        return timed(*command, cwd=folder, env={"PYTHONPATH": str(self.source)}, statuses=statuses)

    def project(self, folder: Path, extras: str = "default", more: str = "") -> Path:
        """Ray 2.61.0 and the example operator, locked and rendered."""
        shutil.copytree(self.source / "examples/operator", folder / "operator")
        (folder / "matrix.yaml").write_text(
            f"registry: {new_prefix()}\noperator: {{version: v0.1.0, source: operator}}\n"
            f"{more}ray:\n  versions: 2.61.0\n  python: 3.12\n  extras: [{extras}]\n"
        )
        self(folder, "lock")
        self(folder, "render")
        return folder


NOW = Toolkit("now", ROOT, Path(sys.executable))


@cache
def both(top: Path) -> tuple[Toolkit, Toolkit]:
    """This checkout, and the commit that it is measured against."""
    folder = top / EARLIER
    folder.mkdir()
    timed("git", "archive", "--output", top / "earlier.tar", EARLIER)
    timed("tar", "--extract", "--file", top / "earlier.tar", cwd=folder)
    uv, venv = (sys.executable, "-m", "uv", "--quiet"), top / f"{EARLIER}-venv"
    timed(*uv, "venv", "--python", sys.executable, venv)
    timed(*uv, "pip", "install", "--compile-bytecode", "--python", venv / "bin/python", "--editable", folder)
    timed(sys.executable, "-m", "compileall", "-q", folder / "buildkit", ROOT / "buildkit")
    return NOW, Toolkit(EARLIER, folder, venv / "bin/python")


def in_turns(ways: Mapping[str, Callable[[], float]], rounds: Mapping[str, int]) -> dict[str, float]:
    """The median seconds of each way. They take turns, so that a slow minute of the machine meets them all."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for turn in range(max(rounds.values())):
        for name, way in ways.items():
            if turn < rounds[name]:
                seconds[name].append(way())
                print(f"{name}: {seconds[name][-1]} s", file=sys.stderr, flush=True)
    return {name: round(statistics.median(each), 2) for name, each in seconds.items()}


def against_earlier(seconds: Mapping[str, float]) -> Figures:
    return {"seconds": dict(seconds), "ratio": round(seconds[NOW.name] / seconds[EARLIER], 2)}


def new_prefix() -> str:
    return f"localhost:5000/bench-{secrets.token_hex(3)}"


@contextmanager
def own_registry(top: Path) -> Iterator[servers.Registry]:
    """An empty registry, whose content is deleted afterwards."""
    with tempfile.TemporaryDirectory(dir=top) as folder, servers.registry(Path(folder)) as registry:
        yield registry


def receipts(folder: Path) -> dict[str, Receipt]:
    return {receipt.target: receipt for receipt in Project(folder / "matrix.yaml").receipts.all()}


def locked_wheels(folder: Path) -> str:
    """The wheels of the lock in a folder, as one requirements file."""
    return "".join((folder / name).read_text() for name in (DEPENDENCIES, RAY_LIST, EXTRA) if (folder / name).exists())


def uv_requirement() -> str:
    """The uv that our builds use."""
    lines = (ROOT / "buildkit/recipes/steps/tools.txt").read_text().splitlines()
    return next(line.split()[0] for line in lines if line.startswith("uv=="))


def unload() -> None:
    """Take from the engine the layers that the last smoke test left."""
    for arch in ARCHS:
        Engine().remove_image(f"{LAST_TESTED}:{arch}")


def go_cold() -> None:
    """Empty the builder's cache too: layers and downloads. The base image stays, for all sides alike."""
    unload()
    timed("docker", "buildx", "prune", "--all", "--force")


def copy_project(source: Path, folder: Path) -> Path:
    """Matrix, locks and sources, with new file times and no store."""
    return shutil.copytree(source, folder, ignore=shutil.ignore_patterns(".ray-buildkit"), copy_function=shutil.copy)
