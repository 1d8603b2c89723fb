"""Running the toolkit and other programs."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from buildkit import lock
from buildkit.cli import main
from buildkit.lock import files
from buildkit.matrix.planner import make_plan
from buildkit.matrix.read import loads

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "buildkit"]


def need(condition, what):
    """A missing service skips a test on a developer's machine, and fails it in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}; `make test` sets that up")


def program(name):
    need(shutil.which(name), name)
    return name


def run(*command, status=0, env=None, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert status is None or done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def interruptible(command, **options):
    """Start a process as a terminal would. A background job ignores SIGINT, nohup SIGHUP, and both hand that down."""
    inherited = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGINT, signal.SIGHUP)}
    try:
        return subprocess.Popen(command, **options)
    finally:
        for each, handler in inherited.items():
            signal.signal(each, handler)


def cli(*arguments, status=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def plan_of(text):
    return make_plan(loads(text, Path("matrix.yaml")))


def failed(results):
    """check -> detail, from results as JSON."""
    return {result["check"]: result["detail"] for result in results if result["status"] == "failed"}


def crane_list(reference):
    """architecture -> digest, as an independent client sees them."""
    entries = json.loads(run(program("crane"), "manifest", reference).stdout)["manifests"]
    return {e["platform"]["architecture"]: e["digest"] for e in entries if e["platform"]["os"] == "linux"}


def copy_lock(name, folder):
    """Copy one of the repository's own generated folders, at revision 0."""
    shutil.copytree(ROOT / "dockerfiles" / name, folder)
    shutil.copytree(ROOT / "dockerfiles/steps", folder.parent / "steps", dirs_exist_ok=True)
    found, _ = files.read(folder)
    resolved = {key: value for key, value in found.resolved.items() if not key.startswith("revision")}
    files.write(folder, replace(found, resolved=resolved))
    return folder


def as_if_locked_today(project):
    """Make a stored project's locks current, with no index and no new revision."""
    for image in project.plan.images:
        state = lock.inspect(project, image)
        files.write(project.folder(image), replace(state.lock, inputs=state.inputs, generation=files.GENERATION))
    return project


def locked_project(folder, extra="", registry="localhost:5000"):
    """A project of one Ray image, with the repository's own lock."""
    copy_lock("ray-2.61.0-py312-cpu", folder / "dockerfiles/ray-2.61.0-py312-cpu")
    path = folder / "matrix.yaml"
    path.write_text(
        f"registry: {registry}\nray:\n  versions: 2.61.0\n  python: 3.12\n  extras: [default, serve]\n{extra}"
    )
    return path
