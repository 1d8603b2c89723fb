"""Every command takes the same build for the current one, and finds its bytes in the store or in the registry."""

import shutil

import pytest
import requests

from buildkit.registry.transport import Retries
from buildkit.state.current import Builds, NotBuilt
from buildkit.state.project import Project
from tests.support import images
from tests.support.tools import cli, cli_json, locked_project

RAY = "ray-2.61.0-py312-cpu"


@pytest.fixture
def with_a_file(tmp_path, prefix, registry, monkeypatch):
    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.txt").write_text("first")
    (tmp_path / "crds").mkdir()
    (tmp_path / "crds/one.yaml").write_text("kind: CustomResourceDefinition\n")
    path = locked_project(tmp_path, "  files: {settings.txt: /etc/settings.txt}\n", prefix)
    cli("render")
    return images.fill(Project(path))


@pytest.mark.parametrize(
    "command",
    [["audit", RAY], ["diff", RAY, RAY], ["e2e", RAY, "--operator-image", "operator.invalid/x:1", "--chart", "crds"]],
    ids=lambda command: command[0],
)
def test_no_command_takes_the_build_from_before_an_edit(with_a_file, tmp_path, command):
    (tmp_path / "settings.txt").write_text("edited")
    said = cli(*command, status=2).stderr
    assert "was built from other inputs" in said
    assert f"ray-buildkit build {RAY}" in said


@pytest.mark.parametrize("state", ["receipts alone", "nothing"])
def test_a_build_that_only_the_registry_has_is_read_from_there(project, state):
    cli("publish")
    before = cli_json("audit", RAY, status=1)["results"]
    shutil.rmtree(project.state)
    if state == "receipts alone":
        cli("release")
    assert not list(project.store.root.glob("blobs/*/*"))
    after = cli_json("audit", RAY, status=1)["results"]
    assert [(each["check"], each["detail"]) for each in after] == [(each["check"], each["detail"]) for each in before]
    assert "the same image" in cli("diff", RAY, f"{project.matrix.registry}/ray:2.61.0").stdout


def test_an_architecture_with_no_current_build_is_named(project):
    project.receipts.remove(f"{RAY}-arm64")
    assert f"{RAY}-arm64 is not built" in cli("diff", RAY, RAY).stderr


def test_an_audit_does_not_pass_over_an_architecture_that_is_not_built(project):
    def not_audited(*words):
        results = cli_json("audit", *words, status=1)["results"]
        return [(each["target"], each["reason"]) for each in results if each["check"] == "audit"]

    project.receipts.remove(f"{RAY}-arm64")
    assert not_audited(RAY) == [(f"{RAY}-arm64", "could not run")]
    assert not_audited(RAY, "--arch", "amd64") == not_audited(f"{RAY}-amd64") == []


@pytest.mark.parametrize("state", ["receipts alone", "nothing"])
@pytest.mark.parametrize("lost", ["manifest", "layer"])
def test_a_build_that_the_registry_has_lost_a_part_of_is_not_current(project, prefix, lost, state, monkeypatch):
    monkeypatch.setattr(Retries, "patience", 0.1)
    cli("publish")
    damaged, whole = project.plan.select()
    receipt = project.receipts.get(damaged.id)
    gone = f"manifests/{receipt.image.digest}" if lost == "manifest" else f"blobs/{receipt.layers[0].digest}"
    requests.delete(f"http://{prefix.replace('/', '/v2/')}/ray/{gone}", timeout=10).raise_for_status()
    shutil.rmtree(project.state if state == "nothing" else project.store.root)

    builds = Builds(Project(project.file.path))
    assert builds.current(damaged) is None
    assert builds.require(whole).content is builds.repository(whole.image)
    with pytest.raises(NotBuilt, match="no whole build"):
        builds.require(damaged)
