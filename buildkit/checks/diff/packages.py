"""The packages that layers hold, by the records that their installers left."""

import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from packaging.utils import canonicalize_name

from buildkit.lock.moves import VENDORED
from buildkit.registry import elf, layers
from buildkit.registry.filesystem import Access, Changes, File, FileSystem, Link
from buildkit.registry.manifests import Content, Descriptor

KINDS = ("python", "conda", "system", "go")
_PYTHON = re.compile(r"/([^/-]+)-([^/-]+)(?:-py[^/]+)?\.(?:dist-info/METADATA|egg-info(?:/PKG-INFO)?)$")
_OF_RAY = re.compile(r"-packages/ray/(.+/)?thirdparty_files/")
_CONDA = re.compile(r"/conda-meta/([^/]+)-([^/-]+)-([^/-]+)\.json$")
_DPKG = re.compile(r"/var/lib/dpkg/(status|status\.d/[^/]+(?<!\.md5sums))")
_LARGEST_DATABASE = 32 << 20

# The linker of Go 1.18 and later leaves a list of modules in each program.
_GO_BUILD_ID_NOTE = b"\x04\x00\x00\x00Go\x00\x00"
# The header has 32 bytes. Go's version follows, after its length, and then the list between two marks.
_GO_HEADER = re.compile(rb"\xff Go buildinf:[\x04\x08][\x02\x03]\x00{16}")
_GO_END_OF_LIST = bytes.fromhex("f932433186182072008242104116d8f2")
_GO_HEADER_BYTES = 32


class InstalledCopy(NamedTuple):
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
            changes.folders[path] = Access(member.mode, member.uid, member.gid)
        elif member.issym() or member.islnk():
            changes.append((path, Link(member.linkname, member.islnk())))
        else:
            changes.append((path, File(layer, path, data=_record(path, member, stream) if stream else b"")))

    changes.diff_id = layers.walk(content, layer, visit)
    return changes


def _record(path: str, member: tarfile.TarInfo, stream: IO[bytes]) -> bytes:
    if _DPKG.fullmatch(path):
        return stream.read(_LARGEST_DATABASE)
    if member.mode & 0o111 and _is_go_program(stream.read(elf.HEAD_BYTES)):
        return go_build_info(stream)
    return b""


def deletes(stack: Sequence[Changes]) -> bool:
    """Whether these layers remove anything from those below them."""
    return any("/.wh." in path for changes in stack for path, _ in changes)


def databases(stack: Sequence[Changes]) -> set[str]:
    """The paths that list packages in their content, so that a new file there replaces an older list."""
    return {path for changes in stack for path, node in changes if isinstance(node, File) and node.data}


def installed(stack: Sequence[Changes]) -> Counter[InstalledCopy]:
    """What a container made of these layers would hold, with the number of copies."""
    return Counter(package for path, file in FileSystem(stack).files() for package in _packages(path, file))


def _packages(path: str, file: File) -> Iterator[InstalledCopy]:
    if found := _PYTHON.search(path):
        prefix = VENDORED if _OF_RAY.search(path) else ""
        yield InstalledCopy("python", prefix + canonicalize_name(found[1]), found[2])
    elif found := _CONDA.search(path):
        yield InstalledCopy("conda", found[1], f"{found[2]} {found[3]}")
    elif _DPKG.fullmatch(path):
        yield from _debian_packages(file.data.decode(errors="replace"))
    elif file.data:
        yield from (InstalledCopy("go", *module) for module in go_modules(file.data))


def _debian_packages(status: str) -> Iterator[InstalledCopy]:
    for paragraph in status.split("\n\n"):
        fields = dict(re.findall(r"^(Package|Version|Status): *(.+)$", paragraph, re.M))
        is_removed = fields.get("Status", "").endswith(("config-files", "not-installed"))
        if "Package" in fields and "Version" in fields and not is_removed:
            yield InstalledCopy("system", fields["Package"], fields["Version"])


def _is_go_program(head: bytes) -> bool:
    """Whether a file that starts so was linked by Go."""
    return head.startswith(elf.MAGIC) and _GO_BUILD_ID_NOTE in head


def go_build_info(stream: IO[bytes]) -> bytes:
    """Go's version and the list of modules; empty if the rest of the file has none."""
    window = b""
    while chunk := stream.read(layers.CHUNK):
        window = window[-_GO_HEADER_BYTES:] + chunk
        if header := _GO_HEADER.search(window):
            return (window[header.end() :] + stream.read(layers.CHUNK)).partition(_GO_END_OF_LIST)[0]
    return b""


def go_modules(info: bytes) -> Iterator[tuple[str, str]]:
    """Names and versions, with Go itself as `stdlib`. A module that is replaced has its replacement's version."""
    yield "stdlib", info[1 : 1 + info[0]].decode(errors="replace").removeprefix("go")
    listed = re.findall(r"^dep\t(\S+)\t(\S+).*(?:\n=>\t\S+\t(\S+))?", info.decode(errors="replace"), re.M)
    for name, version, replacement in listed:
        yield name, replacement or version
