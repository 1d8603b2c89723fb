"""Which of a lock's pins may move, though the matrix asks for what it did before."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.utils import canonicalize_name

BASE, PYTHON, GO = "base_digest", "python", "go"
APT, CONDA, MODEL, VENDORED = "apt:", "conda:", "model:", "vendored:"


@dataclass(frozen=True)
class Moves:
    """Names are those of `Lock.versions`."""

    names: frozenset[str] = frozenset()
    everything: bool = False
    base_packages: bool = False
    """Whether the base's own packages get the distribution's updates, if system packages can be resolved at all."""

    @classmethod
    def of(cls, typed: Iterable[str]) -> "Moves":
        """From names as a user types them."""
        return cls(frozenset(map(_spelt, typed)))

    def __bool__(self) -> bool:
        return self.everything or bool(self.names)

    def has(self, name: str) -> bool:
        return self.everything or name in self.names

    def has_any(self, prefix: str) -> bool:
        return self.everything or any(name.startswith(prefix) for name in self.names)

    @property
    def has_python(self) -> bool:
        """Python and its libraries are solved together, so naming one moves them all."""
        return self.has(PYTHON) or self.has_any(CONDA)

    @property
    def system_packages(self) -> list[str]:
        """The system packages that are named."""
        return sorted(name.removeprefix(APT) for name in self.names if name.startswith(APT))

    @property
    def vendored(self) -> list[str]:
        """Those of Ray's vendored packages that are named."""
        return sorted(name.removeprefix(VENDORED) for name in self.names if name.startswith(VENDORED))

    @property
    def wheels(self) -> list[str]:
        """The Python packages that are named."""
        others = (APT, CONDA, MODEL, VENDORED)
        return sorted(name for name in self.names - {BASE, PYTHON, GO} if not name.startswith(others))


def _spelt(name: str) -> str:
    if name.strip().startswith(MODEL):  # the rest is a path in the image, so its case counts
        return name.strip().rstrip("/")
    name = name.strip().lower()
    if name in ("base", BASE):
        return BASE
    return name if name.startswith((APT, CONDA)) else canonicalize_name(name)


NOTHING = Moves()
EVERYTHING = Moves(everything=True)
