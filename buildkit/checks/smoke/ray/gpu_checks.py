"""Checks of an image with CUDA that need no GPU: it finds the node's driver, and Triton finds its compiler."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from buildkit.checks.audit import ScannedImage
from buildkit.checks.smoke.ray.shell_checks import SHELLS
from buildkit.lock import cuda
from buildkit.recipes.ray import gpu
from buildkit.results import Verdict, check, failed, passed, skipped, warned
from buildkit.runtime import payload
from buildkit.runtime.lab import Lab, LoadedImage
from buildkit.runtime.places import Container


@dataclass(frozen=True)
class Subject:
    """An image, and the lab in which these checks start containers of their own."""

    lab: Lab
    loaded: LoadedImage

    def ask(self, container: Container, function: str, shell: Sequence[str] = (), **arguments: Any) -> Any:
        """Call a function of payloads/gpu.py."""
        return payload.call(
            container, f"gpu.{function}", self.loaded.patience(90), python=[*shell, "python"], **arguments
        )


def has_cuda(scanned: ScannedImage) -> bool:
    """Say whether the image holds a part of CUDA, or was built to find a node's driver."""
    has_wheels = any(cuda.is_cuda_package(name, version) for name, version in scanned.packages.items())
    return has_wheels or "CUDA_VERSION" in scanned.env or gpu.LABEL in scanned.labels


def _objection(scanned: ScannedImage) -> Callable[[str], Verdict]:
    """An image from elsewhere made no promise. It may well work on its own nodes."""
    return failed if scanned.source.planned or gpu.LABEL in scanned.labels else warned


def _with_stand_in_driver(subject: Subject) -> Container:
    volume = subject.lab.volume(f"driver-{secrets.token_hex(3)}")
    installer = subject.lab.idle(subject.loaded, "driver installer", user="0:0", volumes=[(volume, "/stand-in")])
    subject.ask(installer, "make_driver", folder="/stand-in")
    return subject.lab.idle(subject.loaded, "GPU pod", volumes=[(volume, gpu.DRIVER, "ro")])


@check(
    "gpu-driver",
    f"GKE mounts the driver at {gpu.DRIVER}. Keep {gpu.LIBRARIES} on LD_LIBRARY_PATH and {gpu.PROGRAMS} on PATH, "
    "with no other copy before them.",
    version=2,
)
def gpu_driver(subject: Subject) -> Verdict:
    scanned = subject.loaded.scanned
    if not has_cuda(scanned):
        return skipped("the image has no CUDA")
    pod = _with_stand_in_driver(subject)
    own_copies = []
    for how, shell in SHELLS.items():
        for name, path in subject.ask(pod, "find_driver", shell=shell).items():
            if not path:
                return _objection(scanned)(f"{name} of a driver at {gpu.DRIVER} is not found {how}")
            if "/stubs/" in path:
                return _objection(scanned)(f"the stub {path} hides the node's driver {how}")
            if not path.startswith(f"{gpu.DRIVER}/"):
                own_copies.append(path)
    if own_copies:  # this may be meant, as with NVIDIA's libraries for forward compatibility
        return warned(f"the image's own {own_copies[0]} is used in place of that of the node's driver")
    return passed(f"a stand-in driver at {gpu.DRIVER} is found under every shell; no GPU was used")


@check(
    "triton-compiler",
    "Add:  apt: [gcc, libc6-dev]  If you use nothing that needs Triton, such as torch.compile or vLLM, "
    "add instead:  test: {skip_imports: [triton]}",
    version=2,
)
def triton_compiler(subject: Subject) -> Verdict:
    scanned = subject.loaded.scanned
    if "triton" not in scanned.packages:
        return skipped("the image has no Triton")
    if "triton" in scanned.source.expected.test.skip_imports:
        return skipped("the matrix lists triton under test.skip_imports")
    answer = subject.ask(subject.lab.idle(subject.loaded, "compiler"), "compile_extension")
    if "problem" in answer:
        return _objection(scanned)(f"Triton calls a C compiler at run time, but {answer['problem']}")
    return passed(f"{answer['compiler']} builds a Python extension, as Triton needs")


CHECKS = (gpu_driver, triton_compiler)
