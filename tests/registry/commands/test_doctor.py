"""The flags of `doctor` change what it examines. The engine and the package indexes are stand-ins."""

from types import SimpleNamespace

import pytest

from buildkit.commands import doctor
from tests.support.tools import cli_json


@pytest.fixture
def examined(tmp_path, monkeypatch):
    """The results by check, on an amd64 machine with no matrix, whose engine cannot run arm64."""
    monkeypatch.chdir(tmp_path)
    info = SimpleNamespace(version="28.0", arch="amd64", cpus=2, memory=8e9, root=tmp_path, containerd_store=True)
    vars(info).update(remapped=False, limits_memory=True, limits_cpu=True)
    engine = SimpleNamespace(info=info, buildx_version="0.29", driver="docker", exports_oci=True, runnable={"amd64"})
    monkeypatch.setattr(doctor, "Engine", lambda builder: engine)
    monkeypatch.setattr("buildkit.release.preflight._BINFMT", tmp_path)
    monkeypatch.setattr("buildkit.lock.python.ray_releases.RayIndex.releases", lambda self: [])
    monkeypatch.setattr("buildkit.lock.conda.Conda.releases", lambda self, name, arch: ["3.12"])

    def results(*words, status):
        return {result["check"]: result for result in cli_json("doctor", *words, status=status)["results"]}

    return results


def test_only_the_other_architecture_needs_qemu(examined):
    assert examined("--arch", "arm64", status=3)["qemu"]["status"] == "failed"
    native = examined("--arch", "amd64", status=0)
    assert (native["qemu"]["reason"], native["conda-channel"]["detail"]) == ("does not apply", "1 Pythons for amd64")


def test_a_channel_without_python_fails(examined, monkeypatch):
    monkeypatch.setattr("buildkit.lock.conda.Conda.releases", lambda self, name, arch: [])
    assert examined("--arch", "amd64", status=3)["conda-channel"]["status"] == "failed"


def test_a_registry_is_examined_without_a_matrix(examined, prefix):
    assert examined("--arch", "amd64", "--registry", prefix, status=0)["registry"]["status"] == "passed"
    assert examined("--arch", "amd64", "--registry", f"{prefix}/Upper", status=3)["registry"]["status"] == "failed"
