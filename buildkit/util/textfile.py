"""Read a user's text file, up to a limit."""

import json
from pathlib import Path
from typing import IO

from buildkit.errors import BadInput

MAX_BYTES = 1 << 20


def read_stream(stream: IO[bytes], name: str, limit: int, *, or_utf16: bool = False) -> str:
    """Return UTF-8 text, with one kind of line ending. YAML and requirements files may also be UTF-16."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise BadInput(f"{name} is larger than the limit of {limit >> 20} MiB.", "Is it the right file?")
    try:
        text = data.decode(json.detect_encoding(data) if or_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}:{line}: this is not UTF-8 text.", "Save it as UTF-8.") from None
    if "\0" in text:
        raise BadInput(f"{name} holds zero bytes, so it is not UTF-8 text.", "Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read(path: Path, limit: int = MAX_BYTES, *, or_utf16: bool = False) -> str:
    """Return a file's text, as `read_stream` does."""
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path), limit, or_utf16=or_utf16)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the file's name.") from None
