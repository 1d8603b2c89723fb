"""The CI files that `init` writes, run in order with each job in a fresh clone."""

import json
import shutil

import pytest

from buildkit.commands.init import ci_files
from tests.support import apt, forge, images
from tests.support.builds import tiny_operator
from tests.support.github import run_workflow
from tests.support.gitlab import run_pipeline
from tests.support.tools import ROOT, cli, crane_list, edit, run

COLD = {"build": "--no-cache", "release": "--no-cache"}


def prepared(matrix, ci):
    """The folder, as a team commits it."""
    assert ci_files.write(matrix, ci).files
    cli("lock", "-f", matrix)
    cli("render", "-f", matrix)
    return matrix.parent


def tags(repository):
    return run("crane", "ls", repository, status=None).stdout.split()


def digest(reference):
    return run("crane", "digest", reference).stdout.strip()


def commit_of(reference):
    return json.loads(run("crane", "manifest", reference).stdout)["annotations"]["org.opencontainers.image.revision"]


@pytest.fixture
def suffix(native):
    return "" if native == "amd64" else "-aarch64"


@pytest.fixture
def push_base(store, prefix, native):
    return lambda issue: images.push(store, f"{prefix}/base:1", apt.derived(store, native, {"etc/issue": issue}))


def test_a_tag_is_released_by_native_jobs_and_a_pull_request_is_compared_with_it(tmp_path, prefix):
    work = prepared(tiny_operator(tmp_path / "work", "localhost:5000", more="provenance: false\n"), "github")
    with forge.serving(work, tmp_path / "forge") as github:
        sha = github.push()
        released = run_workflow(github, "release.yml", sha, "push", "tags/v1.0.0", REGISTRY=prefix)
        assert released.runners[1:3] == ["ubuntu-24.04", "ubuntu-24.04-arm"]
        reference, outputs = f"{prefix}/operator:v1.0.0", released.outputs["publish"]
        assert (outputs["digest"], outputs["image"]) == (digest(reference), f"{reference}@{digest(reference)}")
        assert commit_of(reference) == sha and sha in released.summary
        cli("release", "-f", work / "matrix.yaml", "--registry", f"{prefix}/alone")
        assert crane_list(f"{prefix}/alone/operator:v1.0.0") == crane_list(reference)

        before = {tag: digest(f"{prefix}/operator:{tag}") for tag in tags(f"{prefix}/operator")}
        edit(work / "matrix.yaml", "source: src", "source: src, labels: {team: search}")
        with pytest.raises(AssertionError, match="Run `ray-buildkit render`"):
            run_workflow(github, "pull-request.yml", github.push(), "pull_request", REGISTRY=prefix)
        cli("render", "-f", work / "matrix.yaml")
        tested = run_workflow(github, "pull-request.yml", github.push(), "pull_request", REGISTRY=prefix)
        assert all(f"| `team` | {arch} |  | `search` |" in tested.summary for arch in ("amd64", "arm64"))
        assert {tag: digest(f"{prefix}/operator:{tag}") for tag in tags(f"{prefix}/operator")} == before

        edit(work / "matrix.yaml", "localhost:5000", "registry.example/team")
        with pytest.raises(AssertionError, match="names another registry"):
            run_workflow(github, "release.yml", github.push(), "push", "tags/v1.0.0", REGISTRY=prefix)


@pytest.mark.long
@pytest.mark.parametrize("release", ["5d904ef", "9e0063e", "today"])
def test_each_releases_workflows_release_and_patch(tmp_path, prefix, native, suffix, push_base, release):
    more = f"architectures: {native}\nbase: {push_base('one')}\n"
    matrix = tiny_operator(tmp_path / "work", prefix, more=more)
    if release != "today":
        shutil.copytree(ROOT / f"tests/data/workflows-{release}", matrix.parent / ".github/workflows")
    with forge.serving(prepared(matrix, "github"), tmp_path / "forge") as github:
        sha, inputs = github.push(), {"dry_run": True, "qemu": True}
        dry = run_workflow(github, "release.yml", sha, "workflow_dispatch", inputs=inputs, REGISTRY=prefix)
        assert f"`latest{suffix}` new" in dry.summary and tags(f"{prefix}/operator") == []
        run_workflow(github, "release.yml", sha, "push", "tags/v1.0.0", REGISTRY=prefix)
        assert commit_of(f"{prefix}/operator:v1.0.0{suffix}") == sha
        if release == "5d904ef":  # it had no weekly patch
            return

        assert "propose" not in run_workflow(github, "patch.yml", sha, "schedule", REGISTRY=prefix).outputs
        push_base("two")
        for _ in range(2):
            run_workflow(github, "patch.yml", sha, "schedule", REGISTRY=prefix)
        calls = (github.top / "gh-calls").read_text().splitlines()
        assert [call for call in calls if call in ("pr create", "pr edit")] == ["pr create", "pr edit"]
        assert all(part in (github.top / "gh-body").read_text() for part in ("base_digest: sha256:", "What changes"))
        assert "dockerfiles/operator-v1.0.0/lock.json" in github.changed_on("ray-buildkit/patch")


@pytest.mark.long
def test_gitlab_tests_a_merge_request_releases_a_tag_and_proposes_a_patch(tmp_path, prefix, native, suffix, push_base):
    more = f"architectures: {native}\nbase: {push_base('one')}\n"
    work = prepared(tiny_operator(tmp_path / "work", "localhost:5000", more=more), "gitlab")
    with forge.serving(work, tmp_path / "forge") as gitlab:
        gitlab.program("docker", f'[ "$1" != login ] || exec cat\nexec {shutil.which("docker")} "$@"\n')
        sha, given = gitlab.push(), {"CI_REGISTRY_IMAGE": prefix}
        jobs = run_pipeline(gitlab, sha, "merge_request_event", **given)
        assert list(jobs) == ["images-test"] and tags(f"{prefix}/operator") == []
        assert "no published version" in (jobs["images-test"] / "diff.md").read_text()
        assert run_pipeline(gitlab, sha, "push", CI_COMMIT_BRANCH="trunk", **given) == {}

        jobs = run_pipeline(gitlab, sha, "push", CI_COMMIT_TAG="v1.0.0", **given)
        reference = f"{prefix}/operator:v1.0.0{suffix}"
        assert f"DIGEST={digest(reference)}\n" in (jobs["images-publish"] / "images.env").read_text()
        assert commit_of(reference) == sha

        run_pipeline(gitlab, sha, "schedule", CI_COMMIT_BRANCH="trunk", **given)
        assert not run("git", "-C", gitlab.origin, "branch", "--list", "ray-buildkit/*").stdout
        push_base("two")
        run_pipeline(gitlab, sha, "schedule", CI_COMMIT_BRANCH="trunk", **given)
        assert "=merge_request.create" in (gitlab.top / "push-options").read_text()
        jobs = run_pipeline(gitlab, gitlab.merge("ray-buildkit/patch"), "merge_request_event", **given)
        assert "What changes" in (jobs["images-test"] / "diff.md").read_text()


@pytest.mark.long
def test_an_apps_life_from_a_pull_request_to_a_patch(tmp_path, prefix, native, suffix, push_base):
    """No job that passes takes a layer from the builder's cache. Only the sound pull request goes beyond `quick`."""
    work = tmp_path / "work"
    shutil.copytree(ROOT / "examples/app", work, ignore=shutil.ignore_patterns(".ray-buildkit", "dockerfiles"))
    (work / "deploy").mkdir()
    (work / "deploy/values.yaml").write_text(f"image:\n  repository: {prefix}/greeter\n  tag: old\n")
    (work / "matrix.yaml").write_text(
        f"registry: {prefix}\narchitectures: {native}\nbase: {push_base('one')}\n"
        "apps:\n  greeter: {ray: 2.61.0, python: 3.12, serve: 'greeter.api:app', deploy: deploy}\n"
    )
    ci_files.write(work / "matrix.yaml", "gitlab")
    with forge.serving(prepared(work / "matrix.yaml", "github"), tmp_path / "forge") as hub:
        quick = "--level quick"
        hub.toolkit(smoke=quick)
        with pytest.raises(AssertionError, match="token-required"):
            run_workflow(hub, "pull-request.yml", hub.push(), "pull_request", REGISTRY=prefix)
        token = "{name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: ray, key: token}}}"
        edit(work / "deploy/values.yaml", "image:", f"common:\n  containerEnv: [{token}]\nimage:")

        hub.toolkit(**COLD)
        sha, repository = hub.push(), f"{prefix}/greeter"
        tested = run_workflow(hub, "pull-request.yml", sha, "pull_request", REGISTRY=prefix)
        assert "no published version" in tested.summary and tags(repository) == []

        hub.toolkit(build="--no-cache", release=f"--no-cache {quick}", smoke=quick, publish=quick)
        pushed = run_workflow(hub, "release.yml", sha, "push", REGISTRY=prefix).outputs["publish"]
        assert tags(repository) == [f"sha-{sha}{suffix}"]
        assert pushed["digest"] == digest(f"{repository}:sha-{sha}{suffix}")
        assert hub.changed_on("ray-buildkit/pin") == ["deploy/values.yaml"]
        assert pushed["digest"] in run("git", "-C", hub.origin, "show", "ray-buildkit/pin").stdout

        # GitLab's jobs build that commit again and get the published digest. A tag then releases the very same image.
        hub.program("docker", f'[ "$1" != login ] || exec cat\nexec {shutil.which("docker")} "$@"\n')
        jobs = run_pipeline(hub, sha, "push", CI_COMMIT_BRANCH="trunk", CI_REGISTRY_IMAGE=prefix)
        assert pushed["digest"] in (jobs["images-publish"] / ".proposal/changes.diff").read_text()
        run_workflow(hub, "release.yml", sha, "push", "tags/v0.1.0", REGISTRY=prefix)
        assert crane_list(f"{repository}:0.1.0{suffix}") == crane_list(pushed["image"])
        jobs = run_pipeline(hub, sha, "push", CI_COMMIT_TAG="v0.1.0", CI_REGISTRY_IMAGE=prefix)
        assert "0.1.0" in run("git", "-C", hub.origin, "show", "ray-buildkit/pin").stdout
        assert "=merge_request.create" in (hub.top / "push-options").read_text()

        push_base("two")
        run_workflow(hub, "patch.yml", sha, "schedule", REGISTRY=prefix)
        assert "What changes in app-greeter" in (hub.top / "gh-body").read_text()
        hub.merge("ray-buildkit/patch")
        assert f"0.1.0-r1{suffix}" in cli("plan", "-f", work / "matrix.yaml", "--json").stdout
