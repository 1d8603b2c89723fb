"""What a kind of image is: how it is planned and locked, and the recipe that it gives the builder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from buildkit.lock.protocol import Locking
from buildkit.matrix import MatrixFile
from buildkit.matrix.plan.images import Image
from buildkit.project.context import Context

if TYPE_CHECKING:
    from buildkit.lock.workspace import Workspace


@dataclass(frozen=True)
class LayerSpec:
    """A layer that can be built, and reused, by itself. The Dockerfile's stage of the same name fills /out with it."""

    name: str
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The bytes of its downloads for each architecture, as far as the lock says."""
    absent_on: frozenset[str] = frozenset()
    """The architectures for which it holds nothing, and whose images leave it out."""
    is_large: bool = False
    """Whether it is exported by itself, from the stage NAME.files, so that the builder need not keep it."""
    is_portable: bool = False
    """Whether its bytes are the same for every architecture and base."""
    is_reusable: bool = True
    """False if the lock does not decide its bytes, or if it changes with every edit."""
    runs_in_image: bool = False
    """Whether the first RUN of the last stage makes it. The stage of its name then holds that step's scripts."""


@dataclass(frozen=True)
class Recipe:
    """All that decides an image, beside its lock's lists and its base."""

    dockerfile: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    """Generated files that stand beside the Dockerfile."""
    contexts: Mapping[str, Context] = field(default_factory=dict)
    arguments: Mapping[str, str] = field(default_factory=dict)
    """Build arguments, beside BASE and SOURCE_DATE_EPOCH."""
    layers: tuple[str, ...] = ()
    """The names of the layers that it adds to its base; empty if they are not known."""
    on_base: bool = True
    """Whether the image starts from its base. If not, the base serves the builder's tools alone."""
    runs_on_target: bool = False
    """Whether a step runs on the target platform, so that the other architecture needs QEMU."""
    sealed: bool = True
    """Whether every layer gives its files a fixed time. If not, BuildKit rewrites them, which is slow."""
    customised: bool = False
    """Whether a project's own template has changed the Dockerfile, which may then copy any file beside it."""
    secrets: Callable[[], Mapping[str, str]] = dict
    """URLs and logins for downloads that a lock pins by hash. They decide nothing, so no fingerprint covers them."""
    crds: Callable[[], Path] | None = None
    """For an operator: the folder of its custom resource definitions."""
    source: Callable[[], Path] | None = None
    """For an operator: the folder of its Go module, in or beside which `e2e` looks for Helm charts."""
    layer_plan: tuple[LayerSpec, ...] = ()
    """The same layers as `layers`, if each has a fingerprint of its own. Operators have none."""


class Kind(Locking, Protocol):
    """A kind of image. Its methods take its own subclass of Image, and a Lock of its own `lock_types`."""

    def plan(self, file: MatrixFile, /) -> Iterable[Image]:
        """Its images in a matrix, found offline."""

    def warnings(self, images: Sequence[Any], /) -> Iterable[str]:
        """What a user should know of these images before they are built."""

    def recipe(self, project: "Workspace", image: Any, lock: Any, /) -> Recipe:
        """How the image is built, found offline."""
