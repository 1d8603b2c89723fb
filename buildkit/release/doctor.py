"""What this machine lacks, and the remedy. Nothing is changed."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from buildkit import lock
from buildkit.build.project import Project
from buildkit.docker.engine import INSTALL, INSTALL_BUILDX, Engine
from buildkit.errors import BuildkitError, NotReady
from buildkit.oci.registry import Registries
from buildkit.oci.transport import QUICK, RegistryError
from buildkit.plan.images import Target
from buildkit.release import local_registry
from buildkit.release.pipeline import Pipeline
from buildkit.results import Check, Result, Verdict, check, failed, failures, passed, skipped, warned
from buildkit.smoke.emulator import INSTALL_QEMU
from buildkit.util import processes
from buildkit.util.arch import ARCHITECTURES, MACHINE
from buildkit.util.settings import Mirrors

T = TypeVar("T")

_BINFMT = Path("/proc/sys/fs/binfmt_misc")
_LEAST_GB, _COMFORTABLE_GB = 3, 15
_LEAST_MEMORY_GB = 3.5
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


@check(
    "memory", "Docker Desktop: Settings > Resources. Colima: `colima start --memory 8`. Linux: use a larger machine."
)
def memory(engine: Engine) -> Verdict:
    gigabytes = engine.info.memory / 1e9
    return (passed if gigabytes >= _LEAST_MEMORY_GB else warned)(f"{gigabytes:.1f} GB for containers")


@check("buildx", INSTALL_BUILDX)
def buildx(engine: Engine) -> Verdict:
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
    old = version and _number(version).major < 8
    return (warned if old else passed)(f"QEMU {version or 'of an unknown version'} runs {foreign}")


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


@check("push-rights", "Run `docker login` for that registry. On macOS, AirPlay holds port 5000: pass --registry.")
def push_rights(project: Project) -> Verdict:
    names = sorted({image.repository for image in project.plan.images})
    try:
        for name in names:
            Registries(QUICK).repository(name).check_push()
    except RegistryError as error:
        if error.status is None and local_registry.is_default(project.matrix.registry):
            return skipped(f"nothing runs on {project.matrix.registry} yet; `release` starts a registry there")
        raise
    return passed(", ".join(names))


def _examine(each: Check[T], subject: T) -> Result:
    def judge(subject: T) -> Verdict:
        try:
            return each.judge(subject)
        except BuildkitError as error:
            return failed(error.cause)

    return Check(each.name, each.remedy, judge).run(subject, "machine", "static")


def _folders(engine: Engine, root: Path, has_engine: bool) -> list[Path]:
    return [root, *([Path(engine.info.root)] if has_engine else [])]


def examine(engine: Engine, project: Project | None, mirrors: Mirrors) -> list[Result]:
    """Every check of the machine, and with a project those of its bases and its registry."""
    results = [_examine(engine_version, engine)]
    has_engine = not failures(results)
    for each in (memory, buildx, builder, qemu):
        results.append(
            _examine(each, engine) if has_engine else each.skip("machine", "static", "there is no usable engine")
        )
    results.append(_examine(disk, _folders(engine, project.root if project else Path.cwd(), has_engine)))
    results += [_examine(each, mirrors) for each in (python_index, conda_channel)]
    for of_project in (base_image, push_rights):
        results.append(
            _examine(of_project, project)
            if project
            else of_project.result(skipped("there is no matrix here"), "machine", "static")
        )
    return results


def require(pipeline: Pipeline, to_build: Sequence[Target], to_test: Sequence[Target], *, pushes: bool = False) -> None:
    """The part that this run depends on, before it spends minutes."""
    engine, project = pipeline.engine, pipeline.project
    native = engine.info.arch
    runs = [target for target in to_test if pipeline.level_to_run(target) != "quick"]
    runs += [target for target in to_build if pipeline.inputs(target.image).recipe.runs_on_target]
    checks = [engine_version, *([buildx] if to_build else []), *([qemu] if any(t.arch != native for t in runs) else [])]
    results = [*(_examine(each, engine) for each in checks), _examine(disk, _folders(engine, project.root, True))]
    for result in failures(results):
        raise NotReady(f"{result.check}: {result.detail}", result.remedy)
    pipeline.require_bases(to_build)
    if not pushes:
        return
    for target in [*to_build, *to_test]:
        try:
            pipeline.uploader.require_rights(pipeline.repository(target.image))
        except RegistryError as error:
            raise NotReady(f"cannot push to {target.image.repository}: {error.cause}", error.remedy) from None
