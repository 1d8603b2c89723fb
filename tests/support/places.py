"""This machine, in place of a container or a Pod. Many payloads need only Python."""

import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.docker.engine import Outcome
from buildkit.runtime.places import Place


@dataclass
class ThisMachine(Place):
    folder: Path
    env: dict = field(default_factory=dict)

    def execute(self, command, timeout, stdin=b""):
        assert command[0] == "python"
        words = [word for word in command[1:] if word != "-I"]  # Tests offer their packages through PYTHONPATH.
        env = {"PATH": f"{Path(sys.executable).parent}:/bin", **self.env}
        streams = {"input": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([sys.executable, *words], cwd=self.folder, env=env, **streams)
        return Outcome(done.returncode, done.stdout.decode())
