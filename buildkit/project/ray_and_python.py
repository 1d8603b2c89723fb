"""Which Python and which Ray a project asks for. `plan` and `init` both ask here."""

import re

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.project.pyproject import PythonProject
from buildkit.project.readers.locked import Environment, applies
from buildkit.project.readers.protocol import Reader
from buildkit.util import textfile

PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
"""For a project that allows several and a matrix that names none: those that Ray supports best come first."""


def only_ray(requirements: list[Requirement]) -> list[Requirement]:
    """Return the requirements that are for Ray."""
    return [each for each in requirements if canonicalize_name(each.name) == "ray"]


def bounds_of(requirements: list[Requirement], environment: Environment) -> SpecifierSet:
    """Join the bounds of those requirements whose markers hold."""
    own = (str(each.specifier) for each in requirements if applies(each.marker, environment))
    return SpecifierSet(",".join(own), prereleases=True)


def pin_in(bounds: SpecifierSet) -> str | None:
    """Return the one version that the bounds allow, if they pin one."""
    return next((each.version for each in bounds if each.operator == "==" and "*" not in each.version), None)


def locked_rays(reader: Reader, environment: Environment) -> list[str]:
    """The versions of Ray that the project's lock has for an image. Those that the selection allows come first."""
    bounds = bounds_of(only_ray(reader.requirements), environment)
    found = [entry.version for entry in reader.entries_for(environment).get("ray", ()) if entry.version]
    return sorted(found, key=lambda version: version not in bounds)


def pinned_python(project: PythonProject) -> str | None:
    """The minor version in the project's .python-version. The patch is the lock's to choose."""
    for path in (folder / ".python-version" for folder in (project.folder, project.workspace.folder)):
        if path.is_file() and (found := re.search(r"^[^#\n]*?\b(3\.\d+)", textfile.read(path), re.M)):
            return found[1]
    return None
