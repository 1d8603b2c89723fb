"""The images that hold Kubernetes' programs. Each is built when it is first needed, and the engine keeps it."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BuildkitError, NotReady
from buildkit.lock.base import Bases
from buildkit.recipes import tools
from buildkit.recipes.dockerfile import Copy, Needs, Stage, text_of
from buildkit.util import files
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors


class Unavailable(NotReady):
    """The programs cannot be had for this machine."""


def programs(prefix: str, then: str) -> Stage:
    """Return the stage that installs an image's conda packages under `prefix`, and then runs a command in its bin/."""
    install = f"python3 /steps/install_conda.py /lock/conda.txt $BUILDARCH {prefix}"
    run = tools.online(f"{install} && cd {prefix}/bin && {then}", cached=True)
    return Stage("programs", tools.TOOLS, [Copy(["conda.txt"], "/lock/"), "ARG BUILDARCH", run])


@dataclass(frozen=True)
class HelperImages:
    """Builds them for the engine's own architecture."""

    engine: Engine
    base: str
    mirrors: Mirrors
    logs: Path
    progress: Progress
    _building: threading.Lock = field(default_factory=threading.Lock)

    def ensure(self, stage: Stage, packages: Sequence[str]) -> str:
        """Return the image that a stage makes of these conda packages. It is never published."""
        scripts = {name: tools.scripts()[name] for name in Needs.of(stage).steps}
        fingerprint = files.hash_value([text_of(stage), scripts, list(packages), self.base])
        image = f"ray-buildkit.invalid/{stage.name}:{fingerprint[:16]}"
        with self._building:
            if not self.engine.has_image(image):
                self._build(stage, image, self._solve(packages))
        return image

    def _solve(self, packages: Sequence[str]) -> str:
        from buildkit.lock import conda  # the solver takes a while to import

        arch = self.engine.info.arch
        try:
            records = conda.Conda(self.mirrors.conda).solve(list(packages), arch, Bases(self.progress).glibc(self.base))
        except BuildkitError as error:
            raise Unavailable(error.cause, error.remedy) from None
        if records is None:
            raise Unavailable(
                f"the conda channel lacks one of these for {arch}: {', '.join(packages)}.",
                "Use a channel that has them. `e2e` can also test on a cluster of your own, with --context.",
            )
        return conda.listing({arch: records})

    def _build(self, stage: Stage, image: str, listing: str) -> None:
        with tempfile.TemporaryDirectory() as scratch, network_secrets(self.mirrors) as secrets:
            folder, contexts = tools.write_build(Path(scratch), stage, {"conda.txt": listing})
            output, arguments = {"type": "docker", "name": image}, {"BASE": Bases(self.progress).find(self.base).pinned}
            request = BuildRequest(folder, self.engine.info.arch, output, arguments, contexts, secrets)
            run_logged(self.engine, request, stage.name, self.logs, self.progress)
