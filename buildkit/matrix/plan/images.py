"""An image is one cell of the matrix; a target is an image on one architecture."""

from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from buildkit.matrix.model import Contents
from buildkit.matrix.plan.application import Application
from buildkit.matrix.plan.tags import is_moving, revised, split

if TYPE_CHECKING:
    from buildkit.project.conda_environment import CondaEnvironment
    from buildkit.project.pyproject import PythonProject

_REVISIONS_SEARCHED = 20


@dataclass(frozen=True)
class Image:
    """What both kinds of image have: those with Ray, and the operator."""

    suite: ClassVar[str] = "audit"
    """Which checks it must pass: a key of `smoke.suite.SUITES`."""
    operator_chart: ClassVar[str | None] = None
    """For an operator of Ray's resources, the Helm chart that installs it. A release hands out values for it."""

    id: str
    repository: str
    version: str
    base: str
    architectures: tuple[str, ...]
    tags: tuple[str, ...]
    aarch64_tags: tuple[str, ...]
    contents: Contents
    kind: str = field(kw_only=True)
    """What the release record calls it: ray, app or operator."""
    revision: int | None = field(default=0, kw_only=True)
    """The revision that its tags name. None if they have no revisions, as under --tag."""
    application: Application | None = field(default=None, kw_only=True, compare=False)
    """What it is meant to run, if it holds a team's project."""

    @property
    def targets(self) -> tuple["Target", ...]:
        return tuple(Target(self, arch) for arch in self.architectures)

    @property
    def tag_platforms(self) -> dict[str, tuple[str, ...]]:
        """Every tag, the most exact first, with the architectures that its list holds."""
        return dict.fromkeys(self.tags, self.architectures) | dict.fromkeys(self.aarch64_tags, ("arm64",))

    @property
    def home_tag(self) -> str:
        """The most exact."""
        return next(iter(self.tag_platforms))

    @property
    def home_tags(self) -> tuple[str, ...]:
        """Those under which an earlier release of this image is looked for."""
        plain = next(tag for tag in self.tag_platforms if not self.is_fixed(tag))
        if self.revision is None or self.is_moving(plain):
            return (self.home_tag,)
        # A roll-back gives an earlier revision's images a new number.
        numbers = range(self.revision, -1, -1)[:_REVISIONS_SEARCHED]
        return tuple(dict.fromkeys([self.home_tag, plain, *(revised(plain, number) for number in numbers)]))

    def is_moving(self, tag: str) -> bool:
        """Whether the tag follows new versions, as `latest` does."""
        return is_moving(tag, of_ray=self.ray is not None and self.application is None)

    def is_fixed(self, tag: str) -> bool:
        """Whether the tag names the image's revision, and so never changes."""
        number = self.revision
        return number is not None and any(tag == revised(plain, number) for plain in (*self.tags, *self.aarch64_tags))

    def at_revision(self, number: int) -> "Image":
        """Return an image of revision 0 at another one. Each exact tag then also comes with -rN, and first."""
        if not number or self.revision is None:
            return self

        def spelt(plain: tuple[str, ...]) -> tuple[str, ...]:
            return (*(revised(tag, number) for tag in plain if not self.is_moving(tag)), *plain)

        return replace(self, revision=number, tags=spelt(self.tags), aarch64_tags=spelt(self.aarch64_tags))

    @property
    def key(self) -> tuple[str, ...]:
        """Where the matrix decides its tags, for the line of an error."""
        return (self.kind, "repository")

    @property
    def ray(self) -> "RayImage | None":
        """Itself, if it holds Ray."""
        return None

    @property
    def conda_environment(self) -> "CondaEnvironment | None":
        """What its project asks of conda. A lock that is out of date is refused."""
        from buildkit.project import readers  # slow to import

        project = self.ray.project if self.ray else None
        return readers.of(project).conda if project and project.environment else None

    @property
    def uses_conda(self) -> bool:
        """Whether the matrix or its project asks for conda packages."""
        return bool(self.contents.conda or (self.ray and self.ray.selection and self.ray.selection.environment))

    @property
    def facts(self) -> dict[str, str]:
        """What the release record says of it, beyond what every image has."""
        return {}


@dataclass(frozen=True)
class RayImage(Image):
    """Ray on one Python. With a project it is an app, and `version` is then the app's."""

    suite = "ray"

    ray_version: str
    """Ray's version, as the matrix spells it."""
    python: str
    flavor: str
    extras: tuple[str, ...]
    java: bool
    wheels: tuple[str, ...]
    resolve_as_of: date | None
    selection: "PythonProject | None" = field(default=None, kw_only=True, compare=False)
    """An app's project, with the extras and groups that its entry selects."""
    root: Path = field(default=Path(), kw_only=True, compare=False)
    """The folder of the matrix."""
    replaces_vendored: bool = field(default=False, kw_only=True, compare=False)
    """Whether its lock replaces packages that Ray vendors."""

    @property
    def project(self) -> "PythonProject | None":
        """An app's project, read anew each time."""
        return self.selection and replace(self.selection)

    @property
    def home_tags(self) -> tuple[str, ...]:
        """Under --tag too, an app's version may hold this very build."""
        own = [next(chain(*split([self.version], self.architectures)))] if self.application else []
        return tuple(dict.fromkeys([*super().home_tags, *own]))

    @property
    def key(self) -> tuple[str, ...]:
        return ("apps", self.application.name) if self.application else ("ray", "flavors", self.flavor)

    @property
    def ray(self) -> "RayImage":
        return self

    @property
    def facts(self) -> dict[str, str]:
        extras = ",".join(self.extras)
        if self.application is None:
            return {"python": self.python, "flavor": self.flavor, "extras": extras}
        serve = self.application.import_path
        return {"python": self.python, "extras": extras, **({"serve": serve} if serve else {})}


@dataclass(frozen=True)
class OperatorImage(Image):
    """The image of the matrix's `operator`."""

    suite = "operator"
    operator_chart = "kuberay-operator"

    source: str
    main: str | None


@dataclass(frozen=True)
class Target:
    """An image on one architecture."""

    image: Image
    arch: str

    @property
    def id(self) -> str:
        return f"{self.image.id}-{self.arch}"
