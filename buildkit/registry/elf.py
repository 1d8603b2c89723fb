"""What an ELF file says of its CPU, its loader, its glibc and the shared libraries that it needs."""

import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.structs import ELFStructs

MAGIC = b"\x7fELF"
HEAD_BYTES = 4096
_NOT_CPUS = ("EM_CUDA", "EM_AMDGPU", "EM_BPF", "EM_NONE")
_BLOCK_BYTES = 1 << 20
_BLOCKS_AT_EACH_END = 24
_LONGEST_NAME = 256
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NULL, _DT_NEEDED, _DT_STRTAB = 0, 1, 5


@dataclass(frozen=True, slots=True)
class Program:
    """What a scan keeps of an ELF file."""

    machine: str
    dynamic: bool
    libraries: tuple[str, ...] = ()
    """For a shared library, the names of those that must be loaded with it."""

    def to_row(self) -> list[Any]:
        return [self.machine, self.dynamic, *self.libraries]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "Program":
        machine, dynamic, *libraries = row
        return cls(machine, dynamic, tuple(libraries))


@dataclass(frozen=True)
class Linkage:
    """The loader and the symbol versions that a file needs or offers."""

    loader: str | None
    needs: frozenset[str]
    defines: frozenset[str]


@cache
def _structs(little_endian: bool, bits: int) -> Any:
    structs = ELFStructs(little_endian, bits)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


def program(head: bytes) -> Program | None:
    """From a file's first bytes. None for object files and for code that no CPU runs."""
    if len(head) < 64 or head[4] not in (1, 2):
        return None
    structs = _structs(head[5] == 1, 32 * head[4])
    try:
        header = structs.Elf_Ehdr.parse(head)
    except ConstructError:
        return None
    if header.e_type not in ("ET_EXEC", "ET_DYN") or header.e_machine in _NOT_CPUS:
        return None
    size = structs.Elf_Phdr.sizeof()
    starts = range(header.e_phoff, min(header.e_phoff + size * header.e_phnum, len(head) - size + 1), size)
    dynamic = any(structs.Elf_Phdr.parse(head[start : start + size]).p_type == "PT_INTERP" for start in starts)
    return Program(str(header.e_machine), dynamic)


def needed_libraries(head: bytes, rest: IO[bytes], size: int) -> tuple[str, ...]:
    """Read the DT_NEEDED names of a 64-bit, little-endian file from a stream. A damaged file has none.

    pyelftools would need the whole file, which can be a gigabyte. Linkers put the names near the start, and
    patchelf moves them to the end, so only both ends and the dynamic segment are held.
    """
    if head[4:6] != b"\x02\x01":
        return ()
    try:
        dynamic = [(offset, offset + length) for kind, offset, _, length in _segments(head) if kind == _PT_DYNAMIC]
    except struct.error:  # The table of segments is not at the start.
        dynamic = []
    edge = _BLOCKS_AT_EACH_END * _BLOCK_BYTES
    wanted = [(0, edge), (size - edge, size), *dynamic]
    held, start, block = _Blocks(), 0, head + rest.read(_BLOCK_BYTES - len(head))
    while block:
        if any(low < start + _BLOCK_BYTES and start < high for low, high in wanted):
            held.blocks[start // _BLOCK_BYTES] = block
        start, block = start + _BLOCK_BYTES, rest.read(_BLOCK_BYTES)
    try:
        return _needed(held)
    except (struct.error, StopIteration, KeyError):
        return ()


class _Blocks:
    """Some blocks of a file, which can be sliced like its bytes. A slice ends where a block is missing."""

    def __init__(self) -> None:
        self.blocks: dict[int, bytes] = {}

    def __getitem__(self, span: slice) -> bytes:
        index, skip = divmod(span.start, _BLOCK_BYTES)
        length = span.stop - span.start
        found = self.blocks.get(index, b"")[skip : skip + length]
        return found + self.blocks.get(index + 1, b"")[: length - len(found)] if found else b""


def _segments(file: bytes | _Blocks) -> list[tuple[int, ...]]:
    """Return the type, offset, address and size of each segment."""
    start, entry_size, count = struct.unpack("<Q14xHH", file[32:58])
    offsets = (start + index * entry_size for index in range(count))
    return [struct.unpack("<I4xQQ8xQ", file[offset : offset + 40]) for offset in offsets]


def _needed(file: _Blocks) -> tuple[str, ...]:
    segments = _segments(file)
    start, length = next((offset, length) for kind, offset, _, length in segments if kind == _PT_DYNAMIC)
    tags: list[tuple[int, int]] = []
    for tag, value in struct.iter_unpack("<qQ", file[start : start + length]):
        if tag == _DT_NULL:
            break
        tags.append((tag, value))
    address = dict(tags)[_DT_STRTAB]
    strings = next(
        offset + address - base
        for kind, offset, base, length in segments
        if kind == _PT_LOAD and base <= address < base + length
    )
    names = (file[strings + value : strings + value + _LONGEST_NAME] for tag, value in tags if tag == _DT_NEEDED)
    return tuple(name.partition(b"\0")[0].decode(errors="replace") for name in names if name)


def linkage(data: bytes) -> Linkage | None:
    """From a whole file. None if it cannot be read."""
    try:
        elf = ELFFile(io.BytesIO(data))
        interpreters: list[Any] = list(elf.iter_segments("PT_INTERP"))
        needs: set[str] = set()
        defines: set[str] = set()
        for section in elf.iter_sections():
            if isinstance(section, GNUVerNeedSection):
                needs |= {name.name for _, names in section.iter_versions() for name in names if name.name}
            elif isinstance(section, GNUVerDefSection):
                defines |= {name.name for _, names in section.iter_versions() for name in names if name.name}
        loader = interpreters[0].get_interp_name() if interpreters else None
    except (ELFError, ConstructError, ValueError, OverflowError):
        return None
    return Linkage(loader, frozenset(needs), frozenset(defines))
