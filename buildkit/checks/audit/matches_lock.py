"""Compare the packages in an app's image with its project's own lock. No network is needed."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet

from buildkit.checks.audit.run_steps import changed_packages
from buildkit.errors import BadInput, first_few
from buildkit.images.scanned import ScannedImage
from buildkit.lock import conda_list
from buildkit.matrix.plan.images import Image, RayImage
from buildkit.project.conda_environment import RAY_PACKAGES
from buildkit.results import Verdict, cannot_tell, check, could_not_run, failed, passed, skipped, warned
from buildkit.util import files, versions
from buildkit.util.arch import marker_environment

if TYPE_CHECKING:
    from buildkit.project.readers.protocol import Reader


def _reader(image: Image) -> "Reader":
    from buildkit.project import dependency_groups, readers

    assert image.ray
    project, *_ = dependency_groups.projects_of(
        readers.wanted_by(image.ray.root, image.contents, image.ray.project), image.ray.project
    )
    return readers.of(project)


def key_of(image: Image) -> str:
    """Return a hash of what the check compares with. When it changes, the check must run again."""
    reader = _reader(image)
    paths = [reader.lock_file] if reader.lock_file else []
    chosen = [reader.project.extras, reader.project.groups, list(map(str, reader.requirements))]
    return files.hash_value([*map(files.hash_file, paths), chosen])[:16]


def _is_among(installed: str, allowed: Collection[str], *, is_pin: bool) -> bool:
    """No version is stated for a folder. A pin in a requirements file also allows a variant such as 2.8.0+cpu."""
    if is_pin:
        return any(SpecifierSet(f"=={each}").contains(installed, prereleases=True) for each in allowed)
    return not allowed or versions.parse(installed) in map(versions.parse, allowed)


def _differences(installed: Mapping[str, str], locked: Mapping[str, set[str]], *, is_pin: bool = False) -> list[str]:
    return [
        f"{name} is {installed[name]}, not {' or '.join(sorted(allowed))}"
        if name in installed
        else f"{name} is missing"
        for name, allowed in sorted(locked.items())
        if name not in installed or not _is_among(installed[name], allowed, is_pin=is_pin)
    ]


def _conda_packages(reader: "Reader", arch: str) -> set[str]:
    """The NAME-VERSION-BUILD of each conda package that the project has locked. Ray comes from its wheel."""
    locked = reader.conda.locked if reader.conda else None
    names = (record.file_name for record in (locked or {}).get(arch, ()))
    return {conda_list.stem_of(name) for name in names if conda_list.parts_of(name)[0] not in RAY_PACKAGES}


@check("matches-lock", "Run `ray-buildkit lock --upgrade` for this app, and build it again.")
def matches_lock(scanned: ScannedImage) -> Verdict:
    image = scanned.source.planned
    if image is None:
        return cannot_tell("it is not an image of the matrix, so its project is not at hand")
    if not (image.ray and image.application):
        return skipped("it holds no project")
    return _compare(scanned, image.ray)


def _compare(scanned: ScannedImage, image: RayImage) -> Verdict:
    environment = marker_environment(scanned.arch, scanned.python_version or image.python)
    try:
        reader = _reader(image)
        expected = reader.expected(environment)
        entries = reader.entries_for(environment)
        of_conda = _conda_packages(reader, scanned.arch)
    except BadInput as error:
        return could_not_run(f"the project's lock cannot be read: {error.cause}")
    if not (reader.lock_file or expected):
        return skipped("its project has no lock")
    name = reader.lock_file.name if reader.lock_file else "its requirements"
    if image.wheels:  # the matrix replaces Ray with a wheel of its own
        expected.pop("ray", None)
    if lacking := sorted(of_conda - scanned.conda_packages.keys()):
        return failed(f"{len(lacking)} of {len(of_conda)} conda packages differ from {name}: {first_few(lacking, 5)}")
    if wrong := _differences(scanned.packages, expected, is_pin=not reader.lock_file):
        return failed(f"{len(wrong)} of {len(expected)} packages differ from {name}: {first_few(wrong, 5)}")

    # Ray's extras may need packages that the lock has only for an extra or a group that is left out.
    further = (scanned.packages.keys() & entries.keys()) - expected.keys() - {reader.project.name}
    others = {each: {entry.version for entry in entries[each] if entry.version} for each in further}
    if moved := _differences(scanned.packages, others):
        return warned(f"{len(moved)} packages differ from the parts of {name} that are left out: {first_few(moved, 5)}")
    changed = changed_packages(scanned)
    patched = f", except that a step has changed files of {first_few(changed, 5)}" if changed else ""
    return passed(f"{len(expected) + len(others) + len(of_conda)} packages are as in {name}{patched}")
