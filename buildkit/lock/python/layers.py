"""Sort a solution into a lock's lists: one for each layer of Python packages."""

import os
from pathlib import Path

from buildkit.errors import BadInput
from buildkit.lock import entries, files
from buildkit.lock.entries import Entry
from buildkit.lock.python import indexes
from buildkit.lock.python.sdists import Sdists
from buildkit.lock.python.solution import Choice, Solution, by_package
from buildkit.matrix.plan.images import RayImage
from buildkit.project.wanted import Wanted
from buildkit.util.arch import MACHINE


def _list_of(name: str, choice: Choice, sdists: Sdists, *, is_as_for_ray: bool) -> str:
    if not choice.is_wheel:
        if sdists.is_compiled(name):
            return files.COMPILED
        return files.PROJECT if "folder" in choice.origin else files.SOURCE
    if name == "ray":
        return files.RAY
    return files.DEPENDENCIES if is_as_for_ray else files.EXTRA


def _origin(root: Path, name: str, choice: Choice, wanted: Wanted) -> dict[str, str]:
    origin = dict(choice.origin)
    for key in origin.keys() & {"file", "folder"}:
        origin[key] = Path(os.path.relpath(Path(origin[key]).resolve(), root.resolve())).as_posix()
    if (key := origin.get("git") or origin.get("url", "")) and key not in indexes.downloads(wanted):
        raise BadInput(
            f"{name} comes from a URL that only another package names, and a lock holds none.",
            f"Add it under 'pip' too, as: {name} @ URL",
        )
    return origin


def _sizes(solution: Solution) -> str:
    """A line for each wheel whose size is known. The layers and the estimate of the disk follow from these."""
    rows = ((arch, name, choice.size) for arch, packages in solution.items() for name, choice in packages.items())
    return "".join(f"{arch} {name} {size}\n" for arch, name, size in sorted(rows) if size)


def lists(
    root: Path, image: RayImage, core: Solution, solution: Solution, sdists: Sdists, wanted: Wanted
) -> dict[str, str]:
    """`core` is what Ray alone would get. What the user's entries leave of that is a layer which images share."""
    found: dict[str, list[Entry]] = {}
    for_ray = by_package(core)
    for name, choices in by_package(solution).items():
        each = {}
        for arch, choice in choices.items():
            origin = {} if name == "ray" and image.wheels else _origin(root, name, choice, wanted)
            layer = _list_of(name, choice, sdists, is_as_for_ray=for_ray.get(name) == choices)
            each[arch] = (layer, choice.version, origin)
        layer, version, origin = next(iter(each.values()))
        if list(each.values()) == [(layer, version, origin)] * len(image.architectures):
            hashes = sorted({digest for choice in choices.values() for digest in choice.hashes})
            found.setdefault(layer, []).append(Entry(name, version, "", hashes, origin))
            continue
        for arch, (layer, version, origin) in each.items():
            found.setdefault(layer, []).append(Entry(name, version, MACHINE[arch], choices[arch].hashes, origin))
    return {name: entries.listing(listed) for name, listed in found.items()} | {files.SIZES: _sizes(solution)}
