"""The packages that layers hold, by the records that their installers left."""

import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from packaging.utils import canonicalize_name

from buildkit.checks.diff import go
from buildkit.registry import elf, layers
from buildkit.registry.filesystem import Changes, File, FileSystem, Link
from buildkit.registry.manifests import Content, Descriptor

KINDS = ("python", "conda", "system", "go")
_PYTHON = re.compile(r"/([^/-]+)-([^/-]+)(?:-py[^/]+)?\.(?:dist-info/METADATA|egg-info(?:/PKG-INFO)?)$")
_CONDA = re.compile(r"/conda-meta/([^/]+)-([^/-]+)-([^/-]+)\.json$")
_DPKG = re.compile(r"/var/lib/dpkg/(status|status\.d/[^/]+(?<!\.md5sums))")
_LARGEST_DATABASE = 32 << 20


class Package(NamedTuple):
    """One installed copy."""

    kind: str
    name: str
    version: str


def read_layer(content: Content, layer: Descriptor) -> Changes:
    """Stream a layer once. Of its files, only dpkg's database and the module lists of Go programs keep their data."""
    changes = Changes()

    def visit(member: tarfile.TarInfo, stream: IO[bytes] | None) -> None:
        path = layers.absolute(member.name)
        if member.isdir():
            changes.append((path, None))
        elif member.issym() or member.islnk():
            changes.append((path, Link(member.linkname, member.islnk())))
        else:
            changes.append((path, File(layer, path, data=_record(path, member, stream) if stream else b"")))

    changes.diff_id = layers.walk(content, layer, visit)
    return changes


def _record(path: str, member: tarfile.TarInfo, stream: IO[bytes]) -> bytes:
    if _DPKG.fullmatch(path):
        return stream.read(_LARGEST_DATABASE)
    if member.mode & 0o111 and go.is_program(stream.read(elf.HEAD_BYTES)):
        return go.build_info(stream)
    return b""


def deletes(stack: Sequence[Changes]) -> bool:
    """Whether these layers remove anything from those below them."""
    return any("/.wh." in path for changes in stack for path, _ in changes)


def databases(stack: Sequence[Changes]) -> set[str]:
    """The paths that list packages in their content, so that a new file there replaces an older list."""
    return {path for changes in stack for path, node in changes if isinstance(node, File) and node.data}


def installed(stack: Sequence[Changes]) -> Counter[Package]:
    """What a container made of these layers would hold, with the number of copies."""
    return Counter(package for path, file in FileSystem(stack).files() for package in _packages(path, file))


def _packages(path: str, file: File) -> Iterator[Package]:
    if found := _PYTHON.search(path):
        yield Package("python", canonicalize_name(found[1]), found[2])
    elif found := _CONDA.search(path):
        yield Package("conda", found[1], f"{found[2]} {found[3]}")
    elif _DPKG.fullmatch(path):
        yield from _debian_packages(file.data.decode(errors="replace"))
    elif file.data:
        yield from (Package("go", *module) for module in go.modules(file.data))


def _debian_packages(status: str) -> Iterator[Package]:
    for paragraph in status.split("\n\n"):
        fields = dict(re.findall(r"^(Package|Version|Status): *(.+)$", paragraph, re.M))
        is_removed = fields.get("Status", "").endswith(("config-files", "not-installed"))
        if "Package" in fields and "Version" in fields and not is_removed:
            yield Package("system", fields["Package"], fields["Version"])
