"""`pin` writes only a digest that the registry holds, and that is the tested build of this checkout."""

import shutil
from pathlib import Path

import pytest

from buildkit.registry.registry import Repository
from buildkit.release import pinning
from buildkit.state.current import Builds
from buildkit.state.project import Project
from tests.support import images
from tests.support.own_manifests import JOB, SERVICE, statuses, with_deploy
from tests.support.tools import cli, cli_json, edit


@pytest.mark.extended  # it waits for a tag that never comes
def test_only_the_published_build_of_this_checkout_is_pinned(app, tmp_path_factory):
    project, folder = images.fill(app), tmp_path_factory.mktemp("deploy")
    image = with_deploy(project.plan.select(["app-*"])[0].image, folder, {"service.yaml": SERVICE})
    cli("publish", "--registry", f"{project.matrix.registry}/other")
    assert statuses(pinning.pin(Builds(project), [image])) == ["failed"]
    assert "sha256" not in (folder / "service.yaml").read_text()
    cli("publish")
    assert statuses(pinning.pin(Builds(project), [image])) == ["passed"]
    assert images.held(image.repository, [image.home_tag])[image.home_tag] in (folder / "service.yaml").read_text()


@pytest.fixture
def job(app, tmp_path, prefix):
    """The manifest that the app deploys."""
    path = tmp_path / "job.yaml"
    path.write_text(JOB.replace("ENTRYPOINT", "exit 0").replace("IMAGE", f"{prefix}/greeter:old"))
    edit(tmp_path / "matrix.yaml", "project: .,", "project: ., deploy: job.yaml, version: 1.0.0,")
    return path


def publish(*arguments, **options):
    cli("render", "app-*")
    images.fill(Project(Path("matrix.yaml").absolute()))
    return cli("publish", "app-*", *arguments, **options)


def test_after_a_revision_is_reverted_the_first_image_is_pinned(job, tmp_path, prefix):
    publish("--pin")
    first = images.held(f"{prefix}/greeter", ["1.0.0"])["1.0.0"]
    assert f"greeter:1.0.0@{first}" in job.read_text()
    checkout = [path for path in tmp_path.rglob("*") if path.is_file() and ".ray-buildkit" not in path.parts]
    reverted = {path: path.read_bytes() for path in checkout if path != job}
    receipts = tmp_path.parent / f"{tmp_path.name}-state"
    shutil.copytree(tmp_path / ".ray-buildkit", receipts)
    cli("lock", "--revision", "next", "app-*")
    publish("--pin")
    assert "greeter:1.0.0-r1@" in job.read_text()
    assert first not in job.read_text()

    for path, data in reverted.items():
        path.write_bytes(data)
    shutil.copytree(receipts, tmp_path / ".ray-buildkit", dirs_exist_ok=True)
    cli("pin", "--check", status=1)
    cli("pin")
    assert f"greeter:1.0.0-r0@{first}" in job.read_text()
    cli("pin", "--check")


def test_a_moving_tag_that_stays_with_a_newer_version_pins_nothing(job, tmp_path, monkeypatch):
    publish()
    edit(tmp_path / "matrix.yaml", "version: 1.0.0", "version: 0.9.0")
    before = job.read_text()
    waits = []
    monkeypatch.setattr(Repository, "deadline_for", lambda _, tag: waits.append(tag) or 0)
    done = publish("--pin", "--tag", "latest", status=1)
    assert not waits
    assert "will build or test" not in done.stderr
    assert "nothing was pinned" in done.stdout + done.stderr
    cli("pin", "--tag", "latest", status=1)
    assert job.read_text() == before


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        ("{containers", "{nodeSelector: {kubernetes.io/arch: arm64}, containers", []),
        ("authOptions: {mode: token}", "suspend: false", ["token-required"]),
    ],
    ids=["it needs the architecture that another runner tests", "its head would abort"],
)
def test_smoke_checks_the_manifests_when_asked(app, tmp_path, old, new, failing):
    image = app.plan.select(["app-*"])[0].image
    job = JOB.replace("ENTRYPOINT", "exit 0").replace("IMAGE", image.repository)
    (tmp_path / "job.yaml").write_text(job.replace(old, new))
    matrix = tmp_path / "matrix.yaml"
    edit(matrix, "project: .,", "project: ., deploy: job.yaml,")
    cli("render")
    images.fill(Project(matrix))
    smoke = ("smoke", "app-*", "--arch", "amd64", "--level", "quick")
    assert not any("job.yaml" in result["target"] for result in cli_json(*smoke)["results"])
    results = cli_json(*smoke, "--deploy", status=1 if failing else 0)["results"]
    own = [result for result in results if "job.yaml" in result["target"]]
    assert own
    assert [result["check"] for result in own if result["status"] == "failed"] == failing
