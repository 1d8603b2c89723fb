"""The kinds of image, in one table. No other part of the package asks which kind an image is."""

from collections.abc import Sequence

from buildkit.matrix import MatrixFile
from buildkit.matrix.plan import Plan, assemble
from buildkit.matrix.plan.images import Image
from buildkit.recipes.app import AppKind
from buildkit.recipes.operator import OperatorKind
from buildkit.recipes.protocol import Kind
from buildkit.recipes.ray import RayKind
from buildkit.recipes.ray.cells import MAX_TARGETS

KINDS: dict[str, Kind] = {"ray": RayKind(), "app": AppKind(), "operator": OperatorKind()}
"""By `Image.kind`, in the order of a plan."""


def of(image: Image) -> Kind:
    """The image's kind."""
    return KINDS[image.kind]


def _refuse_too_many(file: MatrixFile) -> None:
    """Count before anything is planned, since each app's project has to be read for that."""
    matrix, ray = file.matrix, file.matrix.ray
    cells = len(ray.versions) * len(ray.python) * len(ray.flavors) if ray else 0
    count = cells * len(set(matrix.architectures))
    count += sum(len(set(app.architectures or matrix.architectures)) for app in matrix.apps.values())
    if count > MAX_TARGETS:
        key = ("ray",) if cells > len(matrix.apps) else ("apps",)
        raise file.error(key, f"{count} targets are more than the limit of {MAX_TARGETS}", "Split the matrix.")


def make_plan(file: MatrixFile) -> Plan:
    """The images of every kind in a matrix."""
    _refuse_too_many(file)
    return assemble(file, [image for kind in KINDS.values() for image in kind.plan(file)])


def warnings(images: Sequence[Image]) -> list[str]:
    """What a user should know of these images before they are built."""
    found: list[str] = []
    for name, kind in KINDS.items():
        found += kind.warnings([image for image in images if image.kind == name])
    return list(dict.fromkeys(found))
