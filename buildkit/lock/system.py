"""System packages, resolved by the base's own apt in a build that runs nothing on the target platform."""

import secrets
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from buildkit.docker.builds import UnknownSystemPackage, network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BadInput, Failure, NotReady
from buildkit.lock import files, moves, system_list
from buildkit.lock.base import Base
from buildkit.lock.files import BaseResolved, SystemPackage
from buildkit.lock.inputs import RayLock
from buildkit.lock.moves import Moves
from buildkit.lock.system_list import AptAnswer
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import RayImage
from buildkit.util import tasks
from buildkit.util.files import write_atomic
from buildkit.util.network import NetworkFault

NEEDED = ("bash", "wget", "ca-certificates", "libstdc++6")
"""What KubeRay's probes and Ray's binaries need; recipes/steps/system_layer.sh names the same."""

_ALL = "*"
_STEPS = Path(__file__).parent.parent / "recipes" / "steps"
_STAGE = """
FROM --platform=linux/{arch} ${{BASE}} AS base-{arch}
FROM resolver AS {arch}
RUN --mount=from=base-{arch},target=/target --mount=type=cache,id=ray-buildkit-apt-{lists}-{arch},sharing=locked,\
target=/lists --mount=type=secret,id=ca --mount=type=secret,id=env \
    sh /steps/online.sh sh /steps/system_list.sh {arch} {needed}
"""
_DOCKERFILE = """\
ARG BASE
FROM --platform=$BUILDPLATFORM ${{BASE}} AS resolver
USER 0:0
COPY . /steps/
{stages}
FROM scratch
{copies}
"""


class SystemPackages:
    """Resolves system packages, and asks apt each question only once in a run."""

    def __init__(self, project: Workspace) -> None:
        self._project = project
        self._answers: dict[tuple[object, ...], dict[str, str]] = {}

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._project.builder)

    def lists_of(self, image: RayImage, old: RayLock | None, base: BaseResolved, moving: Moves) -> dict[str, str]:
        """Return the image's lists of system packages. Those of `old` stay unless something makes them move."""
        own, is_locked = sorted(image.contents.apt), old is not None and "apt" in old.resolved
        if old and _is_for_same_base(old, image, base) and not moving.has_any(moves.APT):
            if not is_locked:  # locking them now would change an image that nobody asked to change
                return {}
            if old.resolved["apt"] == own and files.SYSTEM in old.lists and (files.APT in old.lists or not own):
                return _for_architectures(old.lists, image.architectures)

        found = self._project.bases.find(image.base, base["base_digest"])
        before = system_list.lines_of(old.lists) if old else []
        prefer = [line.package for line in before if not moving.has(moves.APT + line.package.name)]
        try:
            lists = self.lists(found, image.architectures, own, prefer, _updates(old, moving))
        except NetworkFault:
            raise
        except NotReady as error:
            if is_locked or moving:
                raise NotReady(f"{image.id}: system packages cannot be resolved: {error.cause}", error.remedy) from None
            self._project.progress.note(
                f"{image.id}: its system packages are not locked: {error.cause}\n`ray-buildkit patch` locks them later."
            )
            return {}
        return system_list.keeping(before, lists)

    def lists(
        self,
        base: Base,
        architectures: Sequence[str],
        own: Sequence[str],
        prefer: Iterable[SystemPackage],
        updates: Sequence[str] = (),
    ) -> dict[str, str]:
        """Return what apt would add to the base: first for Ray, and then for the matrix's `own` entries.

        A version in `prefer` stays for as long as the mirror has it. `updates` names the packages of the base that
        are brought up to date. Raises NotReady if this machine cannot tell.
        """
        if base.root is None:
            raise NotReady(f"the base cannot be looked up: {base.problem}", "Check the network and `docker login`.")
        engine = self._engine
        tasks.together(lambda: engine.info.arch, lambda: engine.buildx_version)
        pinned = {entry.partition("=")[0] for entry in own if "=" in entry}
        kept = tuple(package for package in prefer if package.name not in pinned)
        question = (base.pinned, tuple(architectures), tuple(own), kept, tuple(updates))
        if question not in self._answers:
            answers = self._ask(base, architectures, own, kept, updates)
            self._project.bases.seen_packages.update(name for each in answers.values() for name in each.in_base)
            self._answers[question] = system_list.from_answers(answers, datetime.now(UTC))
        return self._answers[question]

    def _ask(
        self,
        base: Base,
        architectures: Sequence[str],
        own: Sequence[str],
        kept: Sequence[SystemPackage],
        updates: Sequence[str],
    ) -> dict[str, AptAnswer]:
        """Run the base's apt for each architecture."""
        project, lists = self._project, base.root.digest[-12:] if base.root else ""
        texts = {
            "Dockerfile": _DOCKERFILE.format(
                stages="".join(_STAGE.format(arch=a, lists=lists, needed=" ".join(NEEDED)) for a in architectures),
                copies="\n".join(f"COPY --from={arch} /out/ /{arch}/" for arch in architectures),
            ),
            "base.txt": base.pinned,
            "own.txt": " ".join(own),
            "updates.txt": "".join(f"{name}\n" for name in updates),
            "now.txt": secrets.token_hex(8),  # the builder must not answer from its cache
            **{f"{arch}.pref": _preferences(each for each in kept if each.arch == arch) for arch in architectures},
            **{name: (_STEPS / name).read_text("utf-8") for name in ("online.sh", "system_list.sh")},
        }
        with tempfile.TemporaryDirectory() as scratch, network_secrets(project.mirrors) as secret_files:
            folder, out = Path(scratch, "recipe"), Path(scratch, "out")
            for name, text in texts.items():
                write_atomic(folder / name, text)
            output, arguments = {"type": "local", "dest": str(out)}, {"BASE": base.pinned}
            request = BuildRequest(folder, self._engine.info.arch, output, arguments, secrets=secret_files)
            try:
                run_logged(self._engine, request, "system-packages", project.state / "logs", project.progress)
            except UnknownSystemPackage as error:
                raise BadInput(error.cause, error.remedy) from None
            except Failure as error:
                raise NotReady(error.cause, error.remedy) from None
            return {
                arch: AptAnswer(*((out / arch / each.name).read_text("utf-8") for each in fields(AptAnswer)))
                for arch in architectures
            }


def _is_for_same_base(old: RayLock, image: RayImage, base: BaseResolved) -> bool:
    has_architectures = set(image.architectures) <= set(old.inputs["architectures"])
    return has_architectures and (old.inputs["base"], old.resolved["base_digest"]) == (image.base, base["base_digest"])


def _for_architectures(lists: Mapping[str, str], architectures: Sequence[str]) -> dict[str, str]:
    """Return a lock's lists of system packages, without the lines of an architecture that the matrix has dropped."""
    return {
        name: system_list.listing(line for line in system_list.parse(text) if line.package.arch in architectures)
        for name, text in lists.items()
        if name in (files.SYSTEM, files.APT)
    }


def _updates(old: RayLock | None, moving: Moves) -> list[str]:
    """Name the base's packages to update: all in a patch, else those that are named or were updated before."""
    if moving.everything or moving.base_packages:
        return [_ALL]
    before = system_list.parse(old.lists.get(files.SYSTEM, "")) if old else []
    return sorted({*moving.system_packages, *(line.package.name for line in before if line.replaces)})


def _preferences(packages: Iterable[SystemPackage]) -> str:
    return "".join(f"Package: {each.name}\nPin: version {each.version}\nPin-Priority: 990\n\n" for each in packages)
