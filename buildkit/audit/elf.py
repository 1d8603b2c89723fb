"""What an ELF file says of its CPU, its loader and its glibc."""

import io
from dataclasses import dataclass
from functools import cache
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.structs import ELFStructs

MAGIC = b"\x7fELF"
HEAD_BYTES = 4096
_NOT_CPUS = ("EM_CUDA", "EM_AMDGPU", "EM_BPF", "EM_NONE")


@dataclass(frozen=True, slots=True)
class Program:
    """What a file's first bytes tell."""

    machine: str
    dynamic: bool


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
