"""What locking asks of a kind of image."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from buildkit.lock.files import AnyLock
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import Image

if TYPE_CHECKING:
    from buildkit.lock.resolve import Locker


class Locking(Protocol):
    """The part of a kind of image that locking needs; `kinds.protocol.Kind` has the rest."""

    @property
    def lock_types(self) -> tuple[type, type]:
        """The TypedDicts of its locks' `inputs` and `resolved`."""

    def lock_inputs(self, project: Workspace, image: Any, /) -> Mapping[str, Any]:
        """All that the lock depends on, found offline. The lock is current while this stays the same."""

    def resolve(self, locker: "Locker", image: Any, inputs: Any, old: Any, /) -> AnyLock:
        """Make the lock, keeping every pin of `old` that the inputs allow."""


class Lockable(Workspace, ABC):
    """A workspace that knows how each of its images is locked."""

    @abstractmethod
    def kind(self, image: Image) -> Locking:
        """Return the image's kind."""
