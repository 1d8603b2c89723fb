"""The folders around one matrix file, and what lies beyond them: indexes, base images and git sources."""

import os
from pathlib import Path

from buildkit.lock.base import Bases
from buildkit.lock.source import Sources
from buildkit.matrix import MatrixFile
from buildkit.matrix.plan import Plan
from buildkit.matrix.plan.images import Image
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors


class Workspace:
    """The part of a project that locking needs."""

    def __init__(self, file: MatrixFile, plan: Plan, progress: Progress) -> None:
        self.file = file
        self.matrix = file.matrix
        self.plan = plan
        self.progress = progress
        self.root = file.path.absolute().parent
        self.dockerfiles = self.root / "dockerfiles"
        self.state = Path(os.environ.get("RAY_BUILDKIT_STATE") or self.root / ".ray-buildkit").absolute()
        projects = [(self.root / app.project).resolve() for app in self.matrix.apps.values()]
        self.mirrors = Mirrors.choose(self.matrix.indexes, [self.root, *projects])
        self.builder = os.environ.get("RAY_BUILDKIT_BUILDER") or None
        """The buildx builder that resolves system packages."""
        self.bases = Bases(progress)
        self.sources = Sources(self.root, self.state / "sources")

    def replan(self) -> None:
        """Called after a revision has changed."""

    def folder(self, image: Image) -> Path:
        """Where an image's lock and Dockerfile are."""
        return self.dockerfiles / image.id
