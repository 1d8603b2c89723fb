"""The programs in payloads/ need only Python, so these tests run them here in place of a container."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.docker.engine import Outcome
from buildkit.runtime.lab import Container, LoadedImage
from tests.support import applications, images
from tests.support.packages import put


@dataclass
class LocalEngine:
    folder: Path
    site: Path

    def execute(self, container, command, timeout, stdin):
        assert command[0] == "python"
        env = {"PYTHONPATH": str(self.site), "PATH": f"{Path(sys.executable).parent}:/bin"}
        streams = {"input": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([sys.executable, *command[1:]], cwd=self.folder, env=env, **streams)
        return Outcome(done.returncode, done.stdout.decode())


@pytest.fixture
def shell(tmp_path, store):
    def shell(entry="", files=None, site=None):
        folder = tmp_path / "shop"
        image = applications.planned(folder, f"workdir: {folder}\n{entry}", files)
        source = applications.source(store, images.make(store, "amd64", images.ray_layer("amd64")), image, {})
        engine = LocalEngine(folder, put(tmp_path / "site", site or {}))
        return Shell(LoadedImage(ScannedImage.read(source), "", "native"), Container(engine, "", "shell"))

    return shell
