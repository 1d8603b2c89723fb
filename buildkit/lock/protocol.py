"""What locking asks of a kind of image."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from buildkit.lock.files import AnyLock

if TYPE_CHECKING:
    from buildkit.lock.resolve import Locker
    from buildkit.lock.workspace import Workspace


class Locking(Protocol):
    """The part of a kind of image that locking needs; `kinds.protocol.Kind` has the rest."""

    @property
    def lock_types(self) -> tuple[type, type]:
        """The TypedDicts of its locks' `inputs` and `resolved`."""

    def lock_inputs(self, project: "Workspace", image: Any, /) -> Mapping[str, Any]:
        """All that the lock depends on, found offline. The lock is current while this stays the same."""

    def resolve(self, locker: "Locker", image: Any, inputs: Any, old: Any, /) -> AnyLock:
        """Make the lock, keeping every pin of `old` that the inputs allow."""
