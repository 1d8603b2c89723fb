"""An image is one cell of the matrix; a target is an image on one architecture."""

from dataclasses import dataclass, field
from datetime import date
from typing import ClassVar

from buildkit.matrix.model import Contents
from buildkit.matrix.plan.application import Application
from buildkit.matrix.plan.tags import is_moving, revised

_REVISIONS_SEARCHED = 20


@dataclass(frozen=True)
class Image:
    """What every kind of image has. A kind adds its own fields, and overrides the defaults here."""

    kind: ClassVar[str]
    """Its key in `kinds.KINDS`."""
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
    revision: int | None = field(default=None, kw_only=True)
    """The revision in its lock. None if its tags have no revisions, as under --tag."""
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

    @property
    def key(self) -> tuple[str, ...]:
        """Where the matrix decides its tags, for the line of an error."""
        return (self.kind, "repository")

    @property
    def ray(self) -> "RayImage | None":
        """The Ray that it holds, if any."""
        return None

    @property
    def facts(self) -> dict[str, str]:
        """What the release record says of it, beyond what every image has."""
        return {}


@dataclass(frozen=True)
class RayImage(Image):
    """Ray on one Python. An application's image is made on top of one."""

    kind = "ray"
    suite = "ray"

    python: str
    flavor: str
    extras: tuple[str, ...]
    java: bool
    wheels: tuple[str, ...]
    resolve_as_of: date | None

    @property
    def ray_version(self) -> str:
        """Ray's version, as the matrix spells it."""
        return self.version

    @property
    def key(self) -> tuple[str, ...]:
        return ("ray", "flavors", self.flavor)

    @property
    def ray(self) -> "RayImage":
        return self

    @property
    def facts(self) -> dict[str, str]:
        return {"python": self.python, "flavor": self.flavor, "extras": ",".join(self.extras)}


@dataclass(frozen=True)
class Target:
    """An image on one architecture."""

    image: Image
    arch: str

    @property
    def id(self) -> str:
        return f"{self.image.id}-{self.arch}"
