"""A build context: the files that a recipe gives the builder under one name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Context:
    """Files that the builder is given under a name."""

    folder: Callable[[], Path]
    """Called only for a snapshot, since it may have to fetch the folder."""
    paths: tuple[str, ...] = (".",)
    """What to take of the folder."""
    ignore: tuple[str, ...] = ()
    """More to leave out, in .gitignore's syntax."""
    gitignore: bool = False
    """Whether it is a Python project, which has only the files that git lists."""
    dockerignore: bool = True
    """Whether the folder's .dockerignore applies."""
    is_excerpt: bool = False
    """Whether `paths` pick among the files that git lists. They are then not published because they are named, and
    one that the ignore rules leave out as a whole is taken all the same."""
    above: tuple[Path, ...] = ()
    """Folders above it whose .dockerignore applies as well."""
