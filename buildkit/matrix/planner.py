"""Find the images of a matrix. This reads the apps' projects, but no lock, so every image is at revision 0."""

from buildkit.matrix import MatrixFile
from buildkit.matrix.model import Contents, Operator
from buildkit.matrix.plan import Plan, architectures_of, assemble, tags
from buildkit.matrix.plan.app_images import app_image
from buildkit.matrix.plan.images import Image, OperatorImage
from buildkit.matrix.plan.ray_images import ray_images

MAX_TARGETS = 20_000


def _refuse_too_many(file: MatrixFile) -> None:
    """Count before anything is planned, since each app's project has to be read for that."""
    matrix, ray = file.matrix, file.matrix.ray
    cells = len(ray.versions) * len(ray.python) * len(ray.flavors) if ray else 0
    count = cells * len(set(matrix.architectures))
    count += sum(len(set(app.architectures or matrix.architectures)) for app in matrix.apps.values())
    if count > MAX_TARGETS:
        key = ("ray",) if cells > len(matrix.apps) else ("apps",)
        raise file.error(key, f"{count} targets are more than the limit of {MAX_TARGETS}", "Split the matrix.")


def _operator_image(file: MatrixFile, operator: Operator) -> OperatorImage:
    version, architectures = operator.version, architectures_of(file.matrix.architectures)
    plain, aarch64 = tags.split([version, *tags.aliases([version]).values()], architectures)
    return OperatorImage(
        id=f"operator-{version}",
        kind="operator",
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


def make_plan(file: MatrixFile) -> Plan:
    """Return Ray's images, then the apps, and then the operator."""
    _refuse_too_many(file)
    matrix = file.matrix
    images: list[Image] = [*ray_images(file, matrix.ray)] if matrix.ray else []
    images += [app_image(file, name, app) for name, app in matrix.apps.items()]
    if matrix.operator:
        images.append(_operator_image(file, matrix.operator))
    return assemble(file, images)
