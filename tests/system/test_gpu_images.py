"""Images with made-up CUDA wheels: what `lock` says of them, and the checks that stand in for a GPU node."""

import json
import shutil
from dataclasses import replace

import pytest

from buildkit.checks.smoke.ray.gpu_checks import Subject, gpu_driver, triton_compiler
from buildkit.matrix.model import Contents
from buildkit.recipes.ray import gpu
from buildkit.runtime.lab import Lab
from buildkit.state.project import Project
from tests.support import images, tiny_ray
from tests.support.packages import wheel
from tests.support.tools import cli

RAY = "ray-2.61.0-py312-cpu"
WHEELS = wheel("torch", "2", "nvidia-cublas-cu12", "triton") | wheel("nvidia-cublas-cu12", "12") | wheel("triton", "3")


def built(folder, arch, **keys):
    """What `lock` said, and the image."""
    matrix = tiny_ray.write_matrix(folder, {"pip": "torch", **keys})
    with tiny_ray.index(WHEELS):
        said = cli("lock", "-f", matrix).stderr
        cli("render", "-f", matrix)
        cli("build", "--arch", arch, "-f", matrix)
    project = Project(matrix)
    return " ".join(said.split()), images.scanned(project.store, project.receipts.get(f"{RAY}-{arch}").image)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu")


@pytest.fixture(scope="module")
def torch(folder, native):
    return built(folder, native)


@pytest.fixture
def judge(engine, tmp_path):
    """The status and detail of a check, for an image with a layer on top or with other settings."""

    def judge(check, scanned, members=None, expected=None, **settings):
        store, parent = scanned.source.content, scanned.source.descriptor
        made = images.scanned(
            store, images.make(store, scanned.arch, *filter(None, [members]), parent=parent, **settings)
        )
        made.source = replace(made.source, expected=Contents.model_validate(expected or {}))
        with Lab(engine, tmp_path) as lab:
            result = check.run(Subject(lab, lab.load(made)), "t", "native")
        return f"{result.status}: {result.detail}"

    return judge


def env_with(scanned, **changes):
    return [f"{name}={value}" for name, value in (scanned.env | changes).items()]


def test_the_drivers_folders_are_appended_and_found_under_every_shell(torch, judge):
    said, scanned = torch
    assert "its flavor is cpu, but it gets CUDA wheels" in said
    assert "apt: [gcc, libc6-dev]" in said
    assert scanned.env["PATH"].startswith("/opt/ray/bin:")
    assert scanned.env["PATH"].endswith(f":/bin:{gpu.PROGRAMS}")
    assert scanned.env["LD_LIBRARY_PATH"] == gpu.LIBRARIES
    assert "NVIDIA_VISIBLE_DEVICES" not in scanned.env
    assert judge(gpu_driver, scanned).startswith("passed")


def test_an_image_that_misses_the_driver_is_rejected(torch, judge):
    _, scanned = torch
    assert judge(gpu_driver, scanned, Env=env_with(scanned, LD_LIBRARY_PATH="/opt/lib")) == (
        "failed: libcuda.so.1 of a driver at /usr/local/nvidia is not found with no shell"
    )
    assert judge(gpu_driver, scanned, {"etc/profile.d/.wh.zz-path.sh": ""}) == (
        "failed: nvidia-smi of a driver at /usr/local/nvidia is not found under bash -lc"
    )


def test_a_stub_that_hides_the_driver_is_rejected(torch, judge):
    _, scanned = torch
    library = next(path for path, _ in scanned.fs.files("/usr/lib") if path.endswith("/libutil.so.1"))
    stub = {"opt/stubs/libcuda.so.1": images.read(scanned.source.content, scanned.source.descriptor, library)}
    env = env_with(scanned, LD_LIBRARY_PATH=f"/opt/stubs:{gpu.LIBRARIES}")
    assert judge(gpu_driver, scanned, stub, Env=env).startswith("failed: the stub /opt/stubs/libcuda.so.1 hides")


def test_an_image_from_elsewhere_only_gets_a_warning(torch, judge):
    _, scanned = torch
    assert judge(gpu_driver, scanned, Labels={}, Env=env_with(scanned, LD_LIBRARY_PATH="")).startswith("warned")


def test_triton_without_a_compiler_is_rejected_unless_the_matrix_says_that_it_is_unused(torch, judge):
    _, scanned = torch
    assert judge(triton_compiler, scanned).startswith("failed: Triton calls a C compiler at run time, but there is no")
    assert judge(triton_compiler, scanned, expected={"test": {"skip_imports": ["triton"]}}).startswith("skipped")


@pytest.mark.long
def test_the_apt_line_gives_triton_its_compiler(torch, folder, tmp_path, native, judge):
    shutil.copytree(folder / "dockerfiles", tmp_path / "own/dockerfiles")
    said, scanned = built(tmp_path / "own", native, apt=["gcc", "libc6-dev"], env={"LD_LIBRARY_PATH": "/opt/my lib"})
    assert "Triton" not in said
    assert scanned.env["LD_LIBRARY_PATH"] == f"/opt/my lib:{gpu.LIBRARIES}"
    assert judge(triton_compiler, scanned).startswith("passed")
    without_headers = judge(triton_compiler, scanned, {"opt/ray/.wh.include": ""})
    assert without_headers.startswith("failed")
    assert "Python.h: No such file" in without_headers


def test_an_older_lock_gets_the_drivers_folders_when_it_is_converted(torch, folder, tmp_path):
    shutil.copytree(folder / "dockerfiles", tmp_path / "dockerfiles")
    matrix, generated = tiny_ray.write_matrix(tmp_path, {"pip": "torch"}), tmp_path / "dockerfiles" / RAY
    lock = json.loads((generated / "lock.json").read_text())
    del lock["resolved"]["nvidia_driver"], lock["generation"]
    (generated / "lock.json").write_text(json.dumps(lock | {"format": 3}))
    with tiny_ray.index(WHEELS):
        cli("lock", "--check", "-f", matrix, status=1)
        cli("lock", "-f", matrix)
        cli("render", "-f", matrix)
    assert gpu.DRIVER in (generated / "Dockerfile").read_text()
