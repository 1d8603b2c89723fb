"""The keys of lock.json for each kind of image: what was asked for, and what was resolved."""

from typing import NotRequired

from typing_extensions import TypedDict

from buildkit.lock.files import BaseInputs, BaseResolved, Lock


class LocalWheel(TypedDict):
    """One of the files under `ray.wheels`."""

    path: str
    version: str
    sha256: str


class RayInputs(BaseInputs):
    """What the lock of an image with Ray depends on."""

    ray: str
    python: str
    architectures: list[str]
    extras: list[str]
    pip: list[str]
    resolve_as_of: str | None
    wheels: dict[str, LocalWheel]
    constraints: NotRequired[list[str]]
    extra_indexes: NotRequired[list[list[str]]]
    """In order: each one's name, and the packages that are tied to it."""
    hashes: NotRequired[dict[str, list[str]]]
    find_links: NotRequired[list[str]]
    prefer_binary: NotRequired[bool]
    compile: NotRequired[list[str]]
    project: NotRequired[dict[str, str]]
    """For each project's folder, a hash of what says its dependencies."""
    dependencies: NotRequired[dict[str, str]]
    """For each folder whose dependencies are dynamic, a hash of what its build backend reports."""
    project_selection: NotRequired[dict[str, list[str]]]
    """The app's `project_extras` and `project_groups`."""
    conda: NotRequired[dict[str, str | list[str]]]
    """The matrix's conda packages and its flavor, and a hash of what the project asks of conda."""
    tools: NotRequired[dict[str, str]]
    """For the tools of each step and check, a hash of what decides them."""
    models: NotRequired[dict[str, dict[str, str | list[str]]]]
    """For each path under `models`, where its files come from. A URL is stored as a hash."""


class RayResolved(BaseResolved):
    """What it pins beside its lists."""

    python: str
    ray: str
    as_of: str | None
    undated: NotRequired[list[str]]
    """Packages that were moved past that day."""
    apt: NotRequired[list[str]]
    """The matrix's entries that the system packages were resolved for. Absent if those are not locked."""
    activation: NotRequired[dict[str, str | None]]
    """What the conda packages' activation sets. A value is None if the matrix must give it."""
    nvidia_driver: NotRequired[bool]
    """Whether the image has CUDA, and so searches the folders where a node mounts the driver."""


RayLock = Lock[RayInputs, RayResolved]


class OperatorInputs(BaseInputs):
    """What the operator's lock depends on."""

    source: str
    go: str | None
    main: str | None


class OperatorResolved(BaseResolved):
    """What it pins."""

    go: str
    main: str
    commit: str | None


OperatorLock = Lock[OperatorInputs, OperatorResolved]
