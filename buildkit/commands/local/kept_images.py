"""Keep the image of the last `run` or `serve` in the engine, since loading it is most of their wait."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from buildkit.docker.engine import Engine
from buildkit.state.archives import write_archive
from buildkit.state.current import Build
from buildkit.state.project import Project
from buildkit.util import files

_REPOSITORY = "ray-buildkit.invalid/kept"


class KeptImages:
    """One project's images in the engine. Each has a file in the state, named as its tag, that holds its target."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._folder = project.state / "loaded"

    def targets(self) -> dict[str, str]:
        """Return the target of each tag."""
        return {path.name: path.read_text("ascii", "replace") for path in sorted(self._folder.glob("[0-9a-f]*"))}

    @contextmanager
    def loaded(self, engine: Engine, build: Build) -> Iterator[str]:
        """Yield a name for exactly this digest. It is the caller's own, so no other command takes the image away."""
        target, image = build.target.id, build.receipt.image
        tag = files.hash_value([str(self._project.state), target, image.digest])[:32]
        earlier = [other for other, its_target in self.targets().items() if its_target == target and other != tag]
        kept, name = f"{_REPOSITORY}:{tag}", f"ray-buildkit.invalid/local:{secrets.token_hex(6)}"
        files.write_atomic(self._folder / tag, target)
        if not engine.has_image(kept):
            with self._project.progress.step(f"load {target}"), engine.loading() as archive:
                write_archive(build.content, image, kept, archive)
        try:
            engine.tag(kept, name)
            yield name
        finally:
            engine.remove_image(name)
            # Only now: until a container has used the new image, the layers that they share would go with the old one.
            self.remove(engine, earlier)

    def remove(self, engine: Engine, tags: Sequence[str]) -> None:
        """Take these out of the engine. A command that still runs has its image under a name of its own."""
        for tag in tags:
            engine.remove_image(f"{_REPOSITORY}:{tag}")
            (self._folder / tag).unlink(missing_ok=True)
