"""An image's conda packages beyond Python: their layers, the variables that they set, and their link scripts."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from buildkit.lock import conda_list, files
from buildkit.lock.conda_activation import EARLIER, SEARCH_PATHS, variables
from buildkit.lock.conda_list import CondaPackage
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image
from buildkit.recipes.dockerfile import LayerSpec, Stage, quoted
from buildkit.recipes.ray.places import PREFIX
from buildkit.recipes.ray.wheel_groups import LARGE_WHEEL_BYTES, group_number
from buildkit.recipes.tools import locked, online
from buildkit.util.arch import ARCHITECTURES

MOST_LARGE_PACKAGES = 16


@dataclass(frozen=True)
class CondaGroup:
    """The conda packages of one layer."""

    name: str
    packages: Sequence[CondaPackage]
    is_large: bool

    @property
    def list_name(self) -> str:
        """The file beside the Dockerfile that lists them."""
        return f"{self.name}.layer.txt"

    @property
    def listing(self) -> str:
        return conda_list.listing(self.packages)

    def layer(self, installer: Stage) -> LayerSpec:
        """`installer` has the build platform's Python at the image's path."""
        install = f"python3 /steps/install_conda.py /lock/{self.list_name} $TARGETARCH /out{PREFIX}"
        command = (
            f"{install} --runs-at {PREFIX} --python {PREFIX} && python3 /steps/python_layer.py --whole --unstripped"
        )
        # A large package stays out of the cache, which would keep one more copy of it.
        command += " && rm -rf /cache" * self.is_large
        stage = Stage(self.name, installer, [online(command, locked(self.list_name), cached=not self.is_large)])
        sizes = {each.arch: sum(p.size for p in self.packages if p.arch == each.arch) for each in self.packages}
        return LayerSpec(self.name, stage, sizes, frozenset(ARCHITECTURES).difference(sizes))


def groups(lock: AnyLock) -> list[CondaGroup]:
    """One for each large package, and a few for the rest. Packages that share a path are installed together."""
    packages = lock.conda_packages([files.CONDA_PACKAGES])
    sharing = {name for each in packages if each.over for name in (each.name, *each.over)}
    by_size = sorted(packages, key=lambda each: (-each.size, each.name))
    large = [
        *dict.fromkeys(each.name for each in by_size if each.size >= LARGE_WHEEL_BYTES and each.name not in sharing)
    ]
    large = large[:MOST_LARGE_PACKAGES]
    found: dict[tuple[bool, str], list[CondaPackage]] = {}
    for each in packages:
        name = f"package-{each.name}" if each.name in large else 1 if each.name in sharing else group_number(each.name)
        found.setdefault((each.name not in large, f"conda-{name}"), []).append(each)
    return [CondaGroup(name, members, not is_small) for (is_small, name), members in sorted(found.items())]


def _assignment(name: str, value: str) -> str:
    """An empty entry in a search path would mean the working folder, so a ':' comes only beside a value."""
    before, has_earlier, after = (quoted(part)[1:-1] for part in value.partition(EARLIER))
    if not has_earlier:
        return f'{name}="{before}"'
    if before.endswith(":"):
        return f'{name}="{before[:-1]}${{{name}:+:${name}}}{after}"'
    if after.startswith(":"):
        return f'{name}="{before}${{{name}:+${name}:}}{after[1:]}"'
    return f'{name}="{before}${{{name}}}{after}"'


def instructions(image: Image, lock: AnyLock) -> list[str]:
    """The ENV of an image with conda packages."""
    assignments = [_assignment(name, value) for name, value in variables(image, lock).items()]
    return ["ENV " + " \\\n    ".join(assignments)] if assignments else []


def _profile_lines(name: str, value: str) -> Iterator[str]:
    before, _, after = value.partition(EARLIER)
    for folder in filter(None, reversed(before.split(":"))):
        yield f'export {name}={shlex.quote(folder)}"${{{name}:+:${name}}}"\n'
    for folder in filter(None, after.split(":")):
        yield f'export {name}="${{{name}:+${name}:}}"{shlex.quote(folder)}\n'


def profile(image: Image, lock: AnyLock) -> str:
    """The lines for a login shell, where /etc/profile may have reset the search paths. It keeps other variables."""
    own = {name: value for name, value in variables(image, lock).items() if name in SEARCH_PATHS}
    return "".join(line for name, value in own.items() for line in _profile_lines(name, value))
