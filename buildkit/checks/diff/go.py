"""The modules of a Go program, from the list that the linker leaves in it. Go 1.18 and later."""

import re
from collections.abc import Iterator
from typing import IO

from buildkit.registry import elf
from buildkit.registry.layers import CHUNK

_BUILD_ID_NOTE = b"\x04\x00\x00\x00Go\x00\x00"
# The header has 32 bytes. Go's version follows, after its length, and then the list between two marks.
_HEADER = re.compile(rb"\xff Go buildinf:[\x04\x08][\x02\x03]\x00{16}")
_END_OF_LIST = bytes.fromhex("f932433186182072008242104116d8f2")
_HEADER_BYTES = 32


def is_program(head: bytes) -> bool:
    """Whether a file that starts so was linked by Go."""
    return head.startswith(elf.MAGIC) and _BUILD_ID_NOTE in head


def build_info(stream: IO[bytes]) -> bytes:
    """Go's version and the list of modules; empty if the rest of the file has none."""
    window = b""
    while chunk := stream.read(CHUNK):
        window = window[-_HEADER_BYTES:] + chunk
        if header := _HEADER.search(window):
            return (window[header.end() :] + stream.read(CHUNK)).partition(_END_OF_LIST)[0]
    return b""


def modules(info: bytes) -> Iterator[tuple[str, str]]:
    """Names and versions, with Go itself as `stdlib`. A module that is replaced has its replacement's version."""
    yield "stdlib", info[1 : 1 + info[0]].decode(errors="replace").removeprefix("go")
    listed = re.findall(r"^dep\t(\S+)\t(\S+).*(?:\n=>\t\S+\t(\S+))?", info.decode(errors="replace"), re.M)
    for name, version, replacement in listed:
        yield name, replacement or version
