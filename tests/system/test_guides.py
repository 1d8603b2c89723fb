"""The commands of the guides do what the guides say."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.git import commit
from tests.support.manual import blocks, commands
from tests.support.tools import ROOT, cli_json, crane_list, edit, run


@pytest.fixture
def follow(tmp_path, prefix, native, monkeypatch):
    """Run a guide's commands in order, against the test's registry, and yield each once it has run."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", prefix)

    def lines(guide, *out_of_reach):
        for line in commands(ROOT / "docs" / guide):
            if not any(words in line for words in out_of_reach):
                ours = line.replace("registry.example", prefix).replace("--arch arm64", f"--arch {native}")
                said = run("bash", "-ec", ours).stdout
                yield line.partition("#")[0].strip(), said

    return lines


def follow_the_first_guide(follow, ray, arch):
    for line, _ in follow("first-release.md", "docker login"):
        if line == "ray-buildkit init":
            edit(Path("matrix.yaml"), "2.61.0", ray)
            edit(Path("matrix.yaml"), "[amd64, arm64]", f"[{arch}]")


def test_the_first_guide_publishes_one_image_to_two_registries(follow, prefix, native):
    follow_the_first_guide(follow, "2.61.0", native)
    tag = f"2.61.0{'' if native == 'amd64' else '-aarch64'}"
    assert list(crane_list(f"{prefix}/ray:{tag}")) == [native]
    assert crane_list(f"{prefix}/team/ray:{tag}") == crane_list(f"{prefix}/ray:{tag}")
    assert Path(".ray-buildkit/release/report.html").exists()


@pytest.mark.long
def test_a_first_release_of_an_old_ray_then_ci_a_patch_and_a_roll_back(follow, prefix, native):
    follow_the_first_guide(follow, "2.44.1", native)

    def held(revision="", repository=f"{prefix}/ray"):
        return crane_list(f"{repository}:2.44.1{revision}{'' if native == 'amd64' else '-aarch64'}")

    first = held()
    assert held(repository=f"{prefix}/team/ray") == first
    for line, _ in follow("ci.md"):
        if "--stage" in line:
            shutil.copytree(".ray-buildkit/receipts", "receipts")
    assert f"IMAGE={prefix}/ray:2.44.1" in Path("images.env").read_text()
    assert len(list(follow("releasing.md"))) == 4 and held() == first
    commit(Path.cwd())

    for line, said in follow("patching.md"):
        if "--upgrade-package" in line:
            assert "nothing moved" in said
        elif "outdated" in line:
            assert "aiohttp" in said and "urllib3" in said
        elif line == "ray-buildkit release" and "-r1" in said:
            assert held("-r0") == first != held("-r1") == held()
            assert cli_json("patch")["patched"] == {}
            commit(Path.cwd())
    assert held() == held("-r2") == first != held("-r1")


@pytest.mark.long
def test_an_application_is_released_and_its_file_passes_check(follow, prefix, native):
    shutil.copytree(
        ROOT / "examples/app",
        ".",
        ignore=shutil.ignore_patterns("matrix.*", ".ray-buildkit", "dockerfiles"),
        dirs_exist_ok=True,
    )
    for line, _ in follow("apps.md", "kubectl"):
        if line == "ray-buildkit init":
            # The example has no extras and no groups.
            shown = re.sub(r" +project_\w+:.*\n", "", blocks(ROOT / "docs/apps.md", "yaml")[0])
            Path("matrix.yaml").write_text(f"architectures: {native}\n{shown}    ray: 2.61.0\n")
    assert list(crane_list(f"{prefix}/greeter:0.1.0{'' if native == 'amd64' else '-aarch64'}")) == [native]
