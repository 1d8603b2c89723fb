"""Group a lock's wheels into layers: one for each large wheel, and a few for the rest. Only the lock decides."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from buildkit.lock import entries, files
from buildkit.lock.entries import Entry
from buildkit.lock.files import AnyLock
from buildkit.recipes.dockerfile import LayerSpec, Mount, Run, Stage, Streamed
from buildkit.recipes.ray.places import PREFIX
from buildkit.recipes.tools import BUILD_BASE
from buildkit.util.arch import ARCHITECTURES, MACHINE

# These three decide the layers of every lock, and so its digests.
LARGE_WHEEL_BYTES = 32_000_000
MOST_LARGE_WHEELS = 32
EXTRA_GROUPS = 4

PYTHON_FILES = Stage("python-files", comment="Replaced by --build-context: a tar of one wheel's Python files.")
_COMPILE = (
    "mkdir /out && tar -xf /given/*.tar -C /out && python3 /steps/bytecode.py && find /out -type f -name '*.py' -delete"
)
_COPY_FOLDERS = (
    f'p=$(realpath -m "$(dirname {PREFIX})") && mkdir -p "$p" "/out$p" && while [ "$p" != / ]; do'
    ' chown --reference="$p" "/out$p" && chmod --reference="$p" "/out$p" || exit; p=$(dirname "$p"); done'
)
# This needs none of the tools, so a wheel can stream while they are installed.
_AS_ROOT = [each for each in BUILD_BASE.instructions if isinstance(each, str)]
_ABOVE_PREFIX = Stage("folders", BUILD_BASE.parent, [*_AS_ROOT, Run(_COPY_FOLDERS)])


@dataclass(frozen=True)
class StreamedWheel(Streamed):
    """One large wheel. Its outline holds the folders above Python's prefix."""

    bytecode: Stage
    """It fills /out with the bytecode of PYTHON_FILES."""
    entries: Sequence[Entry]
    """One of them applies to each architecture that has the layer."""
    python: str
    glibc: str

    @property
    def stages(self) -> list[Stage]:
        return [self.outline, self.bytecode]


@dataclass(frozen=True)
class WheelGroup:
    """The wheels of one layer."""

    name: str
    entries: Sequence[Entry]
    is_large: bool = False
    is_direct: bool = False
    """Whether the user has named these wheels. Such a layer lies above the others, so its files win."""

    @property
    def list_name(self) -> str:
        """The file beside the Dockerfile that lists these wheels."""
        return f"requirements-{self.name}.txt"

    @property
    def listing(self) -> str:
        return entries.listing(self.entries)

    def layer(self, lock: AnyLock, stage: Stage, interpreter: Stage) -> LayerSpec:
        """Its layer, which an architecture leaves out if it gets none of the wheels. `interpreter` can compile."""
        sizes = {}
        for arch in ARCHITECTURES:
            known = lock.wheel_sizes(arch)
            if names := [entry.name for entry in self.entries if entry.applies_to(MACHINE[arch])]:
                sizes[arch] = sum(known.get(name, 0) for name in names)
        absent_on = frozenset(ARCHITECTURES).difference(sizes)
        if not self.is_large:
            return LayerSpec(self.name, stage, sizes, absent_on)
        bytecode = Stage(f"{self.name}.bytecode", interpreter, [Run(_COMPILE, [Mount("/given", origin=PYTHON_FILES)])])
        streamed = StreamedWheel(_ABOVE_PREFIX, bytecode, self.entries, lock.resolved["python"], lock.resolved["glibc"])
        return LayerSpec(self.name, stage, sizes, absent_on, is_large=True, streamed=streamed)


def _large_wheels(lock: AnyLock) -> list[str]:
    """The largest wheels that the budget allows, in the order of their names.

    Each added package rebuilds a group of the user's own, so there a wheel is large from a third of the size.
    """
    by_arch = [lock.wheel_sizes(arch) for arch in ARCHITECTURES]
    limits = {files.DEPENDENCIES: LARGE_WHEEL_BYTES, files.EXTRA: LARGE_WHEEL_BYTES // 3}
    least = {entry.name: limit for listing, limit in limits.items() for entry in lock.entries([listing])}
    size = {name: max(sizes.get(name, 0) for sizes in by_arch) for name in least}
    large = sorted((name for name in least if size[name] >= least[name]), key=lambda name: (-size[name], name))
    return sorted(large[:MOST_LARGE_WHEELS])


def group_number(name: str) -> int:
    """A package's group follows from its name, so adding or moving one package changes one layer."""
    return hashlib.sha256(name.encode()).digest()[0] % EXTRA_GROUPS + 1


def _own_layers(listed: Sequence[Entry], large: Sequence[str], *, is_direct: bool = False) -> list[WheelGroup]:
    own = {name: [each for each in listed if each.name == name] for name in large}
    return [WheelGroup(f"wheel-{name}", members, True, is_direct) for name, members in own.items()]


def _extra_layers(listed: Sequence[Entry], large: Sequence[str], *, is_direct: bool) -> list[WheelGroup]:
    """Those that a small change to the lock replaces come last."""
    groups, prefix = _own_layers(listed, large, is_direct=is_direct), "extra" if is_direct else "indirect"
    for number in range(1, EXTRA_GROUPS + 1):
        members = [each for each in listed if each.name not in large and group_number(each.name) == number]
        groups.append(WheelGroup(f"{prefix}-{number}", members, is_direct=is_direct))
    return groups


def wheel_groups(lock: AnyLock) -> list[WheelGroup]:
    """The layers of wheels, in the image's order: Ray's own, then the indirect dependencies, then the direct ones."""
    large = _large_wheels(lock)
    dependencies, extra = lock.entries([files.DEPENDENCIES]), lock.entries([files.EXTRA])
    small_dependencies = [each for each in dependencies if each.name not in large]
    # The lock's own list has the plain name, so a part of that list needs another.
    name = "dependencies" if small_dependencies == dependencies else "dependencies-small"
    direct = lock.direct() or {each.name for each in extra}
    groups = [
        *_own_layers(dependencies, large),
        WheelGroup(name, small_dependencies),
        WheelGroup("ray", lock.entries([files.RAY])),
        *_extra_layers([each for each in extra if each.name not in direct], large, is_direct=False),
        *_extra_layers([each for each in extra if each.name in direct], large, is_direct=True),
    ]
    return [group for group in groups if group.entries]
