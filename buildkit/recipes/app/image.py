"""The image of an entry under `apps`."""

from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from buildkit.matrix.model import ServeRequest
from buildkit.matrix.plan import tags
from buildkit.matrix.plan.images import Image, RayImage
from buildkit.project.pyproject import PythonProject


@dataclass(frozen=True)
class AppImage(Image):
    """The image of an entry under `apps`."""

    kind = "app"
    suite = "ray"

    name: str
    folder: Path
    below: RayImage
    """What it is locked and built as, with its project on top. That has the app's id and contents, and no tag."""
    serve: str | None
    serve_request: ServeRequest | None
    selection: PythonProject | None = field(default=None, kw_only=True, compare=False)
    """Its project, with the extras and groups that the entry selects."""
    root: Path = field(default=Path(), kw_only=True, compare=False)
    """The folder of the matrix."""

    @property
    def project(self) -> PythonProject:
        """Read anew each time."""
        return replace(self.selection) if self.selection else PythonProject(self.folder)

    @property
    def home_tags(self) -> tuple[str, ...]:
        """Under --tag too, its version may hold this very build."""
        own, *_ = chain(*tags.split([self.version], self.architectures))
        return tuple(dict.fromkeys([*super().home_tags, own]))

    @property
    def key(self) -> tuple[str, ...]:
        return ("apps", self.name)

    @property
    def ray(self) -> RayImage:
        return self.below

    @property
    def facts(self) -> dict[str, str]:
        return {"python": self.python, "extras": ",".join(self.extras), **({"serve": self.serve} if self.serve else {})}

    # A project's templates see these on every image that has Ray.
    @property
    def python(self) -> str:
        return self.below.python

    @property
    def flavor(self) -> str:
        return self.below.flavor

    @property
    def extras(self) -> tuple[str, ...]:
        return self.below.extras

    @property
    def java(self) -> bool:
        return self.below.java
