"""Other builders than the sandbox's own: the container that the release workflow starts, and Docker 26.1."""

import json
import shutil

import pytest

from buildkit.state.project import Project
from buildkit.util.arch import ARCHITECTURES
from tests.support.builds import RAY, need_sandbox
from tests.support.tools import COMMAND, ROOT, cli, crane_list, locked_project, run


def test_a_docker_container_builder_gives_the_default_builders_digests(released, container_builder, tmp_path):
    copy = shutil.copytree(released.project.root, tmp_path / "copy", ignore=shutil.ignore_patterns(".ray-buildkit"))
    cli("build", RAY, "--builder", container_builder, "--no-cache", "-f", copy / "matrix.yaml")
    for arch in ARCHITECTURES:
        receipt = Project(copy / "matrix.yaml").receipts.get(f"{RAY}-{arch}")
        assert not [layer for layer in receipt.layers if "reused_from" in layer.annotations]
        assert receipt.image.digest == released.half(arch).digest
    assert "exec.cachemount" in run("docker", "buildx", "du", "--verbose", f"--builder={container_builder}").stdout


@pytest.mark.long
def test_docker_26_releases_ray_with_the_same_digest(tmp_path, prefix, native):
    need_sandbox()
    sandbox, oldest = ROOT / "scripts/sandbox", {"RAY_BUILDKIT_SANDBOX_STORE": "oldest"}
    old, new = (locked_project(tmp_path / name, f"architectures: {native}\n", f"{prefix}/{name}") for name in "ab")
    try:
        version = run(sandbox, "run", "docker", "version", "--format={{.Server.Version}}", env=oldest).stdout
        record = json.loads(run(sandbox, "run", *COMMAND, "release", "--json", "-f", old, env=oldest).stdout)
    finally:
        run(sandbox, "stop", env=oldest)
    assert version.startswith("26.1.")
    assert record["images"][0]["targets"][0]["smoke"] == "passed standard (native)"
    shutil.copytree(old.parent / "dockerfiles", new.parent / "dockerfiles", dirs_exist_ok=True)
    cli("release", "--level", "quick", "-f", new)
    tag = f"ray:2.61.0{'' if native == 'amd64' else '-aarch64'}"
    assert crane_list(f"{prefix}/a/{tag}") == crane_list(f"{prefix}/b/{tag}")
