"""What this machine lacks, and the remedy."""

from pathlib import Path

from buildkit import lock
from buildkit.docker.engine import Engine
from buildkit.release import destination, machine_checks, preflight
from buildkit.release.destination import push_rights
from buildkit.release.machine_checks import memory
from buildkit.release.preflight import buildx, disk, engine_version, qemu
from buildkit.results import Result, Verdict, check, failed, failures, passed, skipped, warned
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
    from buildkit.lock.python.index import RayIndex

    return passed(f"it lists Ray up to {max(RayIndex(mirrors.python).releases(), default='no version')}")


@check("conda-channel", _NETWORK)
def conda_channel(mirrors: Mirrors) -> Verdict:
    from buildkit.lock.conda import Conda

    conda = Conda(mirrors.conda)
    counts = {arch: len(conda.releases("python", arch)) for arch in ARCHITECTURES}
    return (passed if all(counts.values()) else warned)(
        ", ".join(f"{n} Pythons for {arch}" for arch, n in counts.items())
    )


@check("base-image", "Check 'base' and `docker login`. Without Docker Hub, set RAY_BUILDKIT_BASE_MIRROR.")
def base_image(project: Project) -> Verdict:
    for image in project.plan.images:
        locked, _ = lock.stored(project, image)
        base = project.bases.find(image.base, locked.resolved["base_digest"] if locked else None)
        if base.root is None:
            return failed(base.problem)
        project.bases.require(base, set(image.architectures))
    return passed(", ".join(sorted({image.base for image in project.plan.images})))


def _of_project(project: Project | None) -> list[Result]:
    checks = (base_image, destination.registry, push_rights)
    if project is None:
        return [each.result(skipped("there is no matrix here"), "machine", "static") for each in checks]
    base, registry = preflight.examine(base_image, project), preflight.examine(destination.registry, project)
    if failures([registry]):
        return [base, registry, push_rights.skip("machine", "static", "there is no registry to ask")]
    return [base, registry, preflight.examine(push_rights, project)]


def examine(engine: Engine, project: Project | None, mirrors: Mirrors) -> list[Result]:
    """Every check of the machine, and with a project those of its bases and its registry."""
    results = [preflight.examine(engine_version, engine)]
    has_engine = not failures(results)
    of_engine = (memory, machine_checks.user_ids, machine_checks.limits)
    for each in (*of_engine, buildx, builder, machine_checks.provenance, qemu, emulated_ray):
        results.append(
            preflight.examine(each, engine)
            if has_engine
            else each.skip("machine", "static", "there is no usable engine")
        )
    results.append(
        preflight.examine(disk, preflight.work_folders(engine, project.root if project else Path.cwd(), has_engine))
    )
    results += [preflight.examine(each, None) for each in (machine_checks.load, machine_checks.ca_bundle)]
    settings.export_ca_bundle()
    results += [preflight.examine(each, mirrors) for each in (python_index, conda_channel)]
    return results + _of_project(project)


def examine_key(key: str) -> list[Result]:
    """Whether cosign can sign with a key. This may ask for its password."""
    return [preflight.examine(machine_checks.signing, key)]
