"""Give back the space that one stage took in the builder's cache, once its layer is safe in the store."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from buildkit.docker.engine import Engine, EngineError
from buildkit.util import tasks
from buildkit.util.progress import Progress

_RELEASE_SECONDS = 10
"""BuildKit lets go of a build's records a moment after the build has ended."""


def _is_made_by(description: str, commands: Sequence[str]) -> bool:
    """BuildKit ends a record's description with the command of the step that made it."""
    return any(" ".join(description.split()).endswith(" ".join(command.split())) for command in commands)


class BuilderSpace:
    """Make it before the stages are built. A record that the builder has by then is not ours to remove."""

    def __init__(self, engine: Engine, progress: Progress) -> None:
        self._engine = engine
        self._progress = progress
        self._earlier: Collection[str] | None = None
        with self._warning_on_failure():
            self._earlier = engine.cache_records()

    def give_back(self, commands: Sequence[str]) -> None:
        """Remove the records that these commands have added."""
        if (earlier := self._earlier) is None:
            return

        def remove_ours() -> bool:
            """Return whether none was left to remove."""
            records = self._engine.cache_records()
            ours = [record for record, text in records.items() if record not in earlier and _is_made_by(text, commands)]
            self._engine.remove_cache_records(ours)
            return not ours

        with self._warning_on_failure():
            tasks.poll(remove_ours, _RELEASE_SECONDS, every=0.1)

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self._progress.warn(
                f"the builder keeps its copy of a large layer, which `docker buildx prune` removes. {error.cause}"
            )
