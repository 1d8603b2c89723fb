"""Lock the tools of steps and checks.

Each set is resolved as if it were part of the image, with every package of the image held where it is. So tools follow
the same indexes and the same lock of the project. Only what they add is listed.
"""

import json
import os
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import date
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, first_few
from buildkit.lock import entries, files
from buildkit.lock.entries import Entry
from buildkit.lock.inputs import RayInputs, RayLock
from buildkit.lock.moves import NOTHING, Moves
from buildkit.lock.python.inputs import ray_inputs
from buildkit.lock.python.packages import Packages
from buildkit.lock.python.resolver import Resolver
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan import toolsets
from buildkit.matrix.plan.images import RayImage
from buildkit.matrix.plan.toolsets import Toolset
from buildkit.project import readers
from buildkit.util.arch import MACHINE
from buildkit.util.progress import Progress


def _constraints(lock: RayLock) -> list[str]:
    """A package from a file, a folder or git is held by the requirement that names its place."""
    return [
        f"{each.name}=={each.version}" + (f" ; platform_machine == '{each.machine}'" if each.machine else "")
        for each in lock.entries()
        if each.version and each.origin.keys().isdisjoint(("file", "folder", "git", "url"))
    ]


def _to_keep(lock: RayLock, old: RayLock | None, toolset: Toolset, inputs: RayInputs) -> RayLock:
    """Return the image's lock with the old pins of these tools. A commit stays only while its requirement does."""
    if old is None:
        return lock
    is_same = old.inputs.get("tools", {}).get(toolset.name) == lock.inputs["tools"][toolset.name]
    extra = entries.listing(old.entries(toolset.lists)) + lock.lists.get(files.EXTRA, "")
    return replace(lock, inputs=inputs if is_same else lock.inputs, lists={**lock.lists, files.EXTRA: extra})


def _added(image: RayImage, lock: RayLock, listed: Sequence[Entry]) -> list[Entry]:
    """Return the entries that the image lacks. One that it has on a single architecture stays for the other."""
    machines, own = [MACHINE[arch] for arch in image.architectures], lock.entries()
    added = []
    for entry in listed:
        lacking = []
        for machine in filter(entry.applies_to, machines):
            held = next((each for each in own if each.name == entry.name and each.applies_to(machine)), None)
            if held is None:
                lacking.append(machine)
            elif held.version != entry.version or (entry.context or held.context) != held.context:
                raise BadInput(f"They need another {entry.name} than the image's {held.version}.")
        added += [entry] if lacking == machines else [replace(entry, machine=machine) for machine in lacking]
    return added


def _lists(image: RayImage, lock: RayLock, toolset: Toolset, whole: RayLock) -> dict[str, str]:
    if compiled := _added(image, lock, whole.entries([files.COMPILED])):
        raise BadInput(
            f"{first_few([each.name for each in compiled])} would have to be compiled, and tools never are.",
            "Ask for a version that has a wheel, or add it to the image's own 'pip'.",
        )
    wheels = _added(image, lock, whole.entries([files.DEPENDENCIES, files.EXTRA]))
    sources = _added(image, lock, whole.entries([files.SOURCE, files.PROJECT]))
    found = {toolset.wheels: wheels, toolset.sources: sources}
    return {name: entries.listing(sorted(own, key=lambda each: each.name)) for name, own in found.items() if own}


def _require_groups(image: RayImage, toolset: Toolset) -> None:
    """Many projects keep their test tools in an extra, which `project_extras` would put into the image."""
    if not (toolset.groups and image.project):
        return
    reader, folder = readers.of(image.project), os.path.relpath(image.project.folder, image.root.resolve())
    for name in (name for name in map(canonicalize_name, toolset.groups) if name not in reader.groups):
        if name in reader.extras:
            entry = f"{'.' if folder == '.' else f'./{folder}'}[{name}]"
            raise BadInput(
                f"{image.id}: {toolset.owner} has '{name}' under 'groups', but that is an extra of the project.",
                f"In its place, give the check:  pip: [{json.dumps(entry)}]",
            )


def lists_of(
    project: Workspace,
    image: RayImage,
    lock: RayLock,
    old: RayLock | None,
    resolver: Resolver,
    as_of: date | None = None,
    moves: Moves = NOTHING,
    supplied: Mapping[str, Mapping[str, Path]] | None = None,
) -> dict[str, str]:
    """Return the lists of all tools of an image. `lock` has the image's own packages, which were resolved like this."""
    lists: dict[str, str] = {}
    quiet = copy(project)
    quiet.progress = Progress()  # the notes and warnings would be those of the image again
    for toolset in toolsets.of(image.contents):
        _require_groups(image, toolset)
        equipped = toolsets.with_tools(image, [toolset])
        inputs = ray_inputs(project.root, equipped, project.mirrors)
        try:
            packages = Packages(quiet, equipped, inputs, _to_keep(lock, old, toolset, inputs), moves, supplied)
            packages.hold(_constraints(lock))
            lists |= _lists(image, lock, toolset, replace(lock, lists=packages.lists(resolver, as_of)))
        except BadInput as error:
            raise BadInput(
                f"{image.id}: the tools of {toolset.owner} cannot be locked.\n{error.cause}",
                f"{error.remedy}\nA tool never replaces a package of the image. If the two conflict, choose another "
                "version of the tool, or pin that package in the image to a version that the tool accepts.".strip(),
            ) from None
    return lists
