"""Check that every installed Python package has what it requires, on the image's platform and Python."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BadInput, first_few
from buildkit.images.scanned import ScannedImage
from buildkit.matrix.plan.images import RayImage
from buildkit.results import Verdict, check, could_not_run, failed, passed, warned
from buildkit.util import versions
from buildkit.util.arch import marker_environment
from buildkit.util.tomlfile import dig, tables, texts


@dataclass
class _Choices:
    """What the matrix and its projects say beyond the packages' own metadata."""

    extras: dict[str, set[str]] = field(default_factory=dict)
    overridden: set[str] = field(default_factory=set)
    """Packages that may be absent or of any version."""
    any_version: set[str] = field(default_factory=set)
    """Packages from a folder or a URL, which replaces the version that others ask for."""
    redefined: set[str] = field(default_factory=set)
    """Packages whose own requirements a project has replaced."""
    are_known: bool = False
    """False if there may be overrides that we cannot see."""


def _names_in(value: object) -> set[str]:
    """The packages that a list of overrides names. An entry may be a table that holds those for one package."""
    from buildkit.project.readers.locked import requirements_in

    lines = [*texts(value), *(line for table in tables(value) for line in texts(table.get("dependencies")))]
    return {canonicalize_name(each.name) for each in requirements_in(lines)}


def _choices_of(image: RayImage) -> _Choices:
    from buildkit.project import dependency_groups, readers
    from buildkit.project.readers.pylock import PylockReader

    found = _Choices({"ray": set(image.extras)}, any_version={"ray"} if image.wheels else set(), are_known=True)
    for project in dependency_groups.projects_of(
        readers.wanted_by(image.root, image.contents, image.project), image.project
    ):
        reader, settings = readers.of(project), project.uv_settings
        found.extras.setdefault(canonicalize_name(reader.name), set()).update(project.extras)
        found.overridden |= _names_in(settings.get("override-dependencies"))
        found.overridden |= _names_in(settings.get("exclude-dependencies"))
        of_pdm = dig(project.document, "tool", "pdm", "resolution", default={})
        found.overridden |= _names_in([*dig(of_pdm, "overrides", default={}), *texts(of_pdm.get("excludes"))])
        found.redefined |= _names_in([each.get("name") for each in tables(settings.get("dependency-metadata"))])
        found.any_version |= {entry.name for entry in reader.entries if entry.location}
        for member in project.family:
            sources = member.setting("sources", default={})
            placed = (name for name, listed in sources.items() if any("index" not in each for each in tables(listed)))
            found.any_version |= _names_in([member.name, *placed])
        found.are_known &= not isinstance(reader, PylockReader)  # that lock does not say how it was made
    return found


def _requirements_of(scanned: ScannedImage) -> dict[str, list[Requirement]]:
    from buildkit.project.readers.locked import requirements_in

    found = {}
    for folder in (name for name in scanned.fs.names(scanned.site or "") if name.endswith(".dist-info")):
        headers = HeaderParser().parsestr(scanned.fs.text(f"{scanned.site}/{folder}/METADATA"))
        name = canonicalize_name(folder.removesuffix(".dist-info").rpartition("-")[0])
        found[str(name)] = requirements_in(" ".join(str(each).split()) for each in headers.get_all("Requires-Dist", []))
    return found


def _unmet(scanned: ScannedImage, environment: Mapping[str, str], choices: _Choices) -> Iterator[str]:
    """An extra counts only if the matrix, a project or another package asks for it."""
    from buildkit.project.readers.locked import applies

    requirements, lock = _requirements_of(scanned), scanned.source.lock
    # Conda has met its packages' needs in its own way. Where a build has lost its version, the lock has conda's.
    of_conda = lock.supplied_by_conda(scanned.arch) if lock else {}
    pending = [(name, extra) for name in sorted(requirements) for extra in ("", *sorted(choices.extras.get(name, ())))]
    for package, extra in pending:
        for needed in requirements.get(package, ()) if package not in choices.redefined else ():
            name = canonicalize_name(needed.name)
            if name in choices.overridden or not applies(needed.marker, environment, [extra]):
                continue
            if package in of_conda and applies(needed.marker, environment, [""]):
                continue
            installed, said = scanned.packages.get(name), f"{package} needs {name}{needed.specifier}"
            installed = installed and of_conda.get(name, installed)
            version = versions.parse(installed or "")
            if installed is None:
                yield f"{said}, which is missing"
            elif version and name not in choices.any_version and not needed.specifier.contains(version, True):
                yield f"{said}, not {installed}"
            pending += [(name, each) for each in sorted(needed.extras) if (name, each) not in pending]


@check(
    "requirements",
    "Bring the project's own lock up to date, if it has one. Then run `ray-buildkit lock --upgrade` for this image.",
)
def requirements(scanned: ScannedImage) -> Verdict:
    if scanned.site is None:
        return could_not_run("Ray is not installed")
    image = scanned.source.planned
    try:
        choices = _choices_of(image.ray) if image and image.ray else _Choices()
    except BadInput as error:
        return could_not_run(f"the project cannot be read: {error.cause}")
    python = scanned.python_version or scanned.site.rpartition("/python")[2].partition("/")[0]
    if not versions.parse(python) or "." not in python:
        return warned("the version of its Python cannot be told, and so neither what its packages require")
    unmet = list(dict.fromkeys(_unmet(scanned, marker_environment(scanned.arch, python), choices)))
    if not unmet:
        return passed(f"{len(scanned.packages)} packages have what they require")
    if choices.are_known:
        return failed(first_few(unmet, 5))
    return warned(f"unless it was overridden on purpose: {first_few(unmet, 5)}")
