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
from buildkit.recipes import templating
from buildkit.util import files
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors


class Unavailable(NotReady):
    """The programs cannot be had for this machine."""


@dataclass(frozen=True)
class HelperImages:
    """Builds them for the engine's own architecture."""

    engine: Engine
    base: str
    mirrors: Mirrors
    logs: Path
    progress: Progress
    _building: threading.Lock = field(default_factory=threading.Lock)

    def ensure(self, name: str, packages: Sequence[str], /, **values: object) -> str:
        """Return the image that NAME.Dockerfile.j2 in this folder makes of these conda packages."""
        dockerfile = templating.template(f"{name}.Dockerfile.j2", values, Path(__file__).parent)
        contents = {"Dockerfile": dockerfile, **templating.steps(templating.COMMON_STEPS)}
        image = f"ray-buildkit.invalid/{name}:{files.hash_value([contents, list(packages), self.base])[:16]}"
        with self._building:
            if not self.engine.has_image(image):
                self._build(name, image, contents | {"conda.txt": self._solve(packages)})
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

    def _build(self, name: str, image: str, contents: dict[str, str]) -> None:
        with tempfile.TemporaryDirectory() as folder, network_secrets(self.mirrors) as secrets:
            for path, text in contents.items():
                files.write_atomic(Path(folder, path), text)
            output, arguments = {"type": "docker", "name": image}, {"BASE": Bases(self.progress).find(self.base).pinned}
            request = BuildRequest(Path(folder), self.engine.info.arch, output, arguments, secrets=secrets)
            run_logged(self.engine, request, name, self.logs, self.progress)
