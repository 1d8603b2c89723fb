"""The lines of .gitattributes that make a review fold the generated files and show the locks."""

import codecs
from collections.abc import Iterable
from pathlib import Path

from buildkit.matrix.plan.images import Image

_COMMENT = "# ray-buildkit generates these files. A review folds them, except for the locks."
_FOLDED = "linguist-generated gitlab-generated -text"


def _lines(images: Iterable[Image]) -> list[str]:
    """The patterns name our own folders alone, because dockerfiles/ may also hold files that people wrote."""
    lines = [_COMMENT, f"dockerfiles/steps/** {_FOLDED}"]
    for start in dict.fromkeys(image.id.partition("-")[0] for image in images):
        folder = f"dockerfiles/{start}-*"
        lines.append(f"{folder}/** {_FOLDED}")
        lines += [f"{folder}/{lock} -linguist-generated -gitlab-generated" for lock in ("lock.json", "*.txt")]
    return lines


def add(path: Path, images: Iterable[Image]) -> bool:
    """Append the lines that the file lacks, and return whether it lacked any. Its own bytes do not change."""
    held = path.read_bytes() if path.exists() else b""
    present = {tuple(line.split()) for line in held.removeprefix(codecs.BOM_UTF8).splitlines()}
    missing = [line for line in map(str.encode, _lines(images)) if tuple(line.split()) not in present]
    if missing in ([], [_COMMENT.encode()]):
        return False
    newline = b"\r\n" if b"\r\n" in held else b"\n"
    with path.open("ab") as out:
        if held and not held.endswith(b"\n"):
            out.write(newline)
        out.writelines(line + newline for line in missing)
    return True
