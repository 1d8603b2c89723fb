"""What locking and the recipes see of a project. `state.project.Project` is the one class that has it."""

from pathlib import Path
from typing import Protocol

from buildkit.lock.base import Bases
from buildkit.lock.source import Sources
from buildkit.matrix.plan import Plan
from buildkit.matrix.plan.images import Image
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors


class Workspace(Protocol):
    """The folders around one matrix file, and what lies beyond them: indexes, base images and git sources."""

    root: Path
    state: Path
    progress: Progress
    mirrors: Mirrors
    builder: str | None
    bases: Bases
    sources: Sources

    @property
    def plan(self) -> Plan:
        """All images of the matrix."""

    def folder(self, image: Image) -> Path:
        """Where an image's lock and Dockerfile are."""
