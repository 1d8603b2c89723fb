"""The CI files are made from the matrix, and hold only what the project uses."""

import re
import runpy
import shutil
import subprocess

import pytest

from buildkit.commands.init import ci_files
from buildkit.commands.init.ci_files import toolkit
from tests.support.ci_projects import APP, ECR, EVERYTHING, GAR, RAY, REGISTRIES, SOURCE, parsed, project
from tests.support.git import commit
from tests.support.github import cancelled_runs
from tests.support.packages import put
from tests.support.tools import ROOT, run


@pytest.fixture(autouse=True)
def _installed_from_git(monkeypatch):
    monkeypatch.setattr(toolkit, "source", lambda: toolkit.Source(SOURCE))


def written(matrix, ci=None):
    """Each CI file's text, by its name."""
    return {path.name: path.read_text() for path in ci_files.write(matrix, ci).files if path.suffix == ".yml"}


def test_this_repositorys_workflows_are_current():
    for path, text in runpy.run_path(ROOT / "scripts/own_workflows.py")["workflows"]().items():
        assert path.read_text() == text, "run `make generate`"


@pytest.mark.parametrize("ci", ["github", "gitlab"])
def test_nothing_is_there_that_the_project_does_not_use(tmp_path, ci):
    text = "".join(written(project(tmp_path / "app", "architectures: amd64\n" + APP), ci).values())
    for word in ("operator", "qemu", "arm64", "ghcr", "aws", "google", "uv_index", "hf_token", "buildkit pin", "app-*"):
        assert word not in text.lower()
    assert "scan" not in text and "--stage --force" not in text
    assert SOURCE in text and "RAY_BUILDKIT_REGISTRY" not in text
    text = "".join(written(project(tmp_path / "ray", RAY), ci).values())
    assert "--tag" not in text and "--project" not in text and "sha-" not in text


@pytest.mark.parametrize("registry", REGISTRIES)
def test_a_pull_request_needs_no_secret_and_may_write_nothing(tmp_path, registry):
    text = written(project(tmp_path, registry=registry))["pull-request.yml"]
    assert "secrets." not in text and "AWS_ROLE_ARN" not in text and "GCP_SERVICE_ACCOUNT" not in text
    rights = {right for job in parsed(text)["jobs"].values() for right in job["permissions"].items()}
    assert rights <= {("contents", "read"), ("packages", "read"), ("id-token", "write")}


def test_secrets_reach_only_the_steps_that_build_and_test(tmp_path):
    expected = {"API_KEY", "FILES_KEY", "HF_TOKEN", "UV_INDEX_OUR_TEAM_USERNAME", "UV_INDEX_OUR_TEAM_PASSWORD"}
    for text in written(project(tmp_path, EVERYTHING, "ghcr.io/team")).values():
        steps = [step for job in parsed(text)["jobs"].values() for step in job["steps"]]
        (step,) = (step for step in steps if "secrets." in str(step))
        assert {name for name, value in step["env"].items() if value == f"${{{{ secrets.{name} }}}}"} == expected
        assert text.count("secrets.") == len(expected)


@pytest.mark.parametrize(
    ("name", "text", "index"),
    [
        ("pyproject.toml", '[[tool.uv.index]]\nname = "corp"\nurl = "https://a.example/s"\ndefault = true', "CORP"),
        ("uv.toml", '[[index]]\nname = "corp"\nurl = "https://a.example/simple"', "CORP"),
        ("matrix.yaml", "indexes: {python: 'https://a.example/simple'}", "DEFAULT"),
    ],
)
def test_an_index_gets_its_login_wherever_it_is_named(tmp_path, name, text, index):
    matrix = project(tmp_path)
    with (tmp_path / name).open("a") as out:
        out.write(text)
    assert f"secrets.UV_INDEX_{index}_PASSWORD" in written(matrix)["pull-request.yml"]


@pytest.mark.parametrize(
    ("registry", "github", "gitlab"),
    [
        (ECR, "aws-region: eu-west-1", "get-login-password --region eu-west-1"),
        (GAR, "username: oauth2accesstoken", "--password-stdin europe-west4-docker.pkg.dev"),
    ],
)
def test_ecr_and_artifact_registry_need_no_password(tmp_path, registry, github, gitlab):
    matrix = project(tmp_path, registry=registry)
    workflow, pipeline = written(matrix, "github")["release.yml"], written(matrix, "gitlab")[".gitlab-ci.yml"]
    assert github in workflow and "id-token: write" in workflow and "secrets." not in workflow
    assert gitlab in pipeline and "id_tokens" in pipeline and "REGISTRY_PASSWORD" not in pipeline


def test_a_job_gets_what_the_checkout_and_the_deploy_files_need(tmp_path):
    matrix = project(tmp_path, APP + "    deploy: deploy\n")
    (tmp_path / "deploy/kustomization.yaml").touch()
    (tmp_path / ".gitmodules").touch()
    (tmp_path / "poetry.lock").touch()
    (tmp_path / ".gitattributes").write_text("*.bin filter=lfs\n")
    workflow, pipeline = written(matrix, "github")["patch.yml"], written(matrix, "gitlab")[".gitlab-ci.yml"]
    assert all(words in workflow for words in ("submodules: recursive", "lfs: true", "--include=poetry.lock"))
    assert all(words in pipeline for words in ("GIT_SUBMODULE_STRATEGY", " kubectl git-lfs", "--include=poetry.lock"))


@pytest.mark.parametrize(
    ("deploy", "needs_kubectl"),
    [(None, False), ("values.yaml", False), ("deploy", True), ("deploy/kustomization.yaml", True)],
)
def test_every_job_of_a_pull_request_checks_the_deploy_files_and_can_read_them(tmp_path, deploy, needs_kubectl):
    matrix = project(tmp_path, APP + (f"    deploy: {deploy}\n" if deploy else ""))
    (tmp_path / "deploy/kustomization.yaml").touch()
    steps = parsed(written(matrix, "github")["pull-request.yml"])["jobs"]["test"]["steps"]
    conditions = [step.get("if") for step in steps if "--deploy" in step.get("run", "")]
    assert conditions == ([None] if deploy else [])
    pipeline = written(matrix, "gitlab")[".gitlab-ci.yml"]
    assert ("--deploy" in pipeline, " kubectl" in pipeline) == (bool(deploy), needs_kubectl)


@pytest.mark.parametrize(
    ("deploy", "needs_helm"), [("values.yaml", False), ("deploy/values.yaml", True), ("[{chart: deploy}]", True)]
)
def test_gitlabs_jobs_install_helm_for_a_chart(tmp_path, deploy, needs_helm):
    matrix = project(tmp_path, f"{APP}    deploy: {deploy}\n")
    for name in ("values.yaml", "deploy/values.yaml", "deploy/Chart.yaml"):
        (tmp_path / name).touch()
    pipeline = written(matrix, "gitlab")[".gitlab-ci.yml"]
    assert ("get.helm.sh" in str(parsed(pipeline))) == needs_helm


def test_github_cancels_no_release_that_is_waiting(tmp_path):
    written(project(tmp_path))
    merges = [{"ref": "refs/heads/main", "sha": sha, "event_name": "push"} for sha in "abc"]
    events = [*merges, merges[-1] | {"event_name": "workflow_dispatch"}]
    assert cancelled_runs(tmp_path / ".github/workflows/release.yml", events) == []
    assert cancelled_runs(tmp_path / ".github/workflows/pull-request.yml", events) == merges


@pytest.mark.parametrize(
    ("ci", "registry", "said"),
    [
        ("github", "ghcr.io/team", {"Manage Actions access"}),
        ("github", "localhost:5000", {"Manage Actions access"}),
        ("github", ECR, set()),
        ("gitlab", "ghcr.io/team", {"Protect the tags v*", "/certs/client"}),
    ],
)
def test_init_says_what_the_service_needs(tmp_path, ci, registry, said):
    notes = " ".join(ci_files.write(project(tmp_path, registry=registry), ci).notes)
    assert {each for each in ("Manage Actions access", "Protect the tags v*", "/certs/client") if each in notes} == said


def test_the_builder_keeps_the_event_out_of_provenance(tmp_path):
    for text in written(project(tmp_path)).values():
        steps = [step for job in parsed(text)["jobs"].values() for step in job["steps"]]
        (builder,) = (step for step in steps if "setup-buildx" in step.get("uses", ""))
        assert builder["with"]["driver-opts"] == "provenance-add-gha=false"


@pytest.mark.parametrize(
    ("remote", "ci", "names"),
    [
        (None, None, set(ci_files.WORKFLOWS)),
        ("git@git.example:gitlab/shop.git", None, set(ci_files.WORKFLOWS)),
        ("git@gitlab.corp.example:team/shop.git", None, {".gitlab-ci.yml"}),
        ("https://gitlab.corp.example/team/shop.git", "github", set(ci_files.WORKFLOWS)),
        (None, "none", set()),
    ],
)
def test_the_default_follows_the_remote(tmp_path, remote, ci, names):
    assert written(project(tmp_path, remote=remote), ci).keys() == names


def test_a_merged_pin_starts_no_release_but_the_code_does(tmp_path):
    trigger = parsed(written(project(tmp_path / "a", EVERYTHING, remote="git@git.example:a"))["release.yml"])["on"]
    assert trigger["push"] == {"branches": ["trunk"], "tags": ["v*"], "paths-ignore": ["deploy/**", "values.yaml"]}
    assert "paths-ignore" not in written(project(tmp_path / "b", APP + "    deploy: .\n"))["release.yml"]


def test_a_matrix_in_a_subfolder_gets_its_workflows_at_the_top(tmp_path):
    matrix = project(tmp_path / "services/shop")
    commit(tmp_path)
    assert set(written(matrix)) == {f"services-shop-{name}" for name in ci_files.WORKFLOWS}
    text = (tmp_path / ".github/workflows/services-shop-release.yml").read_text()
    calls = [line for line in text.splitlines() if " ray-buildkit " in line]
    assert calls and all("-f services/shop/matrix.yaml" in call for call in calls)
    assert "-f" not in (matrix.parent / "Makefile").read_text().replace("set -f", "")


def test_a_projects_own_ci_files_are_kept_and_ours_go_beside_them(tmp_path):
    matrix, theirs = project(tmp_path), [tmp_path / ".github/workflows/release.yml", tmp_path / ".gitlab-ci.yml"]
    theirs[0].parent.mkdir(parents=True)
    for path in theirs:
        path.write_text("mine")
    assert "ray-buildkit-release.yml" in written(matrix, "github")
    assert "include: .gitlab/ray-buildkit.yml" in ci_files.write(matrix, "gitlab").notes[0]
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    again = ci_files.write(matrix)
    assert not any(again.files.values()) and not again.notes


def test_the_workflows_of_an_earlier_release_are_kept_and_named(tmp_path):
    matrix, old = project(tmp_path), ROOT / "tests/data/workflows-9e0063e"
    shutil.copytree(old, tmp_path / ".github/workflows")
    result = ci_files.write(matrix)
    assert [path.name for path, is_new in result.files.items() if is_new and path.suffix] == ["pull-request.yml"]
    assert (tmp_path / ".github/workflows/release.yml").read_text() == (old / "release.yml").read_text()
    assert len([note for note in result.notes if "delete it and run init again" in note]) == 2


@pytest.mark.parametrize(("matrix", "cause"), [("ray: [", "matrix.yaml:"), (APP + "    deploy: a$b\n", "'$'")])
def test_a_matrix_that_cannot_be_used_gets_a_note_and_no_file(tmp_path, matrix, cause):
    (tmp_path / "a$b").mkdir()
    result = ci_files.write(project(tmp_path, matrix))
    assert result.files == {} and cause in result.notes[0]
    assert not (tmp_path / ".github").exists()


def test_the_weekly_patch_proposes_the_lock_of_pixi_and_jobs_get_the_login_of_an_environments_index(tmp_path):
    matrix = project(tmp_path, f"{APP}  maps: {{project: maps, ray: 2.61.0, version: '1'}}\n")
    manifest = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64", "linux-aarch64"]\n'
    index = "https://pypi.example/simple"
    environment = f"dependencies: [gdal, pip: ['--extra-index-url {index}', own]]"
    put(tmp_path, {"maps/pixi.toml": manifest, "environment.yml": environment})
    patch = written(matrix, "github")["patch.yml"]
    assert "--include=maps/pixi.lock " in patch
    assert re.search(r"UV_INDEX_\w+_PASSWORD", patch)


@pytest.mark.parametrize("own", [b"", b"*.png binary", b"\xef\xbb\xbf* text=auto\r\n"])
def test_a_review_folds_what_is_generated_and_shows_the_locks(tmp_path, own):
    matrix = project(tmp_path, RAY + APP, remote="git@git.example:shop")
    (tmp_path / ".gitattributes").write_bytes(own)
    assert [ci_files.write(matrix, "none").files[tmp_path / ".gitattributes"] for _ in range(2)] == [True, False]
    assert (tmp_path / ".gitattributes").read_bytes().startswith(own)

    def folded(*names):
        said = run("git", "check-attr", "linguist-generated", "gitlab-generated", "--", *names, cwd=tmp_path).stdout
        return {line.endswith(": set") for line in said.splitlines()}

    assert folded("dockerfiles/steps/seal.py", "dockerfiles/steps/tools.txt") == {True}
    generated = ("Dockerfile", "generated.json")
    for folder in ("dockerfiles/app-shop", "dockerfiles/ray-2.61.0-py312-cpu"):
        assert folded(*(f"{folder}/{name}" for name in generated)) == {True}
        assert folded(f"{folder}/lock.json", f"{folder}/requirements-extra.txt") == {False}
    assert folded("dockerfiles/dev/Dockerfile", "matrix.yaml", "a.png") == {False}


@pytest.mark.parametrize("arch", ["amd64", "arm64", "riscv64"])
def test_gitlabs_jobs_refuse_a_helm_with_another_checksum(tmp_path, arch):
    matrix = project(tmp_path, f"{APP}    deploy: [{{chart: deploy}}]\n")
    jobs = parsed(written(matrix, "gitlab")[".gitlab-ci.yml"]).values()
    (script,) = (step for job in jobs for step in job.get("before_script", ()) if "get.helm.sh" in step)
    stand_ins = f"dpkg() {{ echo {arch}; }}; curl() {{ echo other >/tmp/helm.tgz; }}; tar() {{ echo unpacked; }}\n"
    command = ["bash", "-c", (stand_ins + script).replace("/tmp/", f"{tmp_path}/")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "unpacked" in done.stdout) == (1, False)
