"""Run a project's own tool on this machine."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.errors import NotReady
from buildkit.util import network, processes, settings

_SECONDS = 1800


@dataclass(frozen=True)
class Tools:
    """What uv, Poetry and PDM are run with."""

    interpreter: str
    """A Python of the image's minor version."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The mirrors and proxies, from `Mirrors.variables`."""
    dynamic: Sequence[str] = ()
    """The packages whose build backend must be asked again, since a cache may hold an old answer."""

    def fetched(self, program: str, *requirements: str) -> list[str]:
        """Return the command that runs a program from uv's cache, where it is installed first if need be."""
        from uv import find_uv_bin

        command = [find_uv_bin(), "tool", "run", "--quiet", "--no-config", f"--python={sys.executable}"]
        command += [f"--from={requirements[0]}", *(f"--with={each}" for each in requirements[1:])]
        done = self.run([*command, "python", "-c", "import sys; print(sys.prefix)"], Path.home(), self.environment)
        if done.code != 0:
            raise NotReady(
                f"the project needs {requirements[0]}, which could not be installed.\n{last_lines(done)}",
                f"Check the network and indexes.python, or install {' with '.join(requirements)} yourself.",
            )
        return [str(Path(done.stdout.strip(), "bin", program))]

    def run(self, command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> processes.Finished:
        """Run a command with the user's own settings, as they would."""
        environment = {name: value for name, value in os.environ.items() if name not in ("UV_FROZEN", "UV_LOCKED")}
        if bundle := settings.ca_bundle():
            environment |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(bundle.absolute()))
        environment |= {"NO_COLOR": "1", "UV_PYTHON_DOWNLOADS": "never", **variables}
        given = {name: value for name, value in environment.items() if value or name not in variables}
        name = Path(command[0]).name
        return network.run(name, lambda: processes.run(command, cwd=folder, env=given, timeout=_SECONDS, terminal=True))


def last_lines(done: processes.Finished) -> str:
    """Return the end of what a tool said."""
    return "\n".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-8:])
