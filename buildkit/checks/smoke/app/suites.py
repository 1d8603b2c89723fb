"""A team's test suite as a check. It gets a container of its own, with its tools and its tests beside the image."""

import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.ray import shell_checks
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.lock import files as lock_files
from buildkit.matrix.model import OwnCheck
from buildkit.matrix.plan import environment, toolsets
from buildkit.matrix.plan.images import Image
from buildkit.project import test_files
from buildkit.project.context import Context
from buildkit.project.exclusions import Exclusions
from buildkit.project.outputs import Outputs
from buildkit.project.selection import Selection
from buildkit.project.snapshot import Snapshot, Tree
from buildkit.recipes import tools
from buildkit.recipes.ray import run_steps
from buildkit.results import Check, Verdict, could_not_run
from buildkit.runtime import emulator, payload
from buildkit.runtime.lab import LIFETIME, Lab, LoadedImage

_RUNS_TESTS = re.compile(r"\b(pytest|unittest)\b")
_trees: dict[object, Tree] = {}


@dataclass(frozen=True)
class Subject:
    """One architecture of an image, and the lab in which it may be started."""

    lab: Lab
    loaded: LoadedImage


def is_suite(check: OwnCheck) -> bool:
    """Whether a check is given more than the image. Any other sees exactly what is published."""
    return bool(check.pip or check.groups or _RUNS_TESTS.search(check.command or ""))


def _selection(folder: Path, paths: Sequence[str]) -> Selection:
    """None of this is published, so no file is held back."""
    context = Context(lambda: folder, tuple(paths), gitignore=True, dockerignore=False, is_excerpt=True)
    return Selection(context, Exclusions(Outputs(Path(os.devnull))))


def _hashed(selection: Selection) -> Tree:
    """A run asks for this many times, and tests may have much data, so files are read again only after a change."""
    found = ((each.name, each.source, each.status) for each in selection.own_files())
    key = frozenset((name, source, at and (at.st_ino, at.st_size, at.st_ctime_ns)) for name, source, at in found)
    if key not in _trees:
        _trees[key] = Snapshot(selection).tree
    return _trees[key]


def beside_image(image: Image, check: OwnCheck) -> list[object]:
    """Return all that a suite is given. When any of it changes, the suite must run again on the same digest."""
    assert image.ray
    lock, _ = lock_files.read(image.ray.root / "dockerfiles" / image.id)
    listed = lock.entries(toolsets.of_check(check).lists) if lock else []
    folders = (image.ray.root / entry.origin["folder"] for entry in listed if "folder" in entry.origin)
    given: list[object] = [[each.name, each.version, list(each.hashes), dict(each.origin)] for each in listed]
    given += [_hashed(_selection(folder, ["."])) for folder in folders if folder.is_dir()]
    if image.application:
        by_name, named = test_files.find(image.application.folder, check.command or "")
        given.append(_hashed(_selection(image.application.folder, [*by_name, *named])))
    return given


def _tests_that_image_lacks(scanned: ScannedImage, check: OwnCheck, scratch: Path) -> Iterator[tuple[Path, str]]:
    """Yield each with its path in the container. A named folder counts as tests only if the image has none of it."""
    planned, workdir = scanned.source.planned, scanned.setting("WorkingDir")
    if not (planned and planned.application):
        return
    by_name, named = test_files.find(planned.application.folder, check.command or "")
    absent = [path for path in named if not any(scanned.fs.files(f"{workdir}/{path}"))]
    Snapshot(_selection(planned.application.folder, [*by_name, *absent])).copy_to(scratch)
    for path in sorted(scratch.rglob("*")):
        if scanned.fs.get(place := f"{workdir}/{path.relative_to(scratch)}") is None:
            yield path, place


def _as_users(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 1000, 100, "", ""
    return member


def _for_site_packages(loaded: LoadedImage, *, has_tools: bool) -> dict[str, str]:
    """Return the files that put the tools on Python's path, and that let a test start Ray under QEMU."""
    added = {run_steps.TOOLS_PATH_FILE: tools.scripts()[run_steps.TOOLS_PATH_SCRIPT]} if has_tools else {}
    if loaded.emulated:
        added |= {f"ray_buildkit_{name}.py": payload.source(name) for name in ("local_ray", "usercustomize")}
        added["ray-buildkit-local-ray.pth"] = "import ray_buildkit_local_ray\n"
    return added


def _equip(shell: Shell, check: OwnCheck) -> None:
    scanned, container = shell.loaded.scanned, shell.container
    tools_tar, receiving = scanned.source.tools.get(check.name), partial(container.engine.receiving, container.name)
    if tools_tar:
        with receiving(str(PurePosixPath(run_steps.TOOLS_FOLDER).parent)) as out, tools_tar.open("rb") as tar:
            shutil.copyfileobj(tar, out)
    with tempfile.TemporaryDirectory() as scratch:
        tests = list(_tests_that_image_lacks(scanned, check, Path(scratch)))
        with receiving("/") as out, tarfile.open(fileobj=out, mode="w|") as archive:
            for path, place in tests:
                archive.add(path, place, recursive=False, filter=_as_users)
            for name, text in _for_site_packages(shell.loaded, has_tools=bool(tools_tar)).items():
                member = tarfile.TarInfo(f"{scanned.site}/{name}".lstrip("/"))
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))


def check_of(wanted: OwnCheck) -> Check[Subject]:
    """Make the check that runs a suite."""
    plain = shell_checks.own(wanted, bash=("-e", "-o", "pipefail"))

    def judge(subject: Subject) -> Verdict:
        lab, loaded, scanned = subject.lab, subject.loaded, subject.loaded.scanned
        if wanted.pip and scanned.source.lock is None:
            return could_not_run("its tools are locked only for an image of the matrix, so name one by its id")
        env = {
            **(emulator.PATIENT | emulator.QUIET if loaded.emulated else {}),
            "PATH": ":".join([*scanned.search_path, f"{run_steps.TOOLS_FOLDER}/bin"]),
            **environment.resolve(scanned.source.expected.test),
        }
        lifetime = LIFETIME + int(loaded.patience(2 * wanted.timeout))
        shell = Shell(loaded, lab.idle(loaded, f"own {wanted.name}", env, lifetime=lifetime, shm_size="512m"), lab.logs)
        _equip(shell, wanted)
        return plain.judge(shell)

    return Check(plain.name, plain.remedy, judge, plain.version)
