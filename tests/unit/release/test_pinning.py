"""`pin` in files that no tool renders, and the gate by which a release checks the team's own manifests."""

from dataclasses import replace

import pytest
from ruamel.yaml import YAML

from buildkit import matrix
from buildkit.errors import BadInput
from buildkit.kuberay.deploy_entries import Chart
from buildkit.registry.reference import Reference
from buildkit.release import pinning
from buildkit.release.own_manifests import check_own_manifests
from tests.support import images
from tests.support.own_manifests import DIGEST, JOB, SERVICE, Team, statuses, with_deploy


@pytest.fixture
def team(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Team(tmp_path)


@pytest.fixture
def image(team):
    return team.planned


@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_every_other_byte_stays(team, tmp_path, mark, encoding):
    real = tmp_path / "real.yaml"
    text = f"{mark}# café\n{SERVICE}".replace("\n", "\r\n")
    real.write_bytes(before := text.replace("IMAGE", "r.example/ray").encode(encoding))
    real.chmod(0o640)
    (tmp_path / "link.yaml").symlink_to(real)
    assert (statuses(team.pin("link.yaml", check=True)), real.read_bytes()) == (["failed"], before)
    assert statuses(team.pin("link.yaml")) == statuses(team.pin("link.yaml", check=True)) == ["passed"]
    assert real.read_bytes() == text.replace("IMAGE", team.pinned).encode(encoding)
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "stale",
    [
        "image: IMAGE:${TAG:-latest}",
        'serveConfigV2: "applications:\\n- runtime_env:\\n    image_uri: IMAGE:old\\n"',
        "env: [{name: WORKER, value: 'IMAGE:old'}]",
        f"image: {{repository: IMAGE, tag: VERSION, digest: 'sha256:{'0' * 64}'}}",
        f"image: {{registry: r.example, repository: ray, tag: old, sha: '{'0' * 64}'}}",
    ],
)
def test_one_stale_use_beside_a_pinned_one_fails_the_check_until_it_is_pinned(team, stale):
    team.write({"a.yaml": f"a: {{image: '{team.pinned}'}}\n" + stale.replace("VERSION", team.pinned.partition(":")[2])})
    assert statuses(team.pin("a.yaml", check=True)) == ["failed"]
    assert statuses(team.pin("a.yaml")) == statuses(team.pin("a.yaml", check=True)) == ["passed"]
    text = team.files()["a.yaml"].decode()
    assert (text.count("a" * 64), "old" in text, "0" * 64 in text, "TAG" in text) == (2, False, False, False)


@pytest.mark.parametrize(
    "text",
    [
        "version: &v '1'\nimage: {repository: IMAGE, tag: *v}\n",
        "image: {repository: IMAGE, tag: &v '1'}\nversion: *v\n",
    ],
)
def test_a_value_that_an_alias_also_uses_elsewhere_is_refused_and_every_file_is_restored(team, text):
    team.write({"a.yaml": SERVICE, "b.yaml": text})
    before = team.files()
    (result,) = team.pin("a.yaml", "b.yaml")
    assert (result.status, team.files()) == ("failed", before)
    assert "version would change too" in result.detail


def pin_one_of_two(team, head, worker, *, planned):
    team.write({"a.yaml": f"head: {{image: 'IMAGE{head}'}}\nworker: {{image: 'IMAGE{worker}'}}\n"})
    cpu, gpu = (
        replace(team.image("a.yaml"), id=kind, version=f"1.1.0-{kind}", tags=(f"1.1.0-{kind}",), aarch64_tags=())
        for kind in ("cpu", "gpu")
    )
    pinning.write(gpu, Reference.parse(f"r.example/ray:1.1.0-gpu@{DIGEST}"), [cpu, gpu] if planned else [], team.folder)
    found = YAML(typ="safe").load(team.files()["a.yaml"])
    return [found[group]["image"].removeprefix("r.example/ray") for group in ("head", "worker")]


@pytest.mark.parametrize("version", ["1.1.0-KIND", "1.0.0-KIND", "1.0.0-KIND-r2-aarch64", "KIND-0a1b2c3"])
def test_of_two_apps_in_one_repository_each_pins_its_own_uses(team, version):
    head, worker = (f":{version.replace('KIND', kind)}" for kind in ("cpu", "gpu"))
    assert pin_one_of_two(team, head, worker, planned=True) == [head, f":1.1.0-gpu@{DIGEST}"]


@pytest.mark.parametrize(("head", "planned"), [("", True), (":old", True), (":1.0.0", True), (":1.0.0-cpu", False)])
def test_a_use_that_may_be_another_apps_is_refused(team, head, planned):
    with pytest.raises(BadInput, match=r"head\.image names .* nothing tells"):
        pin_one_of_two(team, head, ":1.0.0-gpu", planned=planned)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "none of the selected images"),
        ({"a.yaml": SERVICE.replace("IMAGE", "redis")}, "names the image r.example/ray"),
        ({"a.yaml": SERVICE.replace("IMAGE", "other.example/team/ray:1")}, "--registry other.example/team"),
        ({"a.yaml": SERVICE + "    other: {image: '${REGISTRY}/ray:1'}"}, "nothing tells"),
        ({"a.yaml": SERVICE + "    other: {image: $WORKER}"}, "nothing tells"),
    ],
)
def test_nothing_to_pin_is_bad_input(image, tmp_path, files, said):
    with pytest.raises(BadInput, match=said):
        pinning.require_pinnable([with_deploy(image, tmp_path, files)], [])


def test_the_matrix_names_a_chart_with_its_values(tmp_path):
    def entries(deploy):
        (tmp_path / "matrix.yaml").write_text(f"apps:\n  shop:\n    deploy: {deploy}\n")
        return matrix.load(tmp_path / "matrix.yaml").matrix.apps["shop"].deploy_entries(tmp_path)

    assert entries("[k8s, {chart: c, values: a.yaml}]") == (
        tmp_path / "k8s",
        Chart(tmp_path / "c", (tmp_path / "a.yaml",)),
    )
    assert entries("{chart: c}") == (Chart(tmp_path / "c"),)
    with pytest.raises(BadInput, match=r"\A\S+:3: apps.shop.deploy.value: unknown key. Did you mean 'values'\?\Z"):
        entries("[{chart: c, value: a.yaml}]")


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
        ("image: {repository: IMAGE, tag: old}", ["token-required"]),
    ],
)
def test_a_release_checks_the_manifests_against_the_new_image(image, tmp_path, store, text, failing):
    layer = images.ray_layer("amd64") | {f"{images.SITE}/shop/api.py": ""}
    built = images.make(store, "amd64", layer, Labels={"io.ray.ray-version": "2.61.0"})
    results = check_own_manifests(with_deploy(image, tmp_path, {"a.yaml": text}), store, {"amd64": built})
    assert results
    assert [result.check for result in results if not result.settles] == failing
