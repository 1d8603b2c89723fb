"""Build one stage of a Dockerfile, and stream its files out of the builder as a tar."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from buildkit.docker import buildlog
from buildkit.docker.engine import BuildRequest, Engine, EngineError
from buildkit.util.progress import Progress
from buildkit.util.redact import redact


@contextmanager
def exported_stage(
    engine: Engine, request: BuildRequest, name: str, logs: Path, progress: Progress
) -> Iterator[Callable[[int], bytes]]:
    """Yield a function that reads the tar. If the build failed, that function raises at the end of the stream."""
    path = logs / f"{name}.build.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with progress.step(f"build {name}"), tempfile.TemporaryFile() as said:
        try:
            try:
                with engine.streaming_build(request, said) as read:
                    yield read
            finally:
                said.seek(0)
                path.write_text(redact(said.read().decode(errors="replace")), "utf-8")
        except EngineError:
            raise buildlog.explain(name, path) from None
