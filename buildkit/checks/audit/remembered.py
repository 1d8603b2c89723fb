"""What the store's layers hold, kept beside them. After an edit to an app, the audit unpacks its one new layer.

The notes also travel in the published records of layers, so a layer that is reused from a registry stays there.
"""

import base64
import json
from functools import cache
from pathlib import Path
from typing import Any

from buildkit.checks.audit import elf, filesystem
from buildkit.checks.audit.filesystem import Access, Changes, File, Link
from buildkit.registry.manifests import Content, Descriptor
from buildkit.state.store import Store
from buildkit.util import files

_SMALLEST = 1 << 20  # a smaller layer is unpacked as quickly


@cache
def _reader() -> str:
    """Notes hold only for the code that took them."""
    return files.hash_value(
        [files.hash_file(Path(str(each))) for each in (elf.__file__, filesystem.__file__, __file__)]
    )


def _access(access: Access) -> list[int]:
    return [access.mode, access.uid, access.gid]


def _row(path: str, node: File | Link | None, changes: Changes) -> list[Any]:
    if node is None:
        return [path, _access(changes.folders[path])]
    if isinstance(node, Link):
        return [path, node.target, node.hard]
    program = node.program and node.program.to_row()
    data = base64.b64encode(node.data).decode()
    return [path, program, data, node.access and _access(node.access), node.has_private_key]


def _changes(note: dict[str, Any], layer: Descriptor) -> Changes:
    changes = Changes()
    changes.diff_id = note["diff_id"]
    for path, *row in note["rows"]:
        if len(row) == 1:
            changes.append((path, None))
            changes.folders[path] = Access(*row[0])
        elif len(row) == 2:
            changes.append((path, Link(*row)))
        else:
            program, data, access, has_key = row
            found = elf.Program.from_row(program) if program else None
            changes.append((path, File(layer, path, found, base64.b64decode(data), Access(*access), has_key)))
    return changes


def _recall(path: Path, layer: Descriptor) -> Changes | None:
    try:
        note = json.loads(path.read_bytes())
        return _changes(note, layer) if note["reader"] == _reader() else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def scan(content: Content, layer: Descriptor) -> Changes:
    """As `filesystem.scan`. A remembered layer is still checked against its digest, unless it is in a registry."""
    if not isinstance(content, Store) or layer.size < _SMALLEST:
        return filesystem.scan(content, layer)
    path = content.note("scanned", layer.digest)
    if (changes := _recall(path, layer)) is not None:
        if not content.is_referenced(layer):
            content.require_intact(layer)
        return changes
    changes = filesystem.scan(content, layer)
    rows = [_row(name, node, changes) for name, node in changes]
    files.write_atomic(path, json.dumps({"reader": _reader(), "diff_id": changes.diff_id, "rows": rows}))
    return changes
