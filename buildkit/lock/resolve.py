"""Make locks. This is the part of locking that needs the package indexes."""

from collections.abc import Mapping
from datetime import date
from functools import cached_property
from typing import Any

from packaging.version import Version

from buildkit.errors import BadInput
from buildkit.kuberay import known_problems
from buildkit.lock import conda, files, wheels
from buildkit.lock.base import OLDEST_GLIBC
from buildkit.lock.files import Lock
from buildkit.lock.index import RayIndex
from buildkit.lock.workspace import Workspace
from buildkit.plan.images import Image, OperatorImage, RayImage
from buildkit.util import versions


class Locker:
    """`old` is the lock to keep pins from: all that the changed inputs allow stays as it was."""

    def __init__(self, project: Workspace) -> None:
        self._project = project
        self.index = RayIndex(project.mirrors.python)

    @cached_property
    def _conda(self) -> conda.Conda:
        return conda.Conda(self._project.mirrors.conda)

    def _base(self, image: Image, old: Lock | None) -> dict[str, Any]:
        if old and old.inputs["base"] == image.base:
            return {key: old.resolved[key] for key in ("base_digest", "glibc")}
        bases = self._project.bases
        base = bases.find(image.base)
        bases.require(base, set(image.architectures))
        glibc = bases.glibc(image.base)
        if Version(glibc) < Version(OLDEST_GLIBC):
            raise BadInput(
                f"the base {image.base} is too old (glibc {glibc}).", "Use Debian 12, Ubuntu 22.04 or newer."
            )
        return {"base_digest": base.root.digest if base.root and not base.stand_in else None, "glibc": glibc}

    def operator(self, image: OperatorImage, inputs: Mapping[str, Any], old: Lock | None) -> Lock:
        same_source = old and old.inputs["source"] == inputs["source"]
        source = self._project.sources.get(image, old.resolved["commit"] if old and same_source else None)
        base = self._base(image, old)
        go, solution = self._conda.go(source.go, base["glibc"])
        resolved = {**base, "go": go, "main": image.main or source.find_main(), "commit": source.commit}
        return Lock(inputs, resolved, {files.CONDA: conda.listing(solution)})

    def ray(self, image: RayImage, inputs: Mapping[str, Any], old: Lock | None) -> Lock:
        base = self._base(image, old)
        if (
            old
            and all(old.inputs[key] == inputs[key] for key in ("python", "architectures", "base"))
            and files.CONDA in old.lists
        ):
            python, python_list = old.resolved["python"], old.lists[files.CONDA]
        else:
            python, solution = self._conda.python(image.python, image.architectures, base["glibc"])
            python_list = conda.listing(solution)

        as_of = self._as_of(image)
        resolver = wheels.Resolver(image.id, python, base["glibc"], self._project.mirrors.variables())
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
        resolved = {**base, "python": python, "ray": pins["ray"].version, "as_of": as_of and as_of.isoformat()}
        return Lock(inputs, resolved, {files.CONDA: python_list, **lists})

    def _as_of(self, image: RayImage) -> date | None:
        if image.resolve_as_of or image.wheels:
            return image.resolve_as_of
        day = self.index.as_of(image)
        if day is None:
            self._project.progress.warn(f"{image.id}: the index keeps no dates, so dependencies are the newest")
        return day

    def _ray_requirement(self, image: RayImage, inputs: Mapping[str, Any], arch: str) -> str:
        name = f"ray[{','.join(image.extras)}]" if image.extras else "ray"
        if image.wheels:
            return f"{name} @ {(self._project.root / inputs['wheels'][arch]['path']).as_uri()}"
        return f"{name}=={versions.release_of(image.version)}"
