"""Build one stage of a Dockerfile, and stream its files out of the builder as a tar."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from buildkit.docker import buildlog
from buildkit.docker.engine import BuildRequest, Engine, EngineError
from buildkit.util.progress import Progress
from buildkit.util.redact import redact

_one_at_a_time = threading.Lock()
"""One stage runs its steps while the one before it streams out. Builds that start together can miss BuildKit's cache
for the steps that they share."""


@contextmanager
def exported_stage(
    engine: Engine, request: BuildRequest, name: str, logs: Path, progress: Progress
) -> Iterator[Callable[[int], bytes]]:
    """Yield a function that reads the tar. If the build failed, that function raises at the end of the stream."""
    path = logs / f"{name}.build.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as turn, tempfile.TemporaryFile() as said:
        turn.enter_context(_one_at_a_time)
        try:
            try:
                with progress.step(f"build {name}"), engine.streaming_build(request, said) as read_output:

                    def read(size: int) -> bytes:
                        piece = read_output(size)
                        turn.close()  # the steps are over, so the next stage may start
                        return piece

                    yield read
            finally:
                said.seek(0)
                path.write_text(redact(said.read().decode(errors="replace")), "utf-8")
        except EngineError:
            raise buildlog.explain(name, path) from None
