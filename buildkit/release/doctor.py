"""What this machine lacks, and the remedy."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from buildkit import lock
from buildkit.build.project import Project
from buildkit.docker.engine import INSTALL, INSTALL_BUILDX, Engine
from buildkit.errors import BuildkitError, NotReady
from buildkit.oci.transport import RegistryError
from buildkit.plan.images import Target
from buildkit.release import conditions, destination
from buildkit.release.conditions import memory as memory
from buildkit.release.destination import push_rights as push_rights
from buildkit.release.pipeline import Pipeline
from buildkit.results import Check, Result, Verdict, cannot_tell, check, failed, failures, passed, skipped, warned
from buildkit.smoke.emulator import INSTALL_QEMU, NEEDS_AMD64
from buildkit.smoke.suite import SUITES
from buildkit.util import processes, settings
from buildkit.util.arch import ARCHITECTURES, MACHINE
from buildkit.util.settings import Mirrors

T = TypeVar("T")

_BINFMT = Path("/proc/sys/fs/binfmt_misc")
_LEAST_GB, _COMFORTABLE_GB = 3, 15
_NETWORK = "Check the network, https_proxy and SSL_CERT_FILE, or name a mirror under 'indexes' in the matrix."


def _number(version: str) -> Version:
    match = re.search(r"\d+\.\d+", version)
    return Version(match[0] if match else "0")


@check("engine", INSTALL)
def engine_version(engine: Engine) -> Verdict:
    info = engine.info
    return (passed if _number(info.version).major >= 25 else failed)(
        f"Docker {info.version} on {info.arch}, {info.cpus} CPUs"
    )


@check("buildx", INSTALL_BUILDX)
def buildx(engine: Engine) -> Verdict:
    if engine.buildx_version.startswith(conditions.NO_VERSION):
        return cannot_tell("this buildx does not state its version; 0.13 or newer is needed")
    return (passed if _number(engine.buildx_version) >= Version("0.13") else failed)(f"buildx {engine.buildx_version}")


@check(
    "builder",
    "For provenance and caches, run `docker buildx create --name ray` and pass --builder ray. Or turn on the "
    "containerd store. Linux and Colima: features.containerd-snapshotter. Docker Desktop: Settings > General.",
)
def builder(engine: Engine) -> Verdict:
    detail = f"{engine.driver} driver, {'containerd' if engine.info.containerd_store else 'classic'} image store"
    return passed(detail) if engine.exports_oci else warned(f"{detail}: it works, without provenance")


def _qemu_version(entry: Path) -> str | None:
    try:
        interpreter = Path(entry.read_text().split("interpreter ")[1].split()[0]).resolve()
        said = processes.run([interpreter, "--version"], timeout=10).stdout
    except (OSError, IndexError):
        return None  # registered from a container, so the program is not on this file system
    match = re.search(r"version (\S+)", said)
    return match and match[1]


@check("qemu", INSTALL_QEMU)
def qemu(engine: Engine) -> Verdict:
    foreign = next(arch for arch in ARCHITECTURES if arch != engine.info.arch)
    entry = _BINFMT / f"qemu-{MACHINE[foreign]}"
    if not (entry.exists() and entry.read_text().startswith("enabled")):
        runs = foreign in engine.runnable
        return (
            passed(f"the engine runs {foreign}") if runs else failed(f"nothing is registered to run {foreign} programs")
        )
    version = _qemu_version(entry)
    if version and _number(version).major < 8:
        return warned(f"QEMU {version} runs {foreign}, but slower and with more crashes than version 8 or newer")
    return passed(f"QEMU {version or 'of an unknown version'} runs {foreign}")


@check("emulated-ray", NEEDS_AMD64)
def emulated_ray(engine: Engine) -> Verdict:
    if engine.info.arch == "amd64":
        return skipped("amd64 is native here")
    return warned("Ray's amd64 build may not start under Rosetta or QEMU. Its checks then cannot run, and tags wait")


@check("disk", "Run `ray-buildkit prune` and `docker buildx prune`. Docker Desktop and Colima: also enlarge the disk.")
def disk(folders: Sequence[Path]) -> Verdict:
    free, folder = min((shutil.disk_usage(folder).free / 1e9, folder) for folder in folders if os.path.isdir(folder))
    return (passed if free >= _COMFORTABLE_GB else warned if free >= _LEAST_GB else failed)(
        f"{free:.0f} GB free in {folder}"
    )


@check("python-index", _NETWORK)
def python_index(mirrors: Mirrors) -> Verdict:
    from buildkit.lock.index import RayIndex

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


def _examine(each: Check[T], subject: T) -> Result:
    try:
        return each.run(subject, "machine", "static")
    except BuildkitError as error:
        result = each.result(failed(error.cause), "machine", "static")
        knows_better = each in (destination.registry, conditions.ca_bundle, conditions.signing)
        return replace(result, remedy=error.remedy) if knows_better else result


def _folders(engine: Engine, root: Path, has_engine: bool) -> list[Path]:
    return [root, *([Path(engine.info.root)] if has_engine else [])]


def _of_project(project: Project | None) -> list[Result]:
    checks = (base_image, destination.registry, push_rights)
    if project is None:
        return [each.result(skipped("there is no matrix here"), "machine", "static") for each in checks]
    base, registry = _examine(base_image, project), _examine(destination.registry, project)
    if failures([registry]):
        return [base, registry, push_rights.skip("machine", "static", "there is no registry to ask")]
    return [base, registry, _examine(push_rights, project)]


def examine(engine: Engine, project: Project | None, mirrors: Mirrors) -> list[Result]:
    """Every check of the machine, and with a project those of its bases and its registry."""
    results = [_examine(engine_version, engine)]
    has_engine = not failures(results)
    of_engine = (memory, conditions.user_ids, conditions.limits)
    for each in (*of_engine, buildx, builder, conditions.provenance, qemu, emulated_ray):
        results.append(
            _examine(each, engine) if has_engine else each.skip("machine", "static", "there is no usable engine")
        )
    results.append(_examine(disk, _folders(engine, project.root if project else Path.cwd(), has_engine)))
    results += [_examine(each, None) for each in (conditions.load, conditions.ca_bundle)]
    settings.export_ca_bundle()
    results += [_examine(each, mirrors) for each in (python_index, conda_channel)]
    return results + _of_project(project)


def examine_key(key: str) -> list[Result]:
    """Whether cosign can sign with a key. This may ask for its password."""
    return [_examine(conditions.signing, key)]


def _require_memory(pipeline: Pipeline, *, starts_ray: bool) -> None:
    """Builds and an operator's tests may fit into less than Ray needs."""
    result = _examine(memory, pipeline.engine)
    if result.status == "failed" and starts_ray:
        raise NotReady(f"memory: {result.detail}.", result.remedy)
    if result.remedy:
        pipeline.project.progress.warn(f"memory: {result.detail}. {result.remedy}")


def require(pipeline: Pipeline, to_build: Sequence[Target], to_test: Sequence[Target], *, pushes: bool = False) -> None:
    """The part that this run depends on, before it spends minutes."""
    engine, project = pipeline.engine, pipeline.project
    native = engine.info.arch
    runs = [target for target in to_test if pipeline.level_to_run(target) != "quick"]
    starts_ray = any(SUITES[target.image.suite].holds_ray for target in runs)
    runs += [target for target in to_build if pipeline.inputs(target.image).recipe.runs_on_target]
    checks = [engine_version, *([buildx] if to_build else []), *([qemu] if any(t.arch != native for t in runs) else [])]
    results = [*(_examine(each, engine) for each in checks), _examine(disk, _folders(engine, project.root, True))]
    for result in failures(results):
        raise NotReady(f"{result.check}: {result.detail}", result.remedy)
    _require_memory(pipeline, starts_ray=starts_ray)
    pipeline.require_bases(to_build)
    if not pushes:
        return
    for target in [*to_build, *to_test]:
        try:
            pipeline.uploader.require_rights(pipeline.repository(target.image))
        except RegistryError as error:
            raise NotReady(f"cannot push to {target.image.repository}: {error.cause}", error.remedy) from None
