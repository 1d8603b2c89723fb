"""Audit or smoke-test an image by its name, whoever built it."""

from dataclasses import replace
from pathlib import Path

from buildkit.checks import audit
from buildkit.checks.audit import ImageSource, lookup
from buildkit.checks.smoke.session import Tester
from buildkit.docker.engine import Engine
from buildkit.matrix import Matrix
from buildkit.matrix.plan.images import Target
from buildkit.registry.registry import Registries
from buildkit.release import local_registry
from buildkit.results import Result
from buildkit.state.project import Project
from buildkit.util import settings
from buildkit.util.progress import Progress
from buildkit.util.settings import Mirrors


def _targets_named(project: Project | None, name: str) -> list[Target]:
    return [target for target in project.plan.select() if name in (target.id, target.image.id)] if project else []


def _not_audited(target: Target) -> Result:
    remedy = f"Run `ray-buildkit build {target.id}`, or name with --arch the architecture that is built."
    return Result(
        target.id, "audit", "skipped", "static", 0.0, "it has no current build", remedy, reason="could not run"
    )


def built_as(project: Project | None, name: str) -> list[ImageSource]:
    """Return the current builds if `name` is the id of an image or target of the matrix."""
    if project is None or not _targets_named(project, name):
        return []
    local_registry.relocate(project)
    return lookup.in_store(project, name)


def audit_image(
    reference: str,
    project: Project | None = None,
    *,
    arch: str | None = None,
    allow_foreign: tuple[str, ...] = (),
    size_budget_mb: float | None = None,
) -> list[Result]:
    """Judge an image in a registry, or with a project one of its built images by id. Needs no Docker."""

    def with_options(source: ImageSource) -> ImageSource:
        given = source.expected
        changes = {
            "allow_foreign": given.allow_foreign + allow_foreign,
            "size_budget_mb": size_budget_mb or given.size_budget_mb,
        }
        return replace(source, expected=given.model_copy(update=changes))

    registries = project.registries if project else Registries()
    sources = built_as(project, reference) or lookup.in_registry(reference, lookup.expectations(project), registries)
    _, results = audit.examine(list(map(with_options, sources)), audit.choose(sources, arch))
    audited = {source.arch for source in sources}
    unbuilt = [target for target in _targets_named(project, reference) if target.arch not in audited]
    return results + [_not_audited(target) for target in unbuilt if arch is None]


def smoke_image(
    reference: str,
    project: Project | None = None,
    *,
    level: str = "standard",
    arch: str | None = None,
    crds: Path | None = None,
    allow_foreign: tuple[str, ...] = (),
    progress: Progress | None = None,
) -> list[Result]:
    """Test an image from a registry or the local engine. A project adds its own checks, base and mirrors."""
    settings.export_ca_bundle()
    engine = Engine()
    matrix, logs = (project.matrix, project.logs) if project else (Matrix(), Path(".ray-buildkit/logs").absolute())
    tester = Tester(engine, level, logs, progress or Progress(), matrix.base, Mirrors.choose(matrix.indexes))
    registries = project.registries if project else Registries()
    with lookup.anywhere(reference, lookup.expectations(project, allow_foreign), engine, registries) as sources:
        return tester.test(reference, sources, audit.choose(sources, arch), crds=crds)
