"""The CI files against the habits of the real services. The images are made with no engine."""

import json
import shutil
from pathlib import Path

import pytest

from buildkit.commands.init import ci_files
from buildkit.state.project import Project
from buildkit.state.published import proof_tag
from tests.support import advisories, forge, images
from tests.support.advisories import Advisory
from tests.support.github import run_workflow
from tests.support.gitlab import run_pipeline
from tests.support.installed import rebuild, wheel
from tests.support.tools import cli, cli_json, locked_project, run

RELEASE_TAG = {"CI_COMMIT_TAG": "v1"}


@pytest.fixture
def checkout(tmp_path, registry, monkeypatch):
    """Makes a rendered project with the CI files of both services, and returns its matrix."""
    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)

    def make(more=""):
        matrix = locked_project(tmp_path / "work", more)
        for ci in ("github", "gitlab"):
            ci_files.write(matrix, ci)
        cli("render", "-f", matrix)
        return matrix

    return make


def tags(repository):
    return run("crane", "ls", repository, status=None).stdout.split()


def test_gitlab_pushes_a_proposal_with_its_own_token_and_not_the_jobs(tmp_path, checkout):
    with forge.serving(checkout().parent, tmp_path / "forge") as gitlab:
        gitlab.program("ray-buildkit", "echo moved >dockerfiles/moved.txt")
        gitlab.program("docker", "cat")
        sha, given = gitlab.push(), {"CI_COMMIT_BRANCH": "trunk", "CI_REGISTRY_IMAGE": "registry.example/team"}
        with pytest.raises(AssertionError, match="PROPOSAL_TOKEN: Set this CI/CD variable, and protect"):
            run_pipeline(gitlab, sha, "schedule", CI_COMMIT_REF_PROTECTED="false", **given)
        run_pipeline(gitlab, sha, "schedule", **given)
        assert gitlab.changed_on("ray-buildkit/patch") == ["dockerfiles/moved.txt"]


def test_gitlabs_release_believes_no_record_that_a_merge_request_could_have_left(tmp_path, checkout, prefix):
    matrix = checkout()
    untested = images.fill(Project(shutil.copytree(matrix.parent, tmp_path / "request") / "matrix.yaml"))
    cli("publish", "-f", tmp_path / "request/matrix.yaml", "--registry", f"{prefix}/aside")
    for receipt in untested.receipts.all():
        run("crane", "copy", f"{prefix}/aside/ray:2.61.0", f"{prefix}/ray:{proof_tag(receipt.fingerprint)}")
    with forge.serving(matrix.parent, tmp_path / "forge") as gitlab:
        gitlab.program("docker", '[ "$1" != login ] || exec cat\nexit 1\n')
        with pytest.raises(AssertionError, match="Docker"):  # it sets out to build, and finds no engine
            run_pipeline(gitlab, gitlab.push(), "push", CI_REGISTRY_IMAGE=prefix, **RELEASE_TAG)
    assert "2.61.0" not in tags(f"{prefix}/ray")


@pytest.mark.extended
@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_matrix_with_a_scan_section_publishes_no_vulnerable_image(tmp_path, checkout, prefix, monkeypatch, service):
    for name, value in advisories.write(tmp_path / "db", [Advisory("GHSA-idna", "python", "idna", "3.7")]).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RAY_BUILDKIT_CONDA_CHANNEL", (tmp_path / "none").as_uri())  # so that no fix is looked for
    matrix = checkout("scan: {fail_unfixed: false}\n")
    builder = shutil.copytree(matrix.parent, tmp_path / "builder")
    rebuild(Project(builder / "matrix.yaml"), wheel("idna", "3.6"))
    cli("publish", "--stage", "-f", builder / "matrix.yaml", "--registry", prefix)
    scanner = tmp_path / "scanner"
    scanner.mkdir()
    (scanner / "grype").write_text(f'#!/bin/sh\n[ "$2" = update ] || exec {shutil.which("grype")} "$@"\n')
    (scanner / "grype").chmod(0o755)
    with forge.serving(matrix.parent, tmp_path / "forge") as hub:
        hub.program("docker", '[ "$1" != login ] || exec cat\nexit 1\n')
        staged = f"mkdir .ray-buildkit && exec cp -r {builder}/.ray-buildkit/receipts .ray-buildkit"
        hub.toolkit(instead={"release": staged, "install-scanner": f"exec echo {scanner}"})
        sha = hub.push()
        with pytest.raises(AssertionError, match="GHSA-idna"):
            if service == "github":
                run_workflow(hub, "release.yml", sha, "push", "tags/v1", REGISTRY=prefix)
            else:
                run_pipeline(hub, sha, "push", CI_REGISTRY_IMAGE=prefix, **RELEASE_TAG)
    assert tags(f"{prefix}/ray") == []


@pytest.mark.extended
def test_the_scanner_that_ci_installs_runs(checkout):
    folder = Path(cli_json("install-scanner", "-f", checkout())["folder"])
    for name in ("grype", "syft"):
        assert json.loads(run(folder / name, "version", "-o", "json").stdout)["application"] == name
