"""What `e2e` decides before it starts anything, and how it reads a log."""

import pytest

from buildkit.checks.e2e.manifests import ManifestBundle
from buildkit.kuberay import deploy
from buildkit.runtime.kubernetes.diagnosis import telling_line
from buildkit.runtime.kubernetes.operator import Charts
from buildkit.util import redact
from tests.support.ray_manifests import APP
from tests.support.tools import ROOT, cli

CLUSTER = (
    "kind: RayCluster\nmetadata: {name: a}\nspec: {headGroupSpec: {template: {spec: {containers: [{image: '%s'}]}}}}"
)


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_charts_are_found_from_any_folder_of_a_checkout(tmp_path):
    operator, cluster = (tmp_path / "helm-chart" / name for name in ("kuberay-operator", "ray-cluster"))
    for folder in (operator / "crds", cluster, tmp_path / "ray-operator"):
        folder.mkdir(parents=True)
    for chart in (operator, cluster):
        (chart / "Chart.yaml").touch()
    for folder in (tmp_path, operator.parent, operator, cluster, tmp_path / "ray-operator"):
        assert Charts.find(folder) == Charts(operator, cluster)
    crds = ROOT / "examples/operator/config/crd/bases"
    assert Charts.find(ROOT / "examples/operator") == Charts.find(crds) == Charts(crds=crds)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--image", "ray:1"], "no operator to test with"),
        (["--image", "ray:1", "--operator-image", "operator:1"], "both --operator-image and --chart"),
        (["--image", "ray:1", "--operator-image", "operator:1", "--chart", "."], "no CRDs"),
        (["--image", "ray:1", "--operator-image", "operator:1", "--context", "x"], "Leave --operator-image out"),
        (["--image", "ray:1", "--context", "x", "--chart", "."], "no ray-cluster chart"),
        (["--image", "ray:1", "default"], "only one of"),
        (["--image", "Not An Image"], "not an image reference"),
    ],
)
def test_options_that_cannot_work(arguments, said):
    assert said in cli("e2e", *arguments, status=2).stderr


def test_a_context_needs_kubectl(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs kubectl" in cli("e2e", "--image", "ray:1", "--context", "x", status=3).stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("kind: ConfigMap\nmetadata: {name: a}", "has no RayCluster"),
        (CLUSTER.replace("name: a", "generateName: a") % "ray:1", "no metadata.name"),
        (CLUSTER % "${IMAGE}", "the variable ${IMAGE}"),
        (CLUSTER % "Ray:1", "not an image reference"),
        ("worker: {replicas: 2}", "the chart's default"),
    ],
)
def test_a_file_that_cannot_be_applied(text, said, tmp_path):
    (tmp_path / "file.yaml").write_text(text)
    assert said in cli("e2e", "--manifest", "file.yaml", status=2).stderr


def test_the_files_of_a_release_are_read(tmp_path):
    read = {}
    for name, text in deploy.files(APP).items():
        (tmp_path / name).write_text(text)
        read[name.partition("-")[0]] = ManifestBundle.read(tmp_path / name)
    assert [each.images for each in read.values()] == [[APP.reference]] * 3
    assert (read["values"].objects, read["values"].token_secrets) == ([], {APP.token_secret: deploy.TOKEN_KEY})
    assert [item["kind"] for item in read["rayservice"].objects] == ["RayService"]


@pytest.mark.parametrize(
    "log",
    [
        "starting\n[2026-01-02 03:04:05,678 C 12 12] (raylet) THIS\n*** StackTrace\nRuntimeError: later\n",
        "Traceback (most recent call last):\n  File 'x'\n\x1b[31mValueError: THIS\x1b[0m\nFailed; bye\n",
        "one\nTHIS\n\n",
    ],
)
def test_the_line_that_matters(log):
    assert telling_line(log).endswith("THIS")


def test_a_long_line_is_not_cut_inside_a_secret():
    redact.hide("s3cret-of-a-long-line")
    assert "s3cret" not in telling_line(f"ValueError: {'x' * 378}s3cret-of-a-long-line")
