"""Refuse an app whose own files, which are its last layer, would hide what the matrix puts into the image."""

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from buildkit.errors import BadInput, first_few
from buildkit.lock import models
from buildkit.lock.files import AnyLock
from buildkit.matrix.plan.images import Image
from buildkit.project.snapshot import Snapshot, Tree
from buildkit.recipes.own_template import PROJECT


def _leaves(path: PurePosixPath, node: Any) -> Iterator[tuple[PurePosixPath, Any]]:
    if isinstance(node, dict):
        for name, below in node.items():
            yield from _leaves(path / name, below)
    else:
        yield path, node


def _placed(image: Image, lock: AnyLock, sources: Tree) -> dict[PurePosixPath, tuple[str, str]]:
    """Return the files of `models` and `files` by their paths in the image, each with its key and its hash.

    The lock does not list what an archive holds, so it stands for its whole folder.
    """
    placed = {
        PurePosixPath(path): ("models", file.sha256)
        for place, pin in models.pins_in(lock.lists).items()
        for path, file in zip(pin.paths(place), pin.files, strict=True)
    }
    for source, destination in image.contents.files.items():
        node: Any = sources
        for name in Path(source).parts:
            node = node.get(name, {}) if isinstance(node, dict) else {}
        place = PurePosixPath(posixpath.normpath(destination))
        if not isinstance(node, dict) and (destination.endswith("/") or any(place in each.parents for each in placed)):
            place /= Path(source).name
        placed |= {path: ("files", _content(leaf)) for path, leaf in _leaves(place, node)}
    return placed


def _content(leaf: list[Any]) -> str:
    """A file's hash, or where a link leads."""
    return f"-> {leaf[1]}" if leaf[0] == "link" else str(leaf[0])


def _hider(own: Tree, path: PurePosixPath, content: str) -> str | None:
    """Return the name of what the project has in the place of this file, or of a folder on the way to it."""
    node: Any = own
    for count, name in enumerate(path.parts, 1):
        if (node := node.get(name)) is None:
            return None
        if not isinstance(node, dict):
            return None if count == len(path.parts) and _content(node) == content else "/".join(path.parts[:count])
    return "/".join(path.parts) or None


def require_none(image: Image, lock: AnyLock, contexts: Mapping[str, Snapshot]) -> None:
    """A project's file with the same content hides nothing."""
    if not image.application:
        return
    folder, workdir = image.application.folder.resolve(), posixpath.normpath(str(image.contents.workdir))
    own = next((each.tree for each in contexts.values() if each.python_project == folder), {})
    hidden: dict[str, list[str]] = {}
    for path, (key, content) in _placed(image, lock, contexts[PROJECT].tree if PROJECT in contexts else {}).items():
        if path.is_relative_to(workdir) and (name := _hider(own, path.relative_to(workdir), content)):
            hidden.setdefault(key, []).append(name)
    for key, names in hidden.items():
        listed = sorted(set(names))
        raise BadInput(
            f"{image.id}: the project's own {first_few(listed)} would hide what '{key}' puts there in {workdir}.",
            f"Leave the project's out under 'ignore', with a line such as \"/{listed[0]}\", "
            f"or choose another path under '{key}'.",
        )
