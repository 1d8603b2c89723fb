"""Choose a project's Python and Ray for `init`, such that Ray has wheels for that Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from buildkit.commands.init.clues import Clues, Stated
from buildkit.errors import BadInput, NotReady
from buildkit.project import ray_and_python
from buildkit.project.readers.protocol import Reader
from buildkit.util.arch import marker_environment

if TYPE_CHECKING:
    from buildkit.lock.python.ray_releases import RayIndex

_TESTED = ("2.61.0", "2.58.2", "2.54.0", "2.49.2", "2.44.1", "2.41.0")
"""Releases that have wheels for Python 3.12. The first is the default; the rest are for when the index is away."""


@dataclass(frozen=True)
class Chosen:
    """A version, and why."""

    version: str
    reason: str
    is_implied: bool
    """Whether the project gives this version with no key in the matrix."""


def _pythons(reader: Reader, stated: Stated) -> tuple[list[str], str]:
    """Return the Pythons that will do, the best first, and the reason."""
    pinned = ray_and_python.pinned_python(reader.project)
    try:
        allowed = list(filter(reader.allows_python, ray_and_python.PYTHONS))
    except ValueError as error:
        raise BadInput(
            f"{reader.project.folder}: its Python cannot be read ({error}).", "Write it like >=3.11."
        ) from None
    if pinned in allowed:
        return [pinned], ".python-version names it"
    for python, place in stated:
        if python in allowed and len(allowed) > 1:
            return sorted(allowed, key=lambda each: each != python), f"{place} names {python}"
    demands = reader.python_demands
    return allowed, f"the project requires Python {demands}" if demands else "the project names none"


def _newest(bounds: SpecifierSet, python: str, architectures: Sequence[str], index: "RayIndex") -> str | None:
    """The newest Ray within the bounds that has wheels. One that this release was tested with comes first."""
    if _TESTED[0] in bounds and python == ray_and_python.PYTHONS[0]:
        return _TESTED[0]
    fitting = list(bounds.filter(index.releases_for(python, architectures)))
    tested = list(SpecifierSet(f"<={_TESTED[0]}").filter(fitting))
    return str((tested or fitting)[-1]) if fitting else None


def _ray(
    reader: Reader, asked: list[Requirement], stated: Stated, python: str, arch: str
) -> tuple[SpecifierSet, str, bool]:
    """Return the bounds on Ray, where they are from, and whether the plan would find that version by itself."""
    environment = marker_environment(arch, python)
    if (locked := ray_and_python.locked_rays(reader, environment)) and reader.lock_file:
        return SpecifierSet(f"=={locked[0]}"), f"{reader.lock_file.name} has it", True
    bounds = ray_and_python.bounds_of(asked, environment)
    if ray_and_python.pin_in(bounds):
        own = ray_and_python.bounds_of(ray_and_python.only_ray(reader.requirements), environment)
        return bounds, "the project pins it", ray_and_python.pin_in(own) is not None
    for version, place in stated:
        if version in bounds:
            return SpecifierSet(f"=={version}"), f"{place} names it", False
    within = f" within {bounds}" if bounds else ""
    return bounds, f"the project pins none, and it is the newest{within} with wheels for Python {python}", False


def choose(
    reader: Reader,
    asked: list[Requirement],
    clues: Clues,
    architectures: Sequence[str],
    index: "RayIndex",
) -> tuple[Chosen, Chosen]:
    """Return the Python and the Ray. `asked` is all that the project's files ask of Ray."""
    pythons, why_python = _pythons(reader, clues.python)
    if not pythons:
        cause = f"{reader.project.folder}: {why_python}, and images need Python 3.9 or newer."
        raise BadInput(cause, "Allow a newer Python in the project.")
    usual = ray_and_python.pinned_python(reader.project) or next(filter(reader.allows_python, ray_and_python.PYTHONS))
    problem = f"no such Ray has wheels for {' and '.join(architectures)}, so `lock` will say what to change"
    try:
        for python in pythons:
            bounds, why_ray, is_implied = _ray(reader, asked, clues.ray, python, architectures[0])
            if ray := _newest(bounds, python, architectures, index):
                why_python += "" if python == pythons[0] else f", and Ray {ray} has no wheels for {pythons[0]}"
                return Chosen(python, why_python, python == usual), Chosen(ray, why_ray, is_implied)
    except NotReady:
        problem = "the package index did not answer, so its wheels were not checked"
    bounds, why_ray, is_implied = _ray(reader, asked, clues.ray, pythons[0], architectures[0])
    pin = ray_and_python.pin_in(bounds)
    guess = Chosen(
        pin or next(bounds.filter(_TESTED), _TESTED[0]), f"{why_ray if pin else 'a guess'}; {problem}", is_implied
    )
    return Chosen(pythons[0], why_python, pythons[0] == usual), guess
