"""Give back the space that one stage took in the builder's cache, once its layer is safe in the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from buildkit.docker.engine import Engine, EngineError
from buildkit.util import tasks
from buildkit.util.progress import Progress

_RELEASE_SECONDS = 10
"""BuildKit lets go of a build's records a moment after the build has ended."""


def _is_made_by(description: str, commands: Sequence[str]) -> bool:
    """BuildKit ends a record's description with the command of the step that made it."""
    return any(" ".join(description.split()).endswith(" ".join(command.split())) for command in commands)


@contextmanager
def given_back(engine: Engine, commands: Sequence[str], progress: Progress) -> Iterator[None]:
    """Remove the records that these commands add during the block. A record that was there before is not ours."""
    warning = "the builder keeps its copy of a large layer, which `docker buildx prune` removes"
    try:
        before = engine.cache_records()
    except EngineError as error:
        progress.warn(f"{warning}. {error.cause}")
        before = None
    yield
    if before is None:
        return

    def remove_ours() -> bool:
        """Return whether none was left to remove."""
        added = {record: text for record, text in engine.cache_records().items() if record not in before}
        ours = [record for record, text in added.items() if _is_made_by(text, commands)]
        engine.remove_cache_records(ours)
        return not ours

    try:
        tasks.poll(remove_ours, _RELEASE_SECONDS, every=0.1)
    except EngineError as error:
        progress.warn(f"{warning}. {error.cause}")
