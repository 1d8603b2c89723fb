"""Make locks. This is the part of locking that needs the package indexes."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property

from packaging.version import Version

from buildkit.errors import BadInput
from buildkit.kuberay import known_problems
from buildkit.lock import files, wheels
from buildkit.lock.base import OLDEST_GLIBC
from buildkit.lock.conda import Conda, listing
from buildkit.lock.files import BaseInputs, BaseResolved, Lock
from buildkit.lock.index import RayIndex
from buildkit.lock.inputs import RayInputs, RayLock, RayResolved
from buildkit.lock.workspace import Workspace
from buildkit.plan.images import Image, RayImage
from buildkit.util import versions


class Locker:
    """`old` is the lock to keep pins from: all that the changed inputs allow stays as it was."""

    def __init__(self, project: Workspace) -> None:
        self.project = project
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

    def base(self, image: Image, old: Lock[BaseInputs, BaseResolved] | None) -> BaseResolved:
        """Pin the image's base."""
        if old and old.inputs["base"] == image.base:
            return {"base_digest": old.resolved["base_digest"], "glibc": old.resolved["glibc"]}
        bases = self.project.bases
        base = bases.find(image.base)
        bases.require(base, set(image.architectures))
        glibc = bases.glibc(image.base)
        if Version(glibc) < Version(OLDEST_GLIBC):
            raise BadInput(
                f"the base {image.base} is too old (glibc {glibc}).", "Use Debian 12, Ubuntu 22.04 or newer."
            )
        return {"base_digest": base.root.digest if base.root and not base.stand_in else None, "glibc": glibc}

    def ray(self, image: RayImage, inputs: RayInputs, old: RayLock | None) -> RayLock:
        base = self.base(image, old)
        if (
            old
            and all(old.inputs.get(key) == inputs.get(key) for key in ("python", "architectures", "base"))
            and files.CONDA in old.lists
        ):
            python, python_list = old.resolved["python"], old.lists[files.CONDA]
        else:
            python, solution = self.conda.python(image.python, image.architectures, base["glibc"])
            python_list = listing(solution)

        as_of = self._as_of(image)
        resolver = wheels.Resolver(image.id, python, base["glibc"], self.project.mirrors.variables())
        beside = ["pip", *known_problems.undeclared(image.version, image.extras)]
        core = {arch: [*beside, self._ray_requirement(image, inputs, arch)] for arch in image.architectures}
        if old and old.inputs["resolve_as_of"] != inputs["resolve_as_of"]:
            old = None
        pins = needed = resolver.resolve(core, old.pins([files.DEPENDENCIES]) if old else {}, as_of)
        if inputs["pip"]:
            # The user's entries have no date limit. Ray's own dependencies move only where these force it.
            prefer = (old.pins([files.EXTRA]) if old else {}) | {name: pin.version for name, pin in needed.items()}
            pins = resolver.resolve({arch: [*lines, *inputs["pip"]] for arch, lines in core.items()}, prefer, None)

        layers: dict[str, dict[str, wheels.Pin]] = {}
        for name, pin in pins.items():
            layer = files.RAY if name == "ray" else files.DEPENDENCIES if needed.get(name) == pin else files.EXTRA
            layers.setdefault(layer, {})[name] = pin
        lists = {name: wheels.requirements(listed, image.architectures) for name, listed in layers.items()}
        resolved: RayResolved = {
            **base,
            "python": python,
            "ray": pins["ray"].version,
            "as_of": as_of.isoformat() if as_of else None,
        }
        return Lock(inputs, resolved, {files.CONDA: python_list, **lists})

    def _as_of(self, image: RayImage) -> date | None:
        if image.resolve_as_of or image.wheels:
            return image.resolve_as_of
        day = self.index.as_of(image)
        if day is None:
            self.project.progress.warn(f"{image.id}: the index keeps no dates, so dependencies are the newest")
        return day

    def _ray_requirement(self, image: RayImage, inputs: RayInputs, arch: str) -> str:
        name = f"ray[{','.join(image.extras)}]" if image.extras else "ray"
        if image.wheels:
            return f"{name} @ {(self.project.root / inputs['wheels'][arch]['path']).as_uri()}"
        return f"{name}=={versions.release_of(image.version)}"
