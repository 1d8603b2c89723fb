"""The files behind an entry under `deploy`."""

from pathlib import Path


def paths_of(entry: Path) -> list[Path]:
    """Return the files and folders that the entry stands for. None of them is an input of an image."""
    return [entry]
