"""What the builder is given for an image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.project.context import Context
from buildkit.recipes.dockerfile import ImageSpec


@dataclass(frozen=True)
class Recipe:
    """All that decides an image, beside its lock's lists and its base."""

    dockerfile: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    """Generated files that stand beside the Dockerfile."""
    contexts: Mapping[str, Context] = field(default_factory=dict)
    steps: Mapping[str, str] = field(default_factory=dict)
    """The scripts that it runs, which the builder gets as the context `steps`."""
    layers: tuple[str, ...] = ()
    """The names of the layers that it adds to its base; empty if they are not known."""
    on_base: bool = True
    """Whether the image starts from its base. If not, the base serves the builder's tools alone."""
    runs_on_target: bool = False
    """Whether a step runs on the target platform, so that the other architecture needs QEMU."""
    sealed: bool = True
    """Whether every layer gives its files a fixed time. If not, BuildKit rewrites them, which is slow."""
    customised: bool = False
    """Whether a project's own template has written the Dockerfile, which may then copy any file beside it."""
    secrets: Callable[[], Mapping[str, str]] = dict
    """URLs and logins for downloads that a lock pins by hash. They decide nothing, so no fingerprint covers them."""
    crds: Callable[[], Path] | None = None
    """For an operator: the folder of its custom resource definitions."""
    source: Callable[[], Path] | None = None
    """For an operator: the folder of its Go module, in or beside which `e2e` looks for Helm charts."""
    spec: ImageSpec | None = None
    """What the Dockerfile was written from. Without it, as under a project's own template, the image is built whole."""
