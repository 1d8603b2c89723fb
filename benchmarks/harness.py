"""Timing the toolkit as a user runs it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
TOOLKIT = [sys.executable, "-m", "buildkit"]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def timed(*command: object, cwd: Path = ROOT) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        started = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()}")
        return Run(round(seconds, 2), round(usage.ru_maxrss / 1024, 1), output.read())


def toolkit(folder: Path, *arguments: object) -> Run:
    return timed(*TOOLKIT, *arguments, "--json", cwd=folder)


def go_cold() -> None:
    """Empty the builder's cache: layers, and downloads too. The base image stays, for both sides alike."""
    timed("docker", "buildx", "prune", "--all", "--force")


def copy_project(source: Path, folder: Path) -> Path:
    """Matrix, locks and sources, with new file times and no store."""
    return shutil.copytree(source, folder, ignore=shutil.ignore_patterns(".ray-buildkit"), copy_function=shutil.copy)
