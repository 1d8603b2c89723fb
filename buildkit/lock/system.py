"""System packages, resolved by the base's own apt in a build that runs nothing on the target platform."""

import secrets
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from buildkit.docker.buildlog import UnknownSystemPackage
from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import BadInput, Failure, NotReady
from buildkit.lock import files, moves
from buildkit.lock.base import Base
from buildkit.lock.files import BaseResolved, SystemPackage
from buildkit.lock.inputs import RayLock
from buildkit.lock.moves import Moves
from buildkit.lock.workspace import Workspace
from buildkit.plan.images import RayImage
from buildkit.util.files import write_atomic

NEEDED = ("bash", "wget", "ca-certificates", "libstdc++6")
"""What KubeRay's probes and Ray's binaries need; templates/steps/system_layer.sh names the same."""

_STEPS = Path(__file__).parent.parent / "templates" / "steps"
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
    """Asks each question once a run."""

    def __init__(self, project: Workspace) -> None:
        self._project = project
        self._answers: dict[tuple[object, ...], dict[str, str]] = {}

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._project.builder)

    def lists_of(self, image: RayImage, old: RayLock | None, base: BaseResolved, moving: Moves) -> dict[str, str]:
        """Return the image's lists of system packages. Those of `old` stay unless something makes them move."""
        own, is_locked = sorted(image.contents.apt), old is not None and "apt" in old.resolved
        is_same_base = bool(
            old
            and (old.inputs["base"], old.resolved["base_digest"]) == (image.base, base["base_digest"])
            and old.inputs["architectures"] == list(image.architectures)
        )
        if old and is_same_base and not moving.has_any(moves.APT):
            if not is_locked:  # locking them now would change an image that nobody asked to change
                return {}
            lists = {name: text for name, text in old.lists.items() if name in (files.SYSTEM, files.APT)}
            if old.resolved["apt"] == own and files.SYSTEM in lists and (files.APT in lists or not own):
                return lists

        found = self._project.bases.find(image.base, base["base_digest"])
        prefer = [each for each in old.system_packages() if not moving.has(moves.APT + each.name)] if old else []
        try:
            return self.lists(found, image.architectures, own, prefer)
        except NotReady as error:
            if is_locked or moving:
                raise NotReady(f"{image.id}: system packages cannot be resolved: {error.cause}", error.remedy) from None
            self._project.progress.note(
                f"{image.id}: its system packages are not locked: {error.cause}\n`ray-buildkit patch` locks them later."
            )
            return {}

    def lists(
        self, base: Base, architectures: Sequence[str], own: Sequence[str], prefer: Iterable[SystemPackage]
    ) -> dict[str, str]:
        """What apt would add to the base: for Ray, and then for the matrix's `own` entries.

        A version in `prefer` stays for as long as the mirror has it. Raises NotReady if this machine cannot tell.
        """
        if base.root is None:
            raise NotReady(f"the base cannot be looked up: {base.problem}", "Check the network and `docker login`.")
        _ = self._engine.info, self._engine.buildx_version
        pinned = {entry.partition("=")[0] for entry in own if "=" in entry}
        kept = tuple(package for package in prefer if package.name not in pinned)
        question = (base.pinned, tuple(architectures), tuple(own), kept)
        if question not in self._answers:
            self._answers[question] = _lists(self._ask(base, architectures, own, kept))
        return self._answers[question]

    def _ask(
        self, base: Base, architectures: Sequence[str], own: Sequence[str], kept: Sequence[SystemPackage]
    ) -> dict[str, tuple[str, str]]:
        """By architecture, what `apt-get --print-uris` says without the matrix's entries, and with them."""
        project, lists = self._project, base.root.digest[-12:] if base.root else ""
        texts = {
            "Dockerfile": _DOCKERFILE.format(
                stages="".join(_STAGE.format(arch=a, lists=lists, needed=" ".join(NEEDED)) for a in architectures),
                copies="\n".join(f"COPY --from={arch} /out/ /{arch}/" for arch in architectures),
            ),
            "own.txt": " ".join(own),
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
                arch: ((out / arch / "needed").read_text("utf-8"), (out / arch / "all").read_text("utf-8"))
                for arch in architectures
            }


def _preferences(packages: Iterable[SystemPackage]) -> str:
    return "".join(f"Package: {each.name}\nPin: version {each.version}\nPin-Priority: 990\n\n" for each in packages)


def _parse(arch: str, said: str) -> list[SystemPackage]:
    """A line is 'URI' NAME_VERSION_ARCH.deb SIZE SHA256:HASH."""
    found = []
    for line in said.splitlines():
        _, file_name, _, *checksum = line.split()
        name, version, _ = unquote(file_name).split("_")
        if not (checksum and checksum[0].startswith("SHA256:")):
            raise BadInput(f"the apt repository of {name} lists no SHA-256 for it.", "Make its index anew.")
        found.append(SystemPackage(arch, name, version, checksum[0].removeprefix("SHA256:")))
    return found


def _lists(answers: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    needed = {each for arch, (said, _) in answers.items() for each in _parse(arch, said)}
    own = {each for arch, (_, said) in answers.items() for each in _parse(arch, said)} - needed
    by_list = {files.SYSTEM: needed, **({files.APT: own} if own else {})}
    return {
        name: "".join(" ".join(astuple(each)) + "\n" for each in sorted(packages)) for name, packages in by_list.items()
    }
