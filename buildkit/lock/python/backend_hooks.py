"""Call one hook of a build backend, in the project's folder, and write its answer to a JSON file.

This runs in the backend's own environment, so it uses only the standard library of Python 3.9.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any


def _metadata(backend: Any, folder: str) -> str:
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        return Path(folder, backend.prepare_metadata_for_build_wheel(folder), "METADATA").read_text("utf-8")
    with zipfile.ZipFile(Path(folder, backend.build_wheel(folder))) as wheel:
        return wheel.read(next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))).decode()


def main(hook: str, answer: str, backend_name: str, *backend_path: str) -> None:
    """`hook` is "requires" or "metadata". The answer also lists the paths that the backend has read."""
    opened: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and isinstance(arguments[0], (str, os.PathLike)):
            opened.add(os.path.abspath(arguments[0]))

    sys.addaudithook(note)
    sys.path[:0] = map(os.path.abspath, backend_path)
    module, _, attributes = backend_name.partition(":")
    backend: Any = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    with tempfile.TemporaryDirectory() as folder:
        get_requires: Any = getattr(backend, "get_requires_for_build_wheel", list)
        value: object = get_requires() if hook == "requires" else _metadata(backend, folder)
    Path(answer).write_text(json.dumps({"value": value, "opened": sorted(opened)}), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
