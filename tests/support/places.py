"""This machine, in place of a container or a Pod. Many payloads need only Python."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.docker.engine import CommandResult
from buildkit.runtime.places import Place
from buildkit.util import processes


@dataclass
class ThisMachine(Place):
    folder: Path
    env: dict = field(default_factory=dict)

    def execute(self, command, timeout, stdin=b""):
        words = list(command)
        if words[0] == "python":  # Tests offer their packages through PYTHONPATH, which -I would ignore.
            words = [sys.executable, *(word for word in words[1:] if word != "-I")]
        env = {"PATH": f"{Path(sys.executable).parent}:/bin", **self.env}
        done = processes.run(words, timeout=timeout, stdin=stdin, env=env, cwd=self.folder, one_stream=True)
        return CommandResult(done.code, done.stdout)
