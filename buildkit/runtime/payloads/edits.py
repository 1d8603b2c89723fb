"""Apply edited files to the app's folder, and to its installed package."""

import base64
import filecmp
import glob
import json
import shutil
import tempfile
from collections import Counter
from importlib import metadata
from pathlib import Path
from typing import Any

REMEMBERED = Path(tempfile.gettempdir(), "ray-buildkit-installed.json")


def installed_places(folder: Path, package: str) -> dict[str, str]:
    """For each installed top-level module, return its path in the project, such as src/shop.

    Build backends have many ways to say that, so we compare the installed files with the project's.
    """
    try:
        installed = metadata.files(package) if package else None
    except metadata.PackageNotFoundError:
        installed = None
    by_name: dict[str, list[Path]] = {}
    for path in folder.rglob("*.py"):
        by_name.setdefault(path.name, []).append(path)
    votes: dict[str, Counter[Path]] = {}
    for file in installed or ():
        copy, depth = Path(file.locate()), len(file.parts) - 1
        if file.parts[0] == ".." or not copy.is_file():  # a script, or data outside site-packages
            continue
        place = copy.parents[depth - 1] if depth else copy
        for source in by_name.get(file.name, ()):
            parts = source.relative_to(folder).parts
            ends_alike = not depth or parts[-depth:] == file.parts[1:]
            if ends_alike and source.is_file() and filecmp.cmp(source, copy, shallow=False):
                votes.setdefault(str(place), Counter())[Path(*parts[: len(parts) - depth])] += 1
    return {place: str(likeliest(Path(place).name, counts)) for place, counts in votes.items()}


def likeliest(name: str, counts: "Counter[Path]") -> Path:
    """Empty files such as __init__.py are alike everywhere, so the number of files decides, and then the name."""
    return max(counts, key=lambda own: (counts[own], own.name == name, -len(own.parts)))


def replace(path: Path, edit: dict[str, Any]) -> None:
    """An edit has a link's target, or a file's content and mode. An empty one deletes."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.is_dir():
        shutil.rmtree(path)
    # Python trusts bytecode for a source of the same size and second.
    for compiled in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
        compiled.unlink()
    if not edit:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if "link" in edit:
        path.symlink_to(edit["link"])
    else:
        path.write_bytes(base64.b64decode(edit["content"]))
        path.chmod(edit["mode"])


def apply(folder: str, package: str, edits: dict[str, Any]) -> None:
    if not REMEMBERED.exists():  # the first edit has not been applied yet
        REMEMBERED.write_text(json.dumps(installed_places(Path(folder), package)))
    places = json.loads(REMEMBERED.read_text())
    # Deletions go first, because a folder may have become a file, or a file a folder.
    for name, edit in sorted(edits.items(), key=lambda item: bool(item[1])):
        replace(Path(folder, name), edit)
        for place, own in places.items():
            if Path(name).is_relative_to(own):
                replace(Path(place, Path(name).relative_to(own)), edit)
