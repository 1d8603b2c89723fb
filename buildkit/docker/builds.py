"""Run one build, with its secrets and its log."""

import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from buildkit.docker import buildlog
from buildkit.docker.engine import BuildRequest, Engine, EngineError
from buildkit.docker.retries import despite_solver_faults
from buildkit.util import settings
from buildkit.util.progress import Progress
from buildkit.util.redact import redact
from buildkit.util.settings import Mirrors


@contextmanager
def network_secrets(mirrors: Mirrors, more: Mapping[str, str] | None = None) -> Iterator[dict[str, Path]]:
    """The CA, proxies, mirrors and `more` as BuildKit secrets, which reach neither layers nor provenance."""
    variables = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in mirrors.variables().items())
    with tempfile.TemporaryDirectory() as folder:
        paths = {}
        for name, text in {"env": variables, **(more or {})}.items():
            paths[name] = Path(folder, name)
            paths[name].write_text(text, "utf-8")
        bundle = settings.ca_bundle()
        yield paths | ({"ca": bundle.absolute()} if bundle else {})


def run_logged(engine: Engine, request: BuildRequest, name: str, logs: Path, progress: Progress) -> None:
    """Build, with the log in `logs`. A failure is explained from it, and a fault of BuildKit itself is retried."""
    path = logs / f"{name}.build.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    despite_solver_faults(lambda: _run_once(engine, request, name, path, progress), path)


def _run_once(engine: Engine, request: BuildRequest, name: str, path: Path, progress: Progress) -> None:
    with progress.step(f"build {name}") as say, path.open("w", encoding="utf-8", buffering=1) as log:
        try:
            with closing(engine.build(request)) as lines:
                for line in lines:
                    log.write(redact(line))
                    if stage := buildlog.stage_of(line):
                        say(stage)
        except EngineError:
            raise buildlog.explain(name, path) from None
