"""The workflows and scripts: linted, and the release workflow's own commands run as separate jobs."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support import apt, images
from tests.support.builds import tiny_operator
from tests.support.git import commit
from tests.support.tools import ROOT, cli, crane_list, program, run

WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))
RELEASE = YAML(typ="safe").load(ROOT / ".github/workflows/release.yml")
PATCH = YAML(typ="safe").load(ROOT / ".github/workflows/patch.yml")
# GitHub is out of reach. This keeps each call and the last body, and knows of a pull request once one was made.
GH = """#!/bin/bash
cd "$(dirname "$0")"; echo "$1 $2" >>calls
case $2 in
  list) ! grep -q create calls || echo 1 ;;
  create | edit) cp "${@: -1}" body ;;
esac
"""


def test_no_expression_is_pasted_into_a_shell_line():
    steps = [
        step for path in WORKFLOWS for job in YAML(typ="safe").load(path)["jobs"].values() for step in job["steps"]
    ]
    assert steps
    assert not [step for step in steps if "${{" in step.get("run", "")]


def test_the_builder_keeps_the_event_out_of_provenance():
    (builder,) = (step for step in RELEASE["jobs"]["build"]["steps"] if "setup-buildx" in step.get("uses", ""))
    assert "provenance-add-gha=false" in builder["with"]["driver-opts"].split()


@pytest.mark.services
def test_actionlint_zizmor_and_shellcheck():
    run(program("actionlint"), *WORKFLOWS)
    run(program("zizmor"), "--offline", "--persona=pedantic", *WORKFLOWS)
    scripts = ["sandbox", "base-image", "make-venv", "with-test-programs"]
    run(program("shellcheck"), "--external-sources", ".ci/run", *(f"scripts/{name}" for name in scripts), cwd=ROOT)
    run("shellcheck", "--shell=sh", "--severity=warning", *(ROOT / "buildkit/templates/steps").glob("*.sh"))


def run_job(name, checkout, folder, receipts=(), workflow=RELEASE, **env):
    """A job's shell steps, but for installing, in a checkout of its own."""
    shutil.copytree(checkout, folder)
    for index, source in enumerate(receipts):
        shutil.copytree(source, folder / "receipts" / str(index))
    env |= {"GITHUB_OUTPUT": str(folder / "output"), "GITHUB_STEP_SUMMARY": str(folder / "summary")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for step in workflow["jobs"][name]["steps"]:
        if "run" in step and step["name"] != "Install":
            assert env.keys() >= step.get("env", {}).keys()
            run("bash", "-eo", "pipefail", "-c", step["run"], cwd=folder, env=env)
    return folder


def run_workflow(checkout, top, registry, **inputs):
    env = dict.fromkeys(RELEASE["env"], "") | {"RUNNERS": "native", "RAY_BUILDKIT_REGISTRY": registry, **inputs}
    planned = (run_job("plan", checkout, top / "plan", **env) / "output").read_text()
    jobs = json.loads(planned.removeprefix("matrix="))["include"]
    folders = [run_job("build", checkout, top / job["id"], **env, ID=job["id"]) for job in jobs]
    upload = next(step for step in RELEASE["jobs"]["build"]["steps"] if "receipts" in str(step.get("with")))
    final = run_job(
        "publish", checkout, top / "publish", [folder / upload["with"]["path"] for folder in folders], **env
    )
    return jobs, (final / "summary").read_text()


@pytest.mark.services
@pytest.mark.engine
def test_the_jobs_give_the_lists_that_release_gives(tmp_path, prefix, engine):
    checkout = tiny_operator(tmp_path / "checkout", "localhost:5000", more="provenance: false\n").parent

    jobs, summary = run_workflow(checkout, tmp_path / "dry", f"{prefix}/jobs", DRY_RUN="yes", RUNNERS="qemu")
    assert jobs == [{"id": "operator-v1.0.0", "runner": "ubuntu-24.04"}]
    assert "`latest` new" in summary
    assert run("crane", "ls", f"{prefix}/jobs/operator", status=1).stdout == ""

    jobs, summary = run_workflow(checkout, tmp_path / "real", f"{prefix}/jobs")
    assert [job["runner"] for job in jobs] == ["ubuntu-24.04", "ubuntu-24.04-arm"]
    assert run("crane", "ls", f"{prefix}/jobs/build-cache").stdout.split() == [job["id"] for job in jobs]
    cli("release", "-f", checkout / "matrix.yaml", "--registry", f"{prefix}/alone")
    for tag in ("v1.0.0", "latest", "v1.0.0-aarch64", "latest-aarch64"):
        assert crane_list(f"{prefix}/jobs/operator:{tag}")
        assert len({run("crane", "digest", f"{prefix}/{way}/operator:{tag}").stdout for way in ("jobs", "alone")}) == 1


@pytest.mark.services
@pytest.mark.engine
@pytest.mark.long
def test_the_weekly_jobs_propose_a_patch_only_when_there_is_one(tmp_path, prefix, store, native, monkeypatch):
    def push_base(issue):
        return images.push(store, f"{prefix}/base:1", apt.derived(store, native, {"etc/issue": issue}))

    def week(number):
        temp = tmp_path / f"temp-{number}"
        env = dict.fromkeys(PATCH["env"], "") | {"RAY_BUILDKIT_REGISTRY": prefix, "RUNNER_TEMP": str(temp)}
        env |= {"BRANCH": PATCH["env"]["BRANCH"], "GH_TOKEN": "token", "workflow": PATCH}
        output = run_job("patch", checkout, tmp_path / f"patch-{number}", **env) / "output"
        if output.exists():
            run_job("propose", checkout, tmp_path / f"propose-{number}", **env)
        return output.exists()

    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    more = f"architectures: {native}\nbase: {push_base('one')}\n"
    checkout, origin = tiny_operator(tmp_path / "checkout", prefix, more=more).parent, tmp_path / "origin.git"
    cli("release", "-f", checkout / "matrix.yaml")
    shutil.rmtree(checkout / ".ray-buildkit")
    commit(checkout)
    run("git", "clone", "--bare", checkout, origin)
    run("git", "-C", checkout, "remote", "add", "origin", origin)

    assert not week(1)
    push_base("two")
    assert week(2)
    assert (tmp_path / "calls").read_text().splitlines() == ["auth setup-git", "pr list", "pr create"]
    assert all(part in (tmp_path / "body").read_text() for part in ("    base_digest: sha256:", "passed standard"))
    changed = run("git", "-C", origin, "diff", "--name-only", "trunk", PATCH["env"]["BRANCH"]).stdout.split()
    assert changed == [f"dockerfiles/operator-v1.0.0/{name}" for name in ("Dockerfile", "lock.json")]
    env = {"BRANCH": PATCH["env"]["BRANCH"], "GH_TOKEN": "token", "RUNNER_TEMP": str(tmp_path / "temp-2")}
    run_job("propose", checkout, tmp_path / "again", workflow=PATCH, **env)
    assert (tmp_path / "calls").read_text().endswith("pr edit\n")
