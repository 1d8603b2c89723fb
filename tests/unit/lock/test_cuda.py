"""Which locks get the GPU driver's folders, and what `lock` says of CUDA wheels."""

import re
from contextlib import nullcontext
from dataclasses import replace

import pytest

from buildkit.errors import BadInput, NotReady
from buildkit.lock import cuda
from buildkit.lock.python import advice
from buildkit.lock.python.solution import Choice
from buildkit.recipes.ray import gpu
from tests.support import servers
from tests.support.builds import tiny_operator
from tests.support.cuda import NO_CUDA, TORCH, image_with, lock_of, needs_driver
from tests.support.tools import cli, run


@pytest.mark.parametrize("packages", [TORCH, "torch==2.8.0+cu128\n", "cupy-cuda12x==13\n", "onnxruntime-gpu==1.20\n"])
def test_a_new_lock_with_cuda_wheels_gets_the_folders(packages):
    assert needs_driver(lock_of(packages))


def test_a_lock_gets_the_folders_with_its_first_cuda_wheel():
    assert not needs_driver(lock_of(NO_CUDA), lock_of(NO_CUDA))
    assert needs_driver(lock_of(TORCH), lock_of(NO_CUDA))


def test_the_migration_adds_the_folders_for_cuda_wheels_and_for_a_cuda_base():
    for lock in (lock_of(TORCH), lock_of(NO_CUDA, "registry.example/nvidia/cuda:12")):
        assert needs_driver(lock, replace(lock, generation=0))


def test_a_base_that_cannot_be_looked_up_is_not_guessed_at(tmp_path):
    base = f"127.0.0.1:{servers.free_port()}/debian:trixie"
    with pytest.raises(NotReady, match="cannot be locked"):
        needs_driver(lock_of(NO_CUDA, base))
    matrix = tiny_operator(tmp_path, "localhost:5000", more=f"base: {base}\n")
    assert "cannot be locked" in cli("lock", "-f", matrix, status=3).stderr
    assert not (tmp_path / "dockerfiles").exists()


@pytest.mark.parametrize(("before", "after"), [("", ""), ("/my lib", "/my lib:")])
def test_the_profile_appends_once_and_adds_no_empty_entry(before, after):
    profile = gpu.profile(lock_of(TORCH, nvidia_driver=True))
    script = f'PATH=/bin\n{profile}{profile}echo "$PATH|$LD_LIBRARY_PATH"'
    said = run("sh", "-uc", script, env={"LD_LIBRARY_PATH": before}).stdout
    assert said == f"/bin:/usr/local/nvidia/bin|{after}/usr/local/nvidia/lib64\n"


def test_cuda_wheels_in_a_cpu_image_are_named_with_their_size_and_the_way_out():
    packages = TORCH.replace("==9.5", '==9.5 ; platform_machine == "x86_64"')
    sizes = "amd64 nvidia-cublas-cu12 400000000\namd64 nvidia-cudnn-cu12 600000000\namd64 triton 200000000\n"
    lock = lock_of(packages, sizes=f"{sizes}amd64 torch 800000000\narm64 triton 150000000\n")
    (warning,) = advice.cuda_in_cpu_image(image_with(), lock)
    assert "3 on amd64, 1.2 GB to download; 2 on arm64, at least 150 MB to download" in warning
    assert "packages: [torch]" in warning
    assert not list(advice.cuda_in_cpu_image(image_with(flavors="gpu"), lock))
    assert advice.about_cuda(None, image_with(), lock_of(NO_CUDA)) == []


@pytest.mark.parametrize(
    ("keys", "is_warned"),
    [
        ({}, True),
        ({"apt": "gcc"}, True),
        ({"apt": ["gcc=4:14.2.0-1", "libc6-dev"]}, False),
        ({"apt": "build-essential"}, False),
        ({"test": {"skip_imports": "triton"}}, False),
    ],
)
def test_the_apt_line_is_given_until_triton_has_a_compiler(keys, is_warned):
    said = "".join(advice.triton_without_compiler(image_with(**keys), lock_of(TORCH)))
    assert ("apt: [gcc, libc6-dev]" in said) == is_warned


@pytest.mark.parametrize(
    ("on_arm64", "is_refused"),
    [
        ({"torch": "2.9", "nvidia-cudnn-frontend": "1.16", "nvidia-cutlass-dsl": "4.3"}, True),
        ({"torch": "2.9+cu128"}, False),
        ({"torch": "2.11", "nvidia-cuda-runtime": "13.0"}, False),
    ],
)
def test_headers_and_python_code_of_nvidia_are_no_cuda_runtime(on_arm64, is_refused):
    solution = {
        "amd64": {"torch": Choice("2.9"), "nvidia-cublas-cu12": Choice("12.8")},
        "arm64": {name: Choice(version) for name, version in on_arm64.items()},
    }
    remedy = re.escape("ray.exclude:  - {flavor: llm, arch: arm64}")
    with pytest.raises(BadInput, match=remedy) if is_refused else nullcontext():
        advice.require_cuda_on_arm64(image_with(flavors="llm"), solution)


def test_a_gpu_flavor_for_arm64_alone_needs_cuda_too():
    solution = {"arm64": {"torch": Choice("2.7.0")}}
    advice.require_cuda_on_arm64(image_with(), solution)
    with pytest.raises(BadInput, match="arm64 gets no CUDA"):
        advice.require_cuda_on_arm64(image_with(flavors="gpu"), solution)


@pytest.mark.parametrize(
    ("keys", "packages", "of_base", "is_warned"),
    [
        ({"flavors": "gpu"}, "", {}, True),
        ({"flavors": "gpu"}, TORCH, {}, False),
        ({"flavors": "gpu"}, "", {"CUDA_VERSION": "12.8.1"}, False),
        ({"flavors": "gpu", "apt": "nvidia-cuda-toolkit"}, "", {}, False),
        ({}, "", {}, False),
    ],
)
def test_cupy_in_a_gpu_flavor_needs_cudas_libraries_from_somewhere(monkeypatch, keys, packages, of_base, is_warned):
    monkeypatch.setattr(cuda, "_variables_of_base", lambda *_: of_base)
    said = advice.about_cuda(None, image_with(**keys), lock_of(f"cupy-cuda12x==13\n{packages}"))
    assert any("cupy-cuda12x needs CUDA's libraries" in each for each in said) == is_warned
