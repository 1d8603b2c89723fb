"""What this machine lacks, and the remedy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from buildkit import lock
from buildkit.docker.engine import Engine
from buildkit.matrix import Matrix
from buildkit.release import destination, machine_checks, preflight
from buildkit.release.destination import push_rights
from buildkit.release.machine_checks import memory
from buildkit.release.preflight import buildx, disk, engine_version, qemu
from buildkit.results import Check, Result, Verdict, check, failed, failures, passed, skipped, warned
from buildkit.runtime.emulator import NEEDS_AMD64
from buildkit.state.project import Project
from buildkit.util import settings
from buildkit.util.arch import ARCHITECTURES
from buildkit.util.settings import Mirrors

_NETWORK = "Check the network, https_proxy and SSL_CERT_FILE, or name a mirror under 'indexes' in the matrix."


@check(
    "builder",
    "For provenance and caches, run `docker buildx create --name ray` and pass --builder ray. Or turn on the "
    "containerd store. Linux and Colima: features.containerd-snapshotter. Docker Desktop: Settings > General.",
)
def builder(engine: Engine) -> Verdict:
    detail = f"{engine.driver} driver, {'containerd' if engine.info.containerd_store else 'classic'} image store"
    return passed(detail) if engine.exports_oci else warned(f"{detail}: it works, without provenance")


@check("emulated-ray", NEEDS_AMD64)
def emulated_ray(engine: Engine) -> Verdict:
    if engine.info.arch == "amd64":
        return skipped("amd64 is native here")
    return warned("Ray's amd64 build may not start under Rosetta or QEMU. Its checks then cannot run, and tags wait")


@check("python-index", _NETWORK)
def python_index(mirrors: Mirrors) -> Verdict:
    from buildkit.lock.python.ray_releases import RayIndex

    return passed(f"it lists Ray up to {max(RayIndex(mirrors.python).releases(), default='no version')}")


@check("conda-channel", _NETWORK)
def conda_channel(subject: tuple[Mirrors, Sequence[str]]) -> Verdict:
    from buildkit.lock.conda import Conda

    mirrors, architectures = subject
    conda = Conda(mirrors.conda)
    counts = {arch: len(conda.releases("python", arch)) for arch in architectures}
    return (passed if all(counts.values()) else failed)(
        ", ".join(f"{n} Pythons for {arch}" for arch, n in counts.items())
    )


@check("base-image", "Check 'base' and `docker login`. Without Docker Hub, set RAY_BUILDKIT_BASE_MIRROR.")
def base_image(subject: tuple[Project, Sequence[str]]) -> Verdict:
    project, architectures = subject
    for image in project.plan.images:
        locked, _ = lock.stored(project, image)
        base = project.bases.find(image.base, locked.resolved["base_digest"] if locked else None)
        if base.root is None:
            return failed(base.problem)
        project.bases.require(base, set(image.architectures) & set(architectures))
    return passed(", ".join(sorted({image.base for image in project.plan.images})))


def _not_needed(each: Check[Any], why: str) -> Result:
    return each.result(skipped(why), "machine", "static")


def _of_engine(engine: Engine, arch: str | None, root: Path) -> list[Result]:
    results = [preflight.examine(engine_version, engine)]
    has_engine = not failures(results)
    unneeded = []
    if arch and has_engine:
        unneeded = [*([qemu] if arch == engine.info.arch else []), *([emulated_ray] if arch != "amd64" else [])]
    of_containers = (memory, machine_checks.user_ids, machine_checks.limits)
    for each in (*of_containers, buildx, builder, machine_checks.provenance, qemu, emulated_ray):
        if not has_engine:
            results.append(each.skip("machine", "static", "there is no usable engine"))
        elif each in unneeded:
            results.append(_not_needed(each, f"{arch} does not need it here"))
        else:
            results.append(preflight.examine(each, engine))
    return [*results, preflight.examine(disk, preflight.work_folders(engine, root, has_engine))]


def _of_project(project: Project, architectures: Sequence[str]) -> list[Result]:
    base = preflight.examine(base_image, (project, architectures))
    registry = preflight.examine(destination.registry, project)
    if failures([registry]):
        return [base, registry, push_rights.skip("machine", "static", "there is no registry to ask")]
    return [base, registry, preflight.examine(push_rights, project)]


def _without_project(registry: str | None) -> list[Result]:
    why = "there is no matrix here"
    named = preflight.examine(destination.named_registry, registry) if registry else None
    return [
        _not_needed(base_image, why),
        named or _not_needed(destination.registry, why),
        _not_needed(push_rights, why),
    ]


def examine(
    project: Project | None, *, arch: str | None = None, registry: str | None = None, builder: str | None = None
) -> list[Result]:
    """Run every check of the machine, and with a project those of its bases and its registry."""
    architectures = [arch] if arch else ARCHITECTURES
    mirrors = project.mirrors if project else Mirrors.choose(Matrix().indexes)
    results = _of_engine(Engine(builder), arch, project.root if project else Path.cwd())
    results += [preflight.examine(each, None) for each in (machine_checks.load, machine_checks.ca_bundle)]
    settings.export_ca_bundle()
    results += [preflight.examine(python_index, mirrors), preflight.examine(conda_channel, (mirrors, architectures))]
    return results + (_of_project(project, architectures) if project else _without_project(registry))


def examine_key(key: str) -> list[Result]:
    """Whether cosign can sign with a key. This may ask for its password."""
    return [preflight.examine(machine_checks.signing, key)]
