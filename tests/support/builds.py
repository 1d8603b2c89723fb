"""Fixtures that build with the real engine."""

import json
import os
import secrets
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from buildkit.docker.engine import Engine
from buildkit.errors import NotReady
from buildkit.state.project import Project
from buildkit.util.arch import ARCHITECTURES, MACHINE
from tests.support import images
from tests.support.tools import ROOT, cli, need, run

RAY = "ray-2.61.0-py312-cpu"


@pytest.fixture(scope="session")
def engine():
    found = Engine()
    try:
        _ = found.info
    except NotReady:
        need(False, "a Docker engine")
    return found


@pytest.fixture(scope="session")
def native(engine):
    return engine.info.arch


@pytest.fixture(scope="session")
def foreign(native):
    return next(arch for arch in ARCHITECTURES if arch != native)


def need_sandbox():
    need("ray-buildkit-" in os.environ.get("DOCKER_HOST", ""), "the private engine (scripts/sandbox run make test)")


@pytest.fixture
def container_builder(engine):
    """A builder of the test's own, whose caches are cold."""
    need_sandbox()
    name, image = f"test-{secrets.token_hex(4)}", run(ROOT / "scripts/builder-image").stdout.strip()
    options = ["--driver=docker-container", f"--driver-opt=image={image}", "--driver-opt=network=host"]
    try:
        run("docker", "buildx", "create", f"--name={name}", *options, "--bootstrap")
        yield name
    finally:
        run("docker", "buildx", "rm", name, status=None)


@contextmanager
def without_qemu(arch):
    need_sandbox()
    entry = Path(f"/proc/sys/fs/binfmt_misc/qemu-{MACHINE[arch]}")
    entry.write_text("0")
    try:
        yield
    finally:
        entry.write_text("1")


def tiny_operator(folder, registry, body="", more=""):
    """A project whose operator is a few lines of Go, which compile in seconds."""
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src/go.mod").write_text("module tiny\n\ngo 1.22\n")
    (folder / "src/main.go").write_text(
        f'package main\n\nimport "runtime"\n\nfunc main() {{ println(runtime.GOARCH); {body} }}\n'
    )
    (folder / "matrix.yaml").write_text(f"registry: {registry}\n{more}operator: {{version: v1.0.0, source: src}}\n")
    return folder / "matrix.yaml"


@pytest.fixture(scope="session")
def _tiny_lock(tmp_path_factory, engine):
    matrix = tiny_operator(tmp_path_factory.mktemp("tiny"), "localhost:5000")
    cli("lock", "-f", matrix)
    return matrix.parent / "dockerfiles"


@pytest.fixture
def tiny_lock(_tiny_lock, tmp_path):
    """Put the lock of `tiny_operator` into the test's folder, which saves resolving Go again."""
    shutil.copytree(_tiny_lock, tmp_path / "dockerfiles")


def built(folder, ray, *arguments, top=""):
    path = folder / "matrix.yaml"
    path.write_text(f"{top}\nray: {ray}\n")
    for command in (["lock"], ["render"], ["build", *arguments]):
        cli(*command, "-f", path)
    return Project(path)


@dataclass
class Released:
    project: Project
    command: Path
    record: dict

    def half(self, arch, image=RAY):
        return self.project.receipts.get(f"{image}-{arch}").image

    def read(self, arch, path, image=RAY):
        return images.read(self.project.store, self.half(arch, image), path)

    def variant(self, arch, members=None, image=RAY, **settings):
        """One half with a layer on top or other settings, pushed; its reference."""
        made = images.make(
            self.project.store, arch, *filter(None, [members]), parent=self.half(arch, image), **settings
        )
        return images.push(
            self.project.store, f"{self.project.matrix.registry}/ray:variant-{secrets.token_hex(4)}", made
        )


@pytest.fixture(scope="session")
def released(tmp_path_factory, engine, registry):
    """Ray and the example operator, released from an empty folder by the wheel in a clean environment."""
    top = tmp_path_factory.mktemp("release")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    run(*uv, "build", "--wheel", "--out-dir", top, ROOT)
    run(*uv, "venv", "--python", sys.executable, top / "venv")
    run(*uv, "pip", "install", "--compile-bytecode", "--python", top / "venv/bin/python", next(top.glob("*.whl")))
    command, folder = top / "venv/bin/ray-buildkit", top / "mes images, été"
    folder.mkdir()
    run(command, "init", "--registry", f"{registry.host}/e2e", cwd=folder)

    shutil.copytree(ROOT / "examples/operator", folder / "operator")
    matrix = folder / "matrix.yaml"
    text = matrix.read_text().replace("[default]", "[default, serve]")
    matrix.write_text(text + "operator: {version: v0.1.0, source: operator}\n")
    record = json.loads(run(command, "release", "--json", cwd=folder).stdout)
    return Released(Project(matrix), command, record)
