"""Whether an image has CUDA, and so must find the driver that a GPU node mounts into it."""

import re
from collections.abc import Mapping

from buildkit.lock.base import Bases
from buildkit.lock.files import GENERATION, AnyLock
from buildkit.lock.moves import BASE, Moves
from buildkit.lock.workspace import Workspace
from buildkit.matrix.plan.images import Image
from buildkit.registry.manifests import Manifest, images_of

# nvidia-ml-py only reads a GPU's load, and monitoring libraries bring it into images that never use a GPU.
_MONITORING = ("nvidia-ml-py", "nvidia-ml-py3")
_CUDA_NAME = re.compile(
    r"nvidia-.+|cuda-.+|.+-cu1\d+|.+-cuda\d+.*|cupy|pycuda|numba-cuda|triton|tensorrt.*|(onnxruntime|faiss)-gpu"
)
_NVCC_PACKAGE = re.compile(r"nvidia-cuda-toolkit|cuda-(nvcc|compiler|toolkit|minimal-build)")
_CUDA_BASE_NAME = re.compile(r"(^|/)nvidia/")


def is_cuda_package(name: str, version: str) -> bool:
    """Whether a Python package is a part of CUDA, or was built for it."""
    return name not in _MONITORING and (bool(_CUDA_NAME.fullmatch(name)) or "+cu" in version)


def has_cuda_runtime(versions: Mapping[str, str]) -> bool:
    """Whether these packages can compute on a GPU. Some of NVIDIA's packages hold only headers or Python code."""
    has_libraries = any(name.startswith(("nvidia-cuda-runtime", "nvidia-cublas")) for name in versions)
    return has_libraries or any("+cu" in version for version in versions.values())


def _has_cuda_from_conda(lock: AnyLock) -> bool:
    return any(each.name in ("cuda-version", "cudatoolkit") for each in lock.conda_packages())


def _has_cuda_packages(lock: AnyLock) -> bool:
    return _has_cuda_from_conda(lock) or any(is_cuda_package(entry.name, entry.version) for entry in lock.entries())


def _variables_of_base(bases: Bases, name: str, pin: str | None) -> dict[str, str]:
    base = bases.find(name, pin)
    if base.stand_in and base.root is None:  # nothing can be built on it, and the user was warned
        return {}
    repository = bases.registries.repository(base.reference)
    for descriptor in list(images_of(repository, base.require_root()).values())[:1]:
        settings = Manifest.read(repository, descriptor).read_config(repository).get("config") or {}
        return dict(variable.partition("=")[::2] for variable in settings.get("Env") or ())
    return {}


def version_in_base(bases: Bases, name: str, pin: str | None) -> str | None:
    """NVIDIA's images set CUDA_VERSION, and an image that is built on one inherits it."""
    return _variables_of_base(bases, name, pin).get("CUDA_VERSION")


def has_nvcc(bases: Bases, image: Image, pin: str | None) -> bool:
    """Whether the step that compiles packages has CUDA's compiler, from the base or from a system package."""
    installed = (*image.contents.apt, *image.contents.build_apt)
    if any(map(_NVCC_PACKAGE.match, installed)) or "-devel" in image.base:
        return True
    return not _variables_of_base(bases, image.base, pin).keys().isdisjoint(("CUDA_HOME", "NV_CUDA_CUDART_DEV_VERSION"))


def _is_cuda_base(bases: Bases, name: str, pin: str | None) -> bool:
    return bool(_CUDA_BASE_NAME.search(name)) or version_in_base(bases, name, pin) is not None


def has_libraries(bases: Bases, image: Image, lock: AnyLock) -> bool:
    """Whether wheels, conda, system packages or the base bring CUDA's libraries."""
    if (
        has_cuda_runtime(lock.pins())
        or _has_cuda_from_conda(lock)
        or any("cuda" in each for each in image.contents.apt)
    ):
        return True
    return _is_cuda_base(bases, image.base, lock.resolved["base_digest"])


def needs_driver(project: Workspace, image: Image, lock: AnyLock, old: AnyLock | None, moves: Moves) -> bool:
    """Whether the new `lock` gets the driver's folders. A base that `old` found to have no CUDA is not asked again."""
    if _has_cuda_packages(lock):
        return True
    knows_base = old and old.generation == GENERATION and old.inputs["base"] == image.base and not moves.has(BASE)
    if old and knows_base and not old.resolved.get("nvidia_driver"):
        return False
    return _is_cuda_base(project.bases, image.base, lock.resolved["base_digest"])
