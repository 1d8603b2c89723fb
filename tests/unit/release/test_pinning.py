"""`pin`, and the gate by which a release checks the team's own manifests."""

import pytest

from buildkit.errors import BadInput
from buildkit.kuberay import kustomize
from buildkit.release import pinning
from buildkit.release.own_manifests import check_own_manifests
from buildkit.release.pipeline import Options, Pipeline
from buildkit.state.project import Project
from tests.support import images
from tests.support.own_manifests import JOB, SERVICE, with_deploy
from tests.support.tools import cli, cli_json, edit, plan_of, program

DIGEST = "sha256:" + "a" * 64
OVERLAYS = {
    "base/kustomization.yaml": "resources: [service.yaml]\n",
    "base/service.yaml": SERVICE,
    "prod/kustomization.yaml": "resources: [../base]\nimages:\n  - name: IMAGE\n    newTag: old\n",
}


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return plan_of("registry: r.example\nray: {versions: 2.61.0, python: 3.12}").images[0]


def statuses(results):
    return [result.reason or result.status for result in results]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_every_other_byte_stays(image, tmp_path, encoding):
    image, real = with_deploy(image, tmp_path, {}, "link.yaml"), tmp_path / "real.yaml"
    text = f"# café\n{SERVICE}".replace("\n", "\r\n")
    real.write_bytes(before := text.replace("IMAGE", image.repository).encode(encoding))
    real.chmod(0o640)
    (tmp_path / "link.yaml").symlink_to(real)
    assert (statuses(pinning.write(image, DIGEST, check=True)), real.read_bytes()) == (["failed"], before)
    assert statuses(pinning.write(image, DIGEST)) == statuses(pinning.write(image, DIGEST, check=True)) == ["passed"]
    assert real.read_bytes() == text.replace("IMAGE", f"{image.repository}:{image.home_tag}@{DIGEST}").encode(encoding)
    assert real.stat().st_mode & 0o777 == 0o640


def test_an_overlay_is_pinned_and_its_shared_base_is_not(image, tmp_path):
    program("kustomize")
    image = with_deploy(image, tmp_path, OVERLAYS, "prod")
    assert statuses(pinning.write(image, DIGEST)) == ["passed"]
    assert f"{image.repository}:{image.home_tag}@{DIGEST}" in kustomize.render(tmp_path / "prod")
    assert DIGEST not in kustomize.render(tmp_path / "base")


def test_an_image_that_the_override_does_not_reach_fails(image, tmp_path):
    program("kustomize")
    service = SERVICE + "    autoscalerOptions: {image: 'IMAGE:old'}\n"
    image = with_deploy(image, tmp_path, OVERLAYS | {"base/service.yaml": service}, "prod")
    assert statuses(pinning.write(image, DIGEST)) == ["passed", "failed"]


def test_without_kustomize_nothing_is_claimed(image, tmp_path, store, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    image = with_deploy(image, tmp_path, OVERLAYS, "prod")
    assert statuses(pinning.write(image, DIGEST)) == ["passed", "could not run"]
    (result,) = check_own_manifests(image, store, {"amd64": images.make(store, "amd64", {})})
    assert (result.reason, result.remedy) == ("could not run", "Put one of them on PATH.")


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "none of the selected images"),
        ({"a.yaml": SERVICE.replace("IMAGE", "redis")}, "names the image r.example/ray"),
        ({"a.yaml": SERVICE.replace("IMAGE", "other.example/team/ray:1")}, "--registry other.example/team"),
    ],
)
def test_nothing_to_pin_is_bad_input(image, tmp_path, files, said):
    with pytest.raises(BadInput, match=said):
        pinning.require_pinnable([with_deploy(image, tmp_path, files)])


@pytest.mark.services
def test_only_the_published_build_of_this_checkout_is_pinned(app, tmp_path_factory):
    project, folder = images.fill(app), tmp_path_factory.mktemp("deploy")
    image = with_deploy(project.plan.select(["app-*"])[0].image, folder, {"service.yaml": SERVICE})
    cli("publish", "--registry", f"{project.matrix.registry}/other")
    assert statuses(pinning.pin(Pipeline(project, Options()), [image])) == ["failed"]
    assert "sha256" not in (folder / "service.yaml").read_text()
    cli("publish")
    assert statuses(pinning.pin(Pipeline(project, Options()), [image])) == ["passed"]
    assert images.held(image.repository, [image.home_tag])[image.home_tag] in (folder / "service.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "failing"),
    [
        (SERVICE, []),
        (SERVICE.replace("IMAGE", "other.example/ray:old"), []),
        (SERVICE.replace("shop.api", "shop.gone"), ["import-path"]),
        (SERVICE.replace("2.61.0", "2.58.2"), ["ray-version"]),
        (
            SERVICE.replace("{containers", "{nodeSelector: {kubernetes.io/arch: arm64}, containers"),
            ["image-architecture"],
        ),
        (JOB.replace("ENTRYPOINT", "gone --now"), ["job-entrypoint"]),
        (SERVICE.replace("IMAGE", "redis"), ["manifests"]),
        ("a: [", ["manifests"]),
    ],
)
def test_a_release_checks_the_manifests_against_the_new_image(image, tmp_path, store, text, failing):
    layer = images.ray_layer("amd64") | {f"{images.SITE}/shop/api.py": ""}
    built = images.make(store, "amd64", layer, Labels={"io.ray.ray-version": "2.61.0"})
    results = check_own_manifests(with_deploy(image, tmp_path, {"a.yaml": text}), store, {"amd64": built})
    assert results
    assert [result.check for result in results if not result.settles] == failing


@pytest.mark.services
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
