"""The Ray images of a matrix: one for each version, Python and flavor."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import Any

from buildkit.errors import BadInput, suggest
from buildkit.matrix import MatrixFile
from buildkit.matrix.model import Contents, Ray, Test
from buildkit.matrix.plan import architectures_of, tags
from buildkit.matrix.plan.images import RayImage
from buildkit.util import versions

Cell = tuple[str, str, str]


def _check_ray(file: MatrixFile, ray: Ray) -> None:
    minors = [versions.python_minor(python) for python in ray.python]
    for key, listed in (("versions", ray.versions), ("python", minors)):
        first = {value: index for index, value in reversed(list(enumerate(listed)))}
        for index, value in enumerate(listed):
            if first[value] != index:
                raise file.error(("ray", key, index), f"{value} is listed twice, so tags would be shared", "Keep one.")
    if ray.default_python and versions.python_minor(ray.default_python) not in minors:
        cause = f"default_python {ray.default_python} is not in 'python'"
        raise file.error(("ray", "default_python"), cause, f"Choose from: {', '.join(ray.python)}.")
    if ray.default_gpu and ray.default_gpu not in ray.flavors:
        cause = f"default_gpu '{ray.default_gpu}' is not a flavor"
        raise file.error(("ray", "default_gpu"), cause, suggest(ray.default_gpu, ray.flavors))
    for name in filter(re.compile(r"(.*-)?r\d+").fullmatch, ray.flavors):
        raise file.error(("ray", "flavors", name), f"the flavor {name} would read as a revision", "Rename it.")
    sections: dict[tuple[str, ...], Contents] = {
        ("ray",): ray,
        **{("ray", "flavors", name): flavor for name, flavor in ray.flavors.items()},
    }
    for place, section in sections.items():
        for index in (index for index, check in enumerate(section.checks) if check.groups):
            remedy = "Move the check under an app, or list its packages under its 'pip'."
            raise file.error((*place, "checks", index, "groups"), "only an app has dependency groups", remedy)
    for version in ray.wheels.keys() - set(ray.versions):
        raise file.error(("ray", "wheels", version), f"{version} is not in 'versions'", "List it there too.")
    for index, version in enumerate(ray.versions):
        if versions.is_nightly(version) and not ray.wheels.get(version):
            remedy = f"Download its wheels, and name their folder: wheels: {{{version}: wheels/}}"
            raise file.error(("ray", "versions", index), f"{version} is not in the package index", remedy)


def _cells(file: MatrixFile, ray: Ray) -> dict[Cell, list[str]]:
    """The architectures that each cell keeps after the excludes."""
    rules = [
        (rule.ray, rule.python and versions.python_minor(rule.python), rule.flavor, rule.arch) for rule in ray.exclude
    ]
    known, used = set(rules), set()
    cells: dict[Cell, list[str]] = {}
    for version, python, flavor, arch in product(
        ray.versions, ray.python, ray.flavors, architectures_of(file.matrix.architectures)
    ):
        values = (version, versions.python_minor(python), flavor, arch)
        # Each rule is a target with some parts left open, so looking those up keeps this linear.
        hits = known.intersection(product(*((value, None) for value in values))) if known else set()
        used |= hits
        if not hits:
            cells.setdefault((version, python, flavor), []).append(arch)
    for index, rule in enumerate(rules):
        if not any(rule):
            raise file.error(("ray", "exclude", index), "this exclude is empty", "Give ray, python, flavor or arch.")
        if rule not in used:
            raise file.error(("ray", "exclude", index), "this exclude matches nothing", "Correct or remove it.")
    return cells


def _joined(value: Any, own: Any) -> Any:
    if isinstance(value, Test):
        return own.model_copy(
            update={key: _joined(getattr(value, key), getattr(own, key)) for key in Test.model_fields}
        )
    if isinstance(value, tuple):
        return tuple(dict.fromkeys(value + own))
    return value | own if isinstance(value, dict) else own or value


def merged(*sections: Contents) -> Contents:
    """Join lists and mappings. For `command` and single values, the last section that says something wins."""
    values = {key: reduce(_joined, (getattr(section, key) for section in sections)) for key in Contents.model_fields}
    values["command"] = next((section.command for section in reversed(sections) if section.command), ())
    for key in ("run", "checks"):
        for name, count in Counter(each.name for each in values[key]).items():
            if count > 1:
                cause = f"an image has two entries called '{name}' under '{key}'."
                raise BadInput(cause, "Rename one. Those of `ray`, of the flavor and of the app all count.")
    return Contents.model_construct(**values)


def ray_images(file: MatrixFile, ray: Ray) -> Iterator[RayImage]:
    """Refuses a `ray` section that contradicts itself."""
    _check_ray(file, ray)
    cells = _cells(file, ray)
    aliases = tags.aliases({version for version, _, _ in cells})
    default_python = versions.python_minor(ray.default_python or ray.python[0])
    contents = {name: merged(ray, flavor) for name, flavor in ray.flavors.items()}
    for (version, python, flavor), architectures in cells.items():
        spellings = tags.ray_tags(
            [version, aliases.get(version, version)],
            python,
            flavor,
            default_python=versions.python_minor(python) == default_python,
            default_gpu=flavor == ray.default_gpu,
        )
        name = f"ray-{version}-{tags.python_tag(python)}-{flavor}"
        plain, aarch64 = tags.split(spellings, architectures)
        yield RayImage(
            id=name,
            kind="ray",
            repository=f"{file.matrix.registry}/{ray.repository}",
            version=version,
            base=ray.flavors[flavor].base or file.matrix.base,
            architectures=tuple(architectures),
            tags=plain,
            aarch64_tags=aarch64,
            contents=contents[flavor],
            ray_version=version,
            python=python,
            flavor=flavor,
            extras=tuple(sorted(set(contents[flavor].extras))),
            java=ray.java,
            wheels=ray.wheels.get(version, ()),
            resolve_as_of=ray.resolve_as_of,
            root=file.path.absolute().parent,
        )
