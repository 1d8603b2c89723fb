"""Check that this machine can do a run's work, before the run spends minutes on it."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from buildkit.checks.smoke.suite import SUITES
from buildkit.docker.engine import INSTALL, INSTALL_BUILDX, Engine
from buildkit.errors import BuildkitError, NotReady
from buildkit.matrix.plan.images import Target
from buildkit.registry.transport import RegistryError
from buildkit.release import disk_estimate, machine_checks
from buildkit.release.machine_checks import memory
from buildkit.release.pipeline import Pipeline
from buildkit.results import Check, Result, Verdict, cannot_tell, check, failed, failures, passed, warned
from buildkit.runtime.emulator import INSTALL_QEMU
from buildkit.util import processes
from buildkit.util.arch import ARCHITECTURES, MACHINE
from buildkit.util.progress import Progress

T = TypeVar("T")

_BINFMT = Path("/proc/sys/fs/binfmt_misc")
_LEAST_GB, _COMFORTABLE_GB = 3, 15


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
    if engine.buildx_version.startswith(machine_checks.NO_VERSION):
        return cannot_tell("this buildx does not state its version; 0.13 or newer is needed")
    return (passed if _number(engine.buildx_version) >= Version("0.13") else failed)(f"buildx {engine.buildx_version}")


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


@check("disk", "Run `ray-buildkit prune` and `docker buildx prune`. Docker Desktop and Colima: also enlarge the disk.")
def disk(folders: Sequence[Path]) -> Verdict:
    free, folder = min((shutil.disk_usage(folder).free / 1e9, folder) for folder in folders if os.path.isdir(folder))
    return (passed if free >= _COMFORTABLE_GB else warned if free >= _LEAST_GB else failed)(
        f"{free:.0f} GB free in {folder}"
    )


def examine(each: Check[T], subject: T) -> Result:
    """Run one check of the machine. An error that it raises becomes its failure."""
    try:
        return each.run(subject, "machine", "static")
    except BuildkitError as error:
        result = each.result(failed(error.cause), "machine", "static")
        knows_better = each.name in ("registry", machine_checks.ca_bundle.name, machine_checks.signing.name)
        return replace(result, remedy=error.remedy) if knows_better else result


def work_folders(engine: Engine, root: Path, has_engine: bool) -> list[Path]:
    """Return the folders that a build fills: the project's and the engine's."""
    return [root, *([Path(engine.info.root)] if has_engine else [])]


def _require_memory(engine: Engine, progress: Progress, *, starts_ray: bool) -> None:
    """Builds and an operator's tests may fit into less than Ray needs."""
    result = examine(memory, engine)
    if result.status == "failed" and starts_ray:
        raise NotReady(f"memory: {result.detail}.", result.remedy)
    if result.remedy:
        progress.warn(f"memory: {result.detail}. {result.remedy}")


def _require_room(pipeline: Pipeline, to_build: Sequence[Target], to_run: Sequence[Target], *, pushes: bool) -> None:
    """Refuse a run whose layers will not fit, as far as the sizes in the locks tell."""
    project = pipeline.project
    if not to_build:
        return
    folders = (project.state if project.state.is_dir() else project.root, Path(pipeline.engine.info.root))
    reuses_layers = not (pipeline.options.force or pipeline.options.no_cache)
    estimator = disk_estimate.Estimator(pipeline.builds, pipeline.engine.exports_oci, reuses_layers)
    need = estimator.estimate(to_build, to_run)
    if pushes and reuses_layers and (need.gigabytes >= _LEAST_GB or disk_estimate.shortage(need, *folders)):
        estimator.find_in_registry(to_build)
        need = estimator.estimate(to_build, to_run)
    if shortage := disk_estimate.shortage(need, *folders):
        raise NotReady(
            f"disk: {shortage}.",
            "Run `ray-buildkit prune` and `docker buildx prune`, or build one image or one --arch at a time. "
            "Level `quick` needs less, because it loads no image.",
        )
    if need.gigabytes >= _LEAST_GB:
        project.progress.note(f"This run needs about {need.gigabytes:.0f} GB of disk.")


def require(pipeline: Pipeline, to_build: Sequence[Target], to_test: Sequence[Target], *, pushes: bool = False) -> None:
    """The part that this run depends on, before it spends minutes."""
    engine, project = pipeline.engine, pipeline.project
    native = engine.info.arch
    runs = [target for target in to_test if pipeline.level_to_run(target) != "quick"]
    starts_ray = any(SUITES[target.image.suite].holds_ray for target in runs)
    to_run = list(runs)
    runs += [target for target in to_build if pipeline.inputs(target.image).recipe.runs_on_target]
    checks = [engine_version, *([buildx] if to_build else []), *([qemu] if any(t.arch != native for t in runs) else [])]
    results = [*(examine(each, engine) for each in checks), examine(disk, work_folders(engine, project.root, True))]
    for result in failures(results):
        raise NotReady(f"{result.check}: {result.detail}", result.remedy)
    _require_memory(engine, project.progress, starts_ray=starts_ray)
    pipeline.require_bases(to_build)
    _require_room(pipeline, to_build, to_run, pushes=pushes)
    if not pushes:
        return
    for target in [*to_build, *to_test]:
        try:
            pipeline.uploader.require_rights(pipeline.repository(target.image))
        except RegistryError as error:
            raise NotReady(f"cannot push to {target.image.repository}: {error.cause}", error.remedy) from None
