"""What a lock did that its user would not expect."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta

import requests
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pypi_simple import DistributionPackage, NoSuchProjectError

from buildkit.kuberay.known_problems import Constraint
from buildkit.lock.python import index as python_index
from buildkit.lock.python.router import Router
from buildkit.lock.python.wheels import Solution, by_package
from buildkit.plan.images import RayImage
from buildkit.util import versions

_LONG = timedelta(days=365)


def _runs_on(file: DistributionPackage, python: str) -> bool:
    try:
        return python in SpecifierSet(file.requires_python or "")
    except InvalidSpecifier:
        return True


def _newest_if_far(requirement: Requirement, locked: Version, python: str, url: str) -> Version | None:
    """Far is another major version or a year; where the index keeps no dates, another minor version."""
    try:
        offered = python_index.files_of(url, requirement.name)
    except (requests.RequestException, NoSuchProjectError):
        return None
    usable = (file for file in offered if not file.is_yanked and _runs_on(file, python))
    days = {version: file.upload_time for file in usable if (version := versions.parse(file.version or ""))}
    newest = max(requirement.specifier.filter(days), default=locked)
    if newest.release[:2] <= locked.release[:2]:
        return None
    then, now = days.get(locked), days[newest]
    return newest if newest.major > locked.major or not (then and now) or now - then > _LONG else None


def far_behind(
    asked: Sequence[Requirement], solution: Solution, held: Mapping[str, str], python: str, router: Router
) -> Iterator[str]:
    """Direct requirements that got an old release, where the lack of a wheel may be why."""
    packages = by_package(solution)
    for requirement in asked:
        name = canonicalize_name(requirement.name)
        locked = [Version(choice.version) for choice in packages.get(name, {}).values() if choice.version]
        index = router.route(name) if locked and not requirement.url else None
        if index and (newest := _newest_if_far(requirement, max(locked), python, index.url)):
            blamed = [name] if name in held else list(held)
            why = "; ".join(f"{each} {held[each]}" for each in blamed) or "--prefer-binary puts wheels first"
            remedy = f" To build from source, add:  compile: [{', '.join(blamed)}]" if blamed else ""
            yield f"{name} is locked at {max(locked)}, far behind {newest}: {why}.{remedy}"


def broken_constraints(image: RayImage, constraints: Sequence[Constraint], solution: Solution) -> Iterator[str]:
    """Versions that the user asked for, and that this Ray is known not to work with."""
    packages = by_package(solution)
    for constraint in constraints:
        allowed = Requirement(constraint.allowed)
        for version in {choice.version for choice in packages.get(allowed.name, {}).values()}:
            if not allowed.specifier.contains(version, prereleases=True):
                yield (
                    f"{allowed.name} {version} is locked as you asked, but Ray {image.version} needs "
                    f"{constraint.allowed}: {constraint.reason}."
                )


def unasked_differences(solution: Solution, asked: Collection[str]) -> Iterator[str]:
    """Packages whose architectures have no version in common, though no marker of the user's names them."""
    for name, choices in by_package(solution).items():
        if name not in asked and len({choice.version.partition("+")[0] for choice in choices.values()}) > 1:
            each = " and ".join(f"{choice.version} on {arch}" for arch, choice in choices.items())
            yield f"{name} is {each}: no one version meets the requirements of both."


def arm64_without_cuda(image: RayImage, solution: Solution) -> Iterator[str]:
    """PyTorch's default wheel for arm64, for one, is for CPUs alone."""

    def has_cuda(arch: str) -> bool:
        libraries = {name for name in solution[arch] if name.startswith("nvidia-")} - {"nvidia-ml-py"}
        return bool(libraries) or any("+cu" in choice.version for choice in solution[arch].values())

    if image.flavor != "cpu" and solution.keys() == {"amd64", "arm64"} and has_cuda("amd64") and not has_cuda("arm64"):
        yield (
            "arm64 gets no CUDA libraries from its Python packages, and amd64 does, so it may run on CPUs alone. "
            "Tie those packages to an index with CUDA wheels for arm64, under extra_indexes, or leave arm64 out."
        )
