"""What a lock did that its user would not expect."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta

import requests
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pypi_simple import DistributionPackage, NoSuchProjectError

from buildkit.errors import BadInput
from buildkit.kuberay.known_problems import Constraint
from buildkit.lock import cuda
from buildkit.lock.base import Bases
from buildkit.lock.files import COMPILED, AnyLock
from buildkit.lock.python import indexes, remedies
from buildkit.lock.python.resolver import Unsolvable
from buildkit.lock.python.router import Router
from buildkit.lock.python.sdists import Sdists
from buildkit.lock.python.solution import Solution, by_package
from buildkit.matrix.plan.images import RayImage
from buildkit.project import ray_and_python
from buildkit.project.readers.locked import applies
from buildkit.project.readers.protocol import Reader
from buildkit.util import tasks, versions
from buildkit.util.arch import marker_environment

_LONG = timedelta(days=365)


def _runs_on(file: DistributionPackage, python: str) -> bool:
    try:
        return python in SpecifierSet(file.requires_python or "")
    except InvalidSpecifier:
        return True


def _newest_if_far(name: str, bounds: SpecifierSet, locked: Version, python: str, url: str) -> Version | None:
    """Far is another major version or a year; where the index keeps no dates, another minor version."""
    try:
        offered = indexes.files_of(url, name)
    except (requests.RequestException, NoSuchProjectError):
        return None
    usable = (file for file in offered if not file.is_yanked and _runs_on(file, python))
    days = {version: file.upload_time for file in usable if (version := versions.parse(file.version or ""))}
    newest = max(bounds.filter(days), default=locked)
    if newest.release[:2] <= locked.release[:2]:
        return None
    then, now = days.get(locked), days[newest]
    return newest if newest.major > locked.major or not (then and now) or now - then > _LONG else None


def far_behind(
    asked: Sequence[Requirement],
    solution: Solution,
    sdists: Sdists,
    python: str,
    router: Router,
    attempt: Callable[[str], Solution],
    *,
    prefer_binary: bool,
) -> Iterator[str]:
    """Direct requirements that got an old release for lack of a wheel.

    `attempt` resolves again with one more line, which tells what is in the way.
    """
    packages, bounds = by_package(solution), dict[str, SpecifierSet]()
    environments = [marker_environment(arch, python) for arch in solution]
    for each in asked:
        if any(applies(each.marker, environment) for environment in environments):
            bounds[canonicalize_name(each.name)] = (
                bounds.get(canonicalize_name(each.name), SpecifierSet()) & each.specifier
            )

    def gap(name: str) -> tuple[Version, Version] | None:
        choices = (each for each in packages.get(name, {}).values() if each.origin.keys() <= {"index", "set_by"})
        locked = max((Version(each.version) for each in choices), default=None)
        index = router.route(name) if locked and not ray_and_python.pin_in(bounds[name]) else None
        newest = _newest_if_far(name, bounds[name], locked, python, index.url) if locked and index else None
        return (locked, newest) if locked and newest else None

    for name, found in zip(bounds, tasks.each(gap, bounds, limit=8), strict=True):
        if found is None:
            continue
        locked, newest = found
        try:
            newer = by_package(attempt(f"{name}=={newest}"))
        except Unsolvable as error:
            if blamed := sdists.blamed_in(error):
                why = "; ".join(f"{each} {sdists.held[each]}" for each in blamed)
                yield f"{name} is locked at {locked}, far behind {newest}: {why}. {sdists.remedy(blamed)}"
        except BadInput:  # the newest cannot be had in any case
            continue
        else:
            further = (choice for each in newer if newer[each] != packages.get(each) for choice in newer[each].values())
            if prefer_binary and not all(choice.is_wheel for choice in further):
                yield f"{name} is locked at {locked}, far behind {newest}: --prefer-binary puts wheels first."


def broken_constraints(
    image: RayImage,
    constraints: Sequence[Constraint],
    solution: Solution,
    locked_by: Mapping[str, Reader] | None = None,
) -> Iterator[str]:
    """Versions that are known not to work here. `locked_by` has the packages that a project's lock decides."""
    packages = by_package(solution)
    for constraint in constraints:
        allowed = Requirement(constraint.allowed)
        for version in {choice.version for choice in packages.get(allowed.name, {}).values()}:
            if allowed.specifier.contains(version, prereleases=True):
                continue
            problem = f"but {constraint.needed_by} needs {constraint.allowed}: {constraint.reason}."
            if reader := (locked_by or {}).get(allowed.name):
                said = (
                    f"{reader.lock_file} has {allowed.name} {version}, {problem} Add {constraint.allowed} to the "
                    f"project's dependencies, and run `{reader.lock_command}` in {reader.project.folder}."
                )
            else:
                said = (
                    f"{allowed.name} {version} is locked as you asked, {problem} "
                    f"Change your requirements so that they allow {constraint.allowed}."
                )
            if constraint.is_fatal:
                raise BadInput(f"{image.id}: {said}")
            yield said


def unasked_differences(solution: Solution, asked: Collection[str]) -> Iterator[str]:
    """Packages whose architectures have no version in common, though no marker of the user's names them."""
    for name, choices in by_package(solution).items():
        if name not in asked and len({choice.version.partition("+")[0] for choice in choices.values()}) > 1:
            each = " and ".join(f"{choice.version} on {arch}" for arch, choice in choices.items())
            yield f"{name} is {each}: no one version meets the requirements of both."


def _versions(solution: Solution, arch: str) -> dict[str, str]:
    return {name: choice.version for name, choice in solution[arch].items()}


def require_cuda_on_arm64(image: RayImage, solution: Solution) -> None:
    """Refuse a GPU image whose arm64 half cannot use a GPU. PyTorch's default wheel for arm64 may be for CPUs."""
    if image.flavor == "cpu" or "arm64" not in solution or cuda.has_cuda_runtime(_versions(solution, "arm64")):
        return
    if "amd64" in solution:
        if not cuda.has_cuda_runtime(_versions(solution, "amd64")):
            return
        line = f"under ray.exclude:  - {{flavor: {image.flavor}, arch: arm64}}"
        otherwise = f"Or leave arm64 out. Add {'to the app:  architectures: [amd64]' if image.application else line}"
    else:
        # A wheel that was built for one machine, such as a Jetson, uses the CUDA of the base.
        torch = solution["arm64"].get("torch")
        is_for_cpus = torch and torch.is_wheel and torch.version.partition("+")[2] in ("", "cpu")
        if not (is_for_cpus and re.search(r"gpu|cu(da|\d)", image.flavor)):
            return
        otherwise = "Or name its flavor 'cpu'."
    raise BadInput(
        f"{image.id}: arm64 gets no CUDA libraries from its Python packages (no CUDA runtime and no cuBLAS), "
        f"so that half of the flavor '{image.flavor}' would run on CPUs alone.",
        f"Tie those packages to an index with CUDA wheels for arm64, under extra_indexes.\n{otherwise}",
    )


def require_tools_to_compile(bases: Bases, image: RayImage, lock: AnyLock) -> None:
    """Refuse to compile a CUDA extension without torch or nvcc. The build would find out only after gigabytes."""
    for entry in (each for each in lock.entries([COMPILED]) if each.name in remedies.CUDA_EXTENSIONS):
        build = json.loads(entry.origin.get("build", "{}"))
        lacking = {}
        if not re.search(r"\btorch\b(?!-)", f"{build.get('settings', '')} {build.get('environment', '')}"):
            lacking["torch"] = remedies.for_build_import(entry.name, "torch")
        if not cuda.has_nvcc(bases, image, lock.resolved["base_digest"]):
            lacking["nvcc"] = remedies.FOR_NVCC
        if lacking:
            raise BadInput(
                f"{image.id}: {entry.name} needs torch and nvcc while it builds, but on {image.base} its build would "
                f"have no {' and no '.join(lacking)}.",
                "\n".join([*lacking.values(), f'Or take a wheel that its makers have built:  "{entry.name} @ URL"']),
            )


def _download_size(names: Sequence[str], sizes: Mapping[str, int]) -> str:
    known = [sizes[name] for name in names if sizes.get(name)]
    if not known:
        return "of unknown size"
    amount = f"{sum(known) / 1e9:.1f} GB" if sum(known) >= 1e9 else f"{sum(known) / 1e6:.0f} MB"
    return f"{'at least ' if len(known) < len(names) else ''}{amount} to download"


def _way_to_cpu_wheels(packages: Collection[str]) -> str:
    if of_torch := [name for name in ("torch", "torchvision", "torchaudio") if name in packages]:
        return (
            "For the CPU wheels, add to the image's entry in the matrix:  extra_indexes: {torch-cpu: {url: URL, "
            f"packages: [{', '.join(of_torch)}]}}}}  with the URL of PyTorch's CPU index, which ends in /whl/cpu. "
            "A project with a lock of its own must name that index itself, for uv under [tool.uv.sources]."
        )
    if "xgboost" in packages:
        return "For the CPU wheels, ask for xgboost-cpu in place of xgboost."
    return "Ask for the CPU variant of the package that brings them."


def cuda_in_cpu_image(image: RayImage, lock: AnyLock) -> Iterator[str]:
    """Warn of CUDA wheels in the flavor `cpu`. PyTorch's default wheels bring gigabytes of them."""
    if image.flavor != "cpu":
        return
    amounts: list[str] = []
    names: list[str] = []
    for arch in image.architectures:
        if found := sorted(name for name, pin in lock.pins(arch=arch).items() if cuda.is_cuda_package(name, pin)):
            amounts.append(f"{len(found)} on {arch}, {_download_size(found, lock.wheel_sizes(arch))}")
            names = names or found
    if amounts:
        yield (
            f"its flavor is cpu, but it gets CUDA wheels, such as {names[0]}: {'; '.join(amounts)}. "
            f"{_way_to_cpu_wheels(lock.pins())} If the image is meant for GPUs, name its flavor 'gpu'."
        )


def triton_without_compiler(image: RayImage, lock: AnyLock) -> Iterator[str]:
    """Triton, and so torch.compile and vLLM, call a C compiler at run time."""
    contents = image.contents
    if "triton" not in lock.pins() or "triton" in contents.test.skip_imports or "-devel" in image.base:
        return
    asked = {entry.partition("=")[0] for entry in contents.apt}
    if not ({"gcc", "libc6-dev"} <= asked or asked & {"build-essential", "g++", "clang"}):
        yield (
            "Triton, which torch.compile and vLLM use, calls a C compiler at run time, and the smoke test fails "
            "without one. Unless the base has it, add:  apt: [gcc, libc6-dev]  "
            "If you use nothing that needs Triton, add instead:  test: {skip_imports: [triton]}"
        )


def cupy_without_cuda(bases: Bases, image: RayImage, lock: AnyLock) -> Iterator[str]:
    """CuPy's wheels, unlike PyTorch's, do not bring CUDA's libraries."""
    cupy = next((name for name in lock.pins() if name.startswith("cupy-cuda")), None)
    if cupy and image.flavor != "cpu" and not cuda.has_libraries(bases, image, lock):
        yield (
            f"{cupy} needs CUDA's libraries, but neither {image.base} nor any package has them, so it cannot use a "
            "GPU. Choose a base of that CUDA version, such as:  base: nvidia/cuda:12.8.1-runtime-ubuntu24.04"
        )


def about_cuda(bases: Bases, image: RayImage, lock: AnyLock) -> list[str]:
    """The warnings about a finished lock that has CUDA wheels."""
    return [
        *cuda_in_cpu_image(image, lock),
        *triton_without_compiler(image, lock),
        *cupy_without_cuda(bases, image, lock),
    ]
