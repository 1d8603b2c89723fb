"""Make locks. This is the part of locking that needs the package indexes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cache, cached_property, partial
from typing import Any

from packaging.version import Version

from buildkit.errors import BadInput, NotReady
from buildkit.lock import conda_activation, cuda, entries, files, moves, unread
from buildkit.lock.base import OLDEST_GLIBC
from buildkit.lock.conda import Conda, listing
from buildkit.lock.conda_packages import CondaLock, CondaPackages
from buildkit.lock.files import AnyLock, BaseInputs, BaseResolved, Lock
from buildkit.lock.inputs import OperatorInputs, OperatorLock, OperatorResolved, RayInputs, RayLock, RayResolved
from buildkit.lock.models import ModelLocker
from buildkit.lock.moves import NOTHING, Moves
from buildkit.lock.python import advice, toolsets, vendored
from buildkit.lock.python.interpreter import interpreter
from buildkit.lock.python.packages import Packages
from buildkit.lock.python.ray_releases import RayIndex
from buildkit.lock.python.resolver import Resolver
from buildkit.lock.python.solution import Solution
from buildkit.lock.system import SystemPackages
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan import architectures_of
from buildkit.matrix.plan.images import Image, OperatorImage, RayImage
from buildkit.util import tasks, versions


class Locker:
    """`old` is the lock to keep pins from: all that the changed inputs allow stays as it was."""

    def __init__(self, project: Workspace, upgrading: Iterable[str] = (), moving: Moves = NOTHING) -> None:
        self.upgrading = set(upgrading)
        """The images whose locks are about to be replaced, and so bind no other."""
        self.moves = moving
        self.project = project
        self._system = SystemPackages(project)
        self._models = ModelLocker(project.progress)
        self._patches: dict[str, str] = {}
        """The Python of each image that this run has locked, whether or not that was written."""
        self._solutions: dict[str, Solution] = {}
        self._newest_python = cache(self._solve_python)
        self.index = RayIndex(project.mirrors.python)

    @cached_property
    def conda(self) -> Conda:
        return Conda(self.project.mirrors.conda)

    def require_wheels(self, images: Sequence[Image]) -> None:
        """Name every cell that Ray has no wheel for, before any is locked."""
        refusals = []
        for ray in (image.ray for image in images if image.ray and not image.ray.wheels):
            try:
                self.index.require(ray)
            except BadInput as refusal:
                refusals.append(str(refusal))
        if refusals:
            raise BadInput("\n".join(refusals))

    def newer_ray(self) -> list[str]:
        """Releases above the matrix's highest that have a wheel for each of its cells."""
        rays = [image.ray for image in self.project.plan.images if image.ray]
        return self.index.newer(rays) if rays else []

    def resolve(self, image: Image, inputs: Any, old: Any) -> AnyLock:
        """Make the lock of either kind of image. `inputs` and `old` are those that `status.inspect` found."""
        if isinstance(image, OperatorImage):
            return self.operator(image, inputs, old)
        assert image.ray
        return self.ray(image.ray, inputs, old)

    def base(self, image: Image, old: Lock[BaseInputs, BaseResolved] | None) -> BaseResolved:
        """Pin the image's base."""
        bases = self.project.bases
        if old and old.inputs["base"] == image.base and not self._may_move_base(image):
            return {"base_digest": old.resolved["base_digest"], "glibc": old.resolved["glibc"]}
        base = bases.find(image.base)
        bases.require(base, set(image.architectures))
        glibc = bases.glibc(image.base)
        if Version(glibc) < Version(OLDEST_GLIBC):
            raise BadInput(
                f"the base {image.base} is too old (glibc {glibc}).", "Use Debian 12, Ubuntu 22.04 or newer."
            )
        return {"base_digest": base.root.digest if base.root and not base.stand_in else None, "glibc": glibc}

    def _may_move_base(self, image: Image) -> bool:
        """A stand-in says nothing of the base that it stands for."""
        if not self.moves.has(moves.BASE):
            return False
        found = self.project.bases.find(image.base)
        if found.root is None:
            remedy = "Check the network and `docker login`, or set RAY_BUILDKIT_BASE_MIRROR."
            raise NotReady(f"cannot tell whether the base {image.base} has moved: {found.problem}", remedy)
        return not found.stand_in

    def ray(self, image: RayImage, inputs: RayInputs, old: RayLock | None) -> RayLock:
        """Pin Python and all Python packages, with those of an app's project."""
        base = self.base(image, old)
        # These three wait for different servers, and none needs another's answer.
        parts: list[Any] = tasks.together(
            partial(self._models.lists_of, image, old, self.moves),
            partial(self._system.lists_of, image, old, base, self.moves),
            partial(self._python_and_packages, image, inputs, old, base),
        )
        models, system, of_python = parts
        lists = {files.CONDA: of_python.lists[files.CONDA], **system, **of_python.lists, **models}
        lock: RayLock = replace(of_python, lists=lists)
        conda_activation.require_followed(image, lock)
        unread.require_none(image, lock)
        advice.require_tools_to_compile(self.project.bases, image, lock)
        if system:
            lock.resolved["apt"] = sorted(image.contents.apt)
        if cuda.needs_driver(self.project, image, lock, old, self.moves):
            lock.resolved["nvidia_driver"] = True
        for warning in advice.about_cuda(self.project.bases, image, lock):
            self.project.progress.warn(f"{image.id}: {warning}")
        self.upgrading.discard(image.id)
        self._patches[image.id] = lock.resolved["python"]
        return lock

    def _python_and_packages(
        self, image: RayImage, inputs: RayInputs, old: RayLock | None, base: BaseResolved
    ) -> RayLock:
        """Return a lock that has no system packages and no models yet."""
        conda = self._python(image, inputs, old, base)
        python = conda.python
        as_of = self._as_of(image)
        is_same_day = old and old.inputs["resolve_as_of"] == inputs["resolve_as_of"]
        kept = old if is_same_day else None
        undated = kept.resolved.get("undated", []) if kept and kept.inputs["ray"] == inputs["ray"] else []
        # A patch keeps to a date that the matrix itself has set. A package that is named passes that one too.
        is_unlimited = bool(self.moves.wheels) or (self.moves.everything and not image.resolve_as_of)

        packages = Packages(self.project, image, inputs, kept, self.moves, conda.supplied)
        resolver = Resolver(image.id, python, base["glibc"], self.project.mirrors.variables())
        resolver = replace(resolver, undated=undated, upgraded=self.moves.wheels, answers=self._solutions)
        if packages.has_own or "tools" in inputs:
            resolver = replace(
                resolver, interpreter=interpreter(versions.python_minor(python), self.project.mirrors.conda)
            )
        limit = None if is_unlimited else as_of
        lists = {**conda.lists, **packages.lists(resolver, limit)}
        ray = entries.parse(lists[files.RAY])[0].version
        day = as_of.isoformat() if as_of else None
        resolved = RayResolved(base_digest=base["base_digest"], glibc=base["glibc"], python=python, ray=ray, as_of=day)
        lock = Lock(inputs, resolved, lists)
        if is_unlimited and as_of:
            before = kept.pins() if kept else {}
            undated = sorted({*undated, *(name for name, pin in lock.pins().items() if before.get(name) != pin)})
        if undated:
            resolved["undated"] = undated
        if conda.activation:
            resolved["activation"] = dict(conda.activation)
        tools = toolsets.lists_of(self.project, image, lock, kept, resolver, limit, self.moves, conda.supplied)
        replacements = vendored.lists_of(self.project, image, lock, old, self.moves, resolver)
        return replace(lock, lists=lists | tools | replacements)

    def operator(self, image: OperatorImage, inputs: OperatorInputs, old: OperatorLock | None) -> OperatorLock:
        """Pin Go, and the commit of a source in git."""
        kept = old if old and old.inputs["source"] == inputs["source"] else None
        source = self.project.sources.get(image, kept.resolved["commit"] if kept else None)
        base = self.base(image, old)
        if old and files.CONDA in old.lists and source.builds_with(old.resolved["go"]) and not self.moves.has(moves.GO):
            go, packages = old.resolved["go"], old.lists[files.CONDA]
        else:
            go, solution = self.conda.go(source.go, base["glibc"])
            packages = listing(solution)
        main = image.main or source.find_main()
        resolved = OperatorResolved(
            base_digest=base["base_digest"], glibc=base["glibc"], go=go, main=main, commit=source.commit
        )
        return Lock(inputs, resolved, {files.CONDA: packages})

    def _python(self, image: RayImage, inputs: RayInputs, old: RayLock | None, base: BaseResolved) -> CondaLock:
        """Python and any conda packages. Images of one Ray and Python get one patch, as their nodes join a cluster."""
        peers = [each.ray for each in self.project.plan.images if each.ray and _may_join(each.ray, image)]
        others = {peer.id: patch for peer in peers if peer.id != image.id and (patch := self._patch_of(peer))}
        is_as_before = (
            old is not None
            and all(old.inputs.get(key) == inputs.get(key) for key in ("python", "base", "conda"))
            and set(inputs["architectures"]) <= set(old.inputs["architectures"])
        )
        if image.uses_conda:
            solver = CondaPackages(self.project, self.conda, image, old, self.moves, base)
            found = solver.lock(inputs, list(others.values()))
        elif old and is_as_before and files.CONDA in old.lists and not self.moves.has_python:
            found = CondaLock(old.resolved["python"], {files.CONDA: old.lists[files.CONDA]})
        else:
            python, packages = self._new_python(image, peers, list(others.values()), base["glibc"])
            found = CondaLock(python, {files.CONDA: packages})
        python = found.python
        if differing := [name for name, patch in others.items() if patch != python]:
            self.project.progress.warn(
                f"{image.id} has Python {python}, and {differing[0]} {others[differing[0]]}, so their nodes cannot "
                f"join one cluster. Run `ray-buildkit lock --upgrade {image.id} {' '.join(differing)}`."
            )
        return found

    def _patch_of(self, peer: RayImage) -> str | None:
        """What the matrix pins for it, else what its lock does."""
        if peer.python != versions.python_minor(peer.python):
            return peer.python
        if peer.id in self._patches:
            return self._patches[peer.id]
        lock = None if peer.id in self.upgrading else files.read(self.project.folder(peer))[0]
        patch = str(lock.resolved.get("python")) if lock else ""
        return patch if patch.startswith(f"{peer.python}.") else None

    def _new_python(
        self, image: RayImage, peers: Sequence[RayImage], taken: Sequence[str], glibc: str
    ) -> tuple[str, str]:
        everywhere = architectures_of({arch for peer in (image, *peers) for arch in peer.architectures})
        tries = [(patch, image.architectures) for patch in taken if f"{patch}.".startswith(f"{image.python}.")]
        for wanted, architectures in (*tries[:1], (image.python, everywhere)):
            with suppress(BadInput):
                return self._newest_python(wanted, tuple(architectures), glibc)
        return self._newest_python(image.python, tuple(image.architectures), glibc)

    def _solve_python(self, wanted: str, architectures: tuple[str, ...], glibc: str) -> tuple[str, str]:
        python, solution = self.conda.python(wanted, architectures, glibc)
        return python, listing(solution)

    def _as_of(self, image: RayImage) -> date | None:
        if image.resolve_as_of or image.wheels:
            return image.resolve_as_of
        day = self.index.as_of(image)
        if day is None:
            self.project.progress.warn(f"{image.id}: the index keeps no dates, so dependencies are the newest")
        return day


def _may_join(one: RayImage, other: RayImage) -> bool:
    return one.ray_version == other.ray_version and versions.python_minor(one.python) == versions.python_minor(
        other.python
    )
