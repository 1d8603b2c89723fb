"""Matrix -> images, targets and tags. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

from buildkit.errors import BadInput, suggest
from buildkit.matrix import MatrixFile
from buildkit.matrix.model import Contents, Flavor, Operator, Ray
from buildkit.plan import tags
from buildkit.plan.images import Image, OperatorImage, RayImage, Target
from buildkit.util import versions
from buildkit.util.arch import ARCHITECTURES

MAX_TARGETS = 20_000

Cell = tuple[str, str, str]


@dataclass(frozen=True)
class Plan:
    images: tuple[Image, ...]
    default: Image

    def select(self, globs: Sequence[str] = (), arch: str | None = None) -> list[Target]:
        """The targets whose id, or whose image's id, matches a glob. `default` names the default image."""
        targets = [target for image in self.images for target in image.targets]
        chosen: set[str] = set()
        for glob in globs:
            pattern = self.default.id if glob == "default" else glob
            found = {t.id for t in targets if fnmatchcase(t.image.id, pattern) or fnmatchcase(t.id, pattern)}
            if not found:
                raise BadInput(f"'{glob}' matches no image or target.", suggest(glob, [i.id for i in self.images]))
            chosen |= found
        selected = [t for t in targets if (not globs or t.id in chosen) and arch in (None, t.arch)]
        if not selected:
            raise BadInput(f"no selected image is built for {arch}.", "`ray-buildkit plan` lists the targets.")
        return selected


def by_image(targets: Sequence[Target]) -> list[tuple[Image, list[Target]]]:
    groups: dict[str, list[Target]] = {}
    for target in targets:
        groups.setdefault(target.image.id, []).append(target)
    return [(group[0].image, group) for group in groups.values()]


def make_plan(file: MatrixFile) -> Plan:
    matrix = file.matrix
    images: list[Image] = []
    if matrix.ray:
        _check_ray(file, matrix.ray)
        images += _ray_images(file, matrix.ray)
    if matrix.operator:
        images.append(_operator_image(file, matrix.operator))
    if not images:
        raise file.error(("ray",), "the matrix holds no image", "Add 'ray' or 'operator', or exclude less.")
    _refuse_shared_tags(file, images)
    default = next((i for i in images if isinstance(i, RayImage) and _spells(i, "latest")), images[0])
    return Plan(tuple(images), default)


def _spells(image: Image, tag: str) -> bool:
    return tag in image.tags or tag + tags.AARCH64 in image.aarch64_tags


def _check_ray(file: MatrixFile, ray: Ray) -> None:
    count = len(ray.versions) * len(ray.python) * len(ray.flavors) * len(_architectures(file))
    if count > MAX_TARGETS:
        raise file.error(("ray",), f"{count} targets are more than the limit of {MAX_TARGETS}", "Split the matrix.")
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
    for version in ray.wheels.keys() - set(ray.versions):
        raise file.error(("ray", "wheels", version), f"{version} is not in 'versions'", "List it there too.")
    for index, version in enumerate(ray.versions):
        if versions.is_nightly(version) and not ray.wheels.get(version):
            remedy = f"Download its wheels, and name their folder: wheels: {{{version}: wheels/}}"
            raise file.error(("ray", "versions", index), f"{version} is not in the package index", remedy)


def _architectures(file: MatrixFile) -> tuple[str, ...]:
    return tuple(arch for arch in ARCHITECTURES if arch in file.matrix.architectures)


def _cells(file: MatrixFile, ray: Ray) -> dict[Cell, list[str]]:
    """The architectures that each cell keeps after the excludes."""
    rules = [
        (rule.ray, rule.python and versions.python_minor(rule.python), rule.flavor, rule.arch) for rule in ray.exclude
    ]
    known, used = set(rules), set()
    cells: dict[Cell, list[str]] = {}
    for version, python, flavor, arch in product(ray.versions, ray.python, ray.flavors, _architectures(file)):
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


def _merged(ray: Ray, flavor: Flavor) -> Contents:
    """Lists are joined; a flavor's variables, labels and budget win."""
    merged: dict[str, Any] = {}
    for key in Contents.model_fields:
        shared, own = getattr(ray, key), getattr(flavor, key)
        if isinstance(shared, tuple):
            merged[key] = tuple(dict.fromkeys(shared + own))
        else:
            merged[key] = shared | own if isinstance(shared, dict) else own or shared
    return Contents.model_construct(**merged)


def _split(spellings: Sequence[str], architectures: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return (
        tuple(spellings) if "amd64" in architectures else (),
        tuple(tag + tags.AARCH64 for tag in spellings) if "arm64" in architectures else (),
    )


def _ray_images(file: MatrixFile, ray: Ray) -> Iterator[RayImage]:
    cells = _cells(file, ray)
    aliases = tags.aliases({version for version, _, _ in cells})
    default_python = versions.python_minor(ray.default_python or ray.python[0])
    contents = {name: _merged(ray, flavor) for name, flavor in ray.flavors.items()}
    for (version, python, flavor), architectures in cells.items():
        spellings = tags.ray_tags(
            [version, aliases.get(version, version)],
            python,
            flavor,
            default_python=versions.python_minor(python) == default_python,
            default_gpu=flavor == ray.default_gpu,
        )
        plain, aarch64 = _split(spellings, architectures)
        yield RayImage(
            id=f"ray-{version}-{tags.python_tag(python)}-{flavor}",
            repository=f"{file.matrix.registry}/{ray.repository}",
            version=version,
            base=ray.flavors[flavor].base or file.matrix.base,
            architectures=tuple(architectures),
            tags=plain,
            aarch64_tags=aarch64,
            contents=contents[flavor],
            python=python,
            flavor=flavor,
            extras=tuple(sorted(set(ray.extras))),
            java=ray.java,
            wheels=ray.wheels.get(version, ()),
            resolve_as_of=ray.resolve_as_of,
        )


def _operator_image(file: MatrixFile, operator: Operator) -> OperatorImage:
    version, architectures = operator.version, _architectures(file)
    plain, aarch64 = _split([version, *tags.aliases([version]).values()], architectures)
    return OperatorImage(
        id=f"operator-{version}",
        repository=f"{file.matrix.registry}/{operator.repository}",
        version=version,
        base=file.matrix.base,
        architectures=architectures,
        tags=plain,
        aarch64_tags=aarch64,
        contents=Contents.model_construct(labels=operator.labels, size_budget_mb=operator.size_budget_mb),
        source=operator.source,
        main=operator.main,
    )


def _refuse_shared_tags(file: MatrixFile, images: Sequence[Image]) -> None:
    owners: dict[tuple[str, str], Image] = {}
    for image in images:
        key = ("ray", "flavors", image.flavor) if isinstance(image, RayImage) else ("operator", "repository")
        for tag in image.tags + image.aarch64_tags:
            owner = owners.setdefault((image.repository, tag), image)
            if owner is not image:
                cause = f"{owner.id} and {image.id} would share the tag {image.repository}:{tag}"
                raise file.error(key, cause, "Rename a flavor, or give each its own repository.")
        if wrong := next((tag for tag in image.tags if tag.endswith(tags.AARCH64)), None):
            raise file.error(key[:2], f"the tag {wrong} would claim to be arm64 alone", "Choose another name.")
