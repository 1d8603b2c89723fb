"""Run one build, with its secrets and its log."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from buildkit.docker import buildlog
from buildkit.docker.engine import BuildRequest, Engine, EngineError
from buildkit.util import settings
from buildkit.util.progress import Progress
from buildkit.util.redact import redact
from buildkit.util.settings import Mirrors


@contextmanager
def network_secrets(mirrors: Mirrors) -> Iterator[dict[str, Path]]:
    """The CA, proxies and mirrors as BuildKit secrets, which reach neither layers nor provenance."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in mirrors.variables().items())
        file.flush()
        bundle = settings.ca_bundle()
        yield {"env": Path(file.name), **({"ca": bundle.absolute()} if bundle else {})}


def run_logged(engine: Engine, request: BuildRequest, name: str, logs: Path, progress: Progress) -> None:
    """Build, with the log in `logs`. A failure is explained from it."""
    path = logs / f"{name}.build.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with progress.step(f"build {name}") as say, path.open("w", encoding="utf-8", buffering=1) as log:
        try:
            with closing(engine.build(request)) as lines:
                for line in lines:
                    log.write(redact(line))
                    if stage := buildlog.stage_of(line):
                        say(stage)
        except EngineError:
            raise buildlog.explain(name, path) from None
