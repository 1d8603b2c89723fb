"""Which projects an image installs, and which of their extras and groups."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.project.locations import Location
from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.protocol import Reader
from buildkit.project.readers.setuptools import SetuptoolsReader
from buildkit.project.wanted import Wanted


def is_folder(location: Location) -> bool:
    """Whether a requirement names a project's folder."""
    return bool(location.path and location.path.is_dir())


def projects_of(wanted: Wanted, app: PythonProject | None) -> list[PythonProject]:
    """The app, then each folder among the requirements. An entry such as `.[cpu]` selects that folder's extra."""
    found = {app.folder: app} if app else {}
    for location in filter(is_folder, wanted.located):
        assert location.path
        folder = location.path.resolve()
        project = found.get(folder) or PythonProject(folder)
        extras = map(canonicalize_name, re.findall(r"[\w.-]+", location.extras))
        found[folder] = replace(project, extras=tuple(sorted({*project.extras, *extras})))
    return list(found.values())


def unknown_names(reader: Reader) -> Iterator[tuple[str, str, str]]:
    """For each selected name that the project lacks, yield the key of the matrix, the cause and the remedy."""
    offered = {"project_extras": list(reader.extras), "project_groups": list(reader.groups)}
    chosen = {"project_extras": reader.project.extras, "project_groups": reader.project.groups}
    if not (reader.knows_all_extras or reader.lock_file):
        del chosen["project_extras"]
    for key, names in chosen.items():
        other = next(each for each in offered if each != key)
        what = "extra" if key == "project_extras" else "dependency group"
        for name in (name for name in names if name not in offered[key]):
            remedy = f"Choose from: {', '.join(offered[key])}." if offered[key] else f"It has no {what}s."
            if name in offered[other]:
                remedy += f" For '{name}', write:  {other}: [{name}]"
            yield key, f"the project in {reader.project.folder} has no {what} '{name}'", remedy


def hidden_by_pyproject(reader: Reader) -> list[Requirement]:
    """Return the dependencies in setup.py that no tool sees, because an empty [project] table was added beside it."""
    if reader.dependencies or reader.project.has_dynamic_dependencies:
        return []
    return SetuptoolsReader(reader.project).dependencies


def holders_of_ray(reader: Reader) -> list[tuple[str, str]]:
    """Return the key of the matrix and the name of each extra and group that asks for Ray, the smallest first."""
    tables = (("project_extras", reader.extras), ("project_groups", reader.groups))
    return [
        (key, name)
        for key, table in tables
        for name in sorted(table, key=lambda name: len(table[name]))
        if any(canonicalize_name(each.name) == "ray" for each in table[name])
    ]
