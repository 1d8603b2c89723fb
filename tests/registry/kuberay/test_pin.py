"""`pin` edits manifests, overlays and charts only as far as the real kustomize and Helm show the edit to be right."""

import pytest

from buildkit.errors import BadInput
from buildkit.kuberay.deploy_entries import Chart, Kustomization
from buildkit.release.own_manifests import check_own_manifests
from tests.support import images
from tests.support.own_manifests import DIGEST, SERVICE, Team, statuses
from tests.support.tools import program, run

BASE = {
    "base/kustomization.yaml": "resources: [service.yaml]\n",
    "base/service.yaml": SERVICE.replace("IMAGE", "IMAGE:old"),
}
OVERLAY = "resources: [../base]\n"
HEAD_IMAGE = "/spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/image"
PATCH = f"- {{op: replace, path: {HEAD_IMAGE}, value: 'IMAGE:prod'}}\n"
AUTOSCALER = {"base/service.yaml": SERVICE + "    autoscalerOptions: {image: 'IMAGE:old'}\n"}


@pytest.fixture
def team(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Team(tmp_path)


def kustomize(folder):
    return run(program("kustomize"), "build", folder).stdout


def helm(*values):
    return run(program("helm"), "template", "./chart", *(f"--values={each}" for each in values)).stdout


@pytest.mark.parametrize(
    "more",
    [
        "",
        "images:\n  - name: IMAGE\n    newTag: old\n",
        "images:\n- name: redis\n  newTag: '7' # keep\nnamePrefix: prod-",
        "images: [{name: redis, newTag: '7'}]\n",
        "images: []\n",
        "images:\nnamePrefix: prod-\n",
        "patches: [{path: image.yaml, target: {kind: RayService}}]\n",
        f"patches:\n- target: {{kind: RayService}}\n  patch: |-\n    {PATCH}",
        f'patches:\n- target: {{kind: RayService}}\n  patch: "{PATCH.strip()}"\n',
    ],
)
def test_an_overlay_is_pinned_and_its_shared_base_stays(team, more):
    team.write(BASE | {"prod/kustomization.yaml": OVERLAY + more, "prod/image.yaml": PATCH})
    before = team.files()
    assert statuses(team.pin("prod", check=True)) == ["failed"]
    assert team.files() == before
    assert statuses(team.pin("prod")) == statuses(team.pin("prod", check=True)) == ["passed"]
    assert f"image: {team.pinned}\n" in kustomize("prod")
    assert len(team.changed(before)) == 1
    assert team.changed(before)[0].startswith("prod/")


def test_an_overlay_that_renames_the_image_does_not_get_its_base_rewritten(team):
    mirror = OVERLAY + "images: [{name: IMAGE, newName: mirror.example/ray}]\n"
    team.write(BASE | {"prod/kustomization.yaml": mirror})
    before = team.files()
    with pytest.raises(BadInput, match=r"--registry mirror\.example"):
        team.pin("prod")
    assert team.files() == before


def test_a_base_is_edited_where_no_overlay_can_do_it_and_nothing_else_uses_it(team):
    team.write(BASE | AUTOSCALER | {"prod/kustomization.yaml": OVERLAY})
    assert set(statuses(team.pin("prod"))) == {"passed"}
    assert kustomize("prod").count(team.pinned) == 2


@pytest.mark.parametrize("named", ["prod", "base", "base/service.yaml"])
@pytest.mark.parametrize("staging", [OVERLAY, OVERLAY + "patches: [{path: gone.yaml}]\n"], ids=["sound", "broken"])
def test_an_overlay_that_the_matrix_does_not_name_does_not_change(team, named, staging):
    far = staging.replace("../", "../../")
    team.write(BASE | AUTOSCALER | {"prod/kustomization.yaml": OVERLAY, "far/staging/kustomization.yaml": far})
    before = team.files()
    (result,) = team.pin(named)
    assert (result.status, team.files()) == ("failed", before)
    assert "far/staging" in result.detail


def test_overlays_that_are_all_named_may_share_the_edit(team):
    team.write(BASE | AUTOSCALER | dict.fromkeys(("prod/kustomization.yaml", "staging/kustomization.yaml"), OVERLAY))
    assert set(statuses(team.pin("prod", "staging"))) == {"passed"}
    assert [kustomize(each).count(team.pinned) for each in ("prod", "staging")] == [2, 2]


def test_an_image_that_a_generator_hands_on_is_pinned(team):
    settings = """\
configMapGenerator: [{name: settings, literals: ['WORKER=IMAGE:old']}]
replacements:
- source: {kind: ConfigMap, name: settings, fieldPath: data.WORKER}
  targets:
  - select: {kind: RayService}
    fieldPaths: [spec.rayClusterConfig.headGroupSpec.template.spec.containers.0.image]
"""
    team.write(BASE | {"prod/kustomization.yaml": OVERLAY + settings})
    assert statuses(team.pin("prod")) == ["passed"]
    assert kustomize("prod").count(team.pinned) == 2


def test_an_interruption_restores_the_files(team, monkeypatch):
    team.write(BASE | {"prod/kustomization.yaml": OVERLAY, "job.yaml": SERVICE})
    before, render = team.files(), Kustomization.render

    def interrupted(self):
        if DIGEST in self.file.read_text():
            raise KeyboardInterrupt
        return render(self)

    monkeypatch.setattr(Kustomization, "render", interrupted)
    with pytest.raises(KeyboardInterrupt):
        team.pin("job.yaml", "prod")
    assert team.files() == before


def chart(image, values, more=""):
    template = SERVICE.replace("'IMAGE'", f'"{image}"').replace("import_path: shop.api:app", "import_path: os:path")
    return {
        "chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 0.1.0\nappVersion: '0.9'\n",
        "chart/values.yaml": values,
        "chart/templates/service.yaml": template + more,
    }


JOINED = "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
WITH_DIGEST = JOINED + "{{ with .Values.image.digest }}@{{ . }}{{ end }}"
VALUES = "image:\n  repository: IMAGE\n  tag: old\n"
OLD_DIGEST = "  digest: sha256:" + "0" * 64 + "\n"
CHARTS = {
    "joined": (JOINED, VALUES),
    "appVersion": (JOINED, "image: {repository: IMAGE}\n"),
    "a digest key": (WITH_DIGEST, VALUES + OLD_DIGEST),
    "a digest key that is not read": (JOINED, VALUES + OLD_DIGEST),
    "a registry key": (
        "{{ .Values.image.registry }}/" + JOINED,
        "image: {registry: r.example, repository: ray, tag: old}",
    ),
    "a global registry": ("{{ .Values.host }}/" + JOINED, "host: r.example\nimage: {repository: ray, tag: old}"),
    "one value": ("{{ .Values.ray.image }}", "ray:\n  image: IMAGE:old\n"),
    "a tag alone": ("IMAGE:{{ .Values.appTag }}", "otherTag: x\nappTag: old\n"),
}


@pytest.mark.parametrize("form", CHARTS)
def test_a_chart_is_pinned_in_the_values_of_its_release(team, form):
    team.write(chart(*CHARTS[form]) | {"prod.yaml": "# Production.\nreplicas: 2"})
    before, entry = team.files(), Chart(team.folder / "chart", (team.folder / "prod.yaml",))
    assert statuses(team.pin(entry, check=True)) == ["failed"]
    assert statuses(team.pin(entry)) == statuses(team.pin(entry, check=True)) == ["passed"]
    assert f'image: "{team.pinned}"' in helm("prod.yaml")
    assert team.changed(before) == ["prod.yaml"]


@pytest.mark.parametrize("entry", ["chart", "chart/values.yaml", "chart/envs/prod.yaml", "chart/envs"])
def test_values_that_lie_in_a_chart_are_judged_by_what_helm_makes_of_them(team, store, entry):
    files = chart(WITH_DIGEST, VALUES + OLD_DIGEST) | ({"chart/envs/prod.yaml": "a: b\n"})
    team.write(files)
    built = {"amd64": images.make(store, "amd64", images.ray_layer("amd64"), Labels={"io.ray.ray-version": "2.61.0"})}
    assert statuses(check_own_manifests(team.image(entry), store, built)) == ["passed"]
    assert statuses(team.pin(entry)) == ["passed"]
    assert team.pinned in helm("chart/envs/prod.yaml")
    team.write({"chart/templates/service.yaml": files["chart/templates/service.yaml"].replace("authOptions", "other")})
    (result,) = check_own_manifests(team.image(entry), store, built)
    assert (result.check, result.status) == ("token-required", "failed")


def test_a_pin_goes_into_values_that_can_be_committed(team):
    team.write(chart(JOINED, VALUES) | {"prod.yaml": "", "secrets.yaml": "key: a\n", ".gitignore": "secrets.yaml\n"})
    run("git", "init", "--quiet")
    before = team.files()
    team.pin(Chart(team.folder / "chart", (team.folder / "prod.yaml", team.folder / "secrets.yaml")))
    assert team.changed(before) == ["prod.yaml"]
    assert team.pinned in helm("prod.yaml", "secrets.yaml")


def test_an_image_that_a_template_spells_out_is_pinned_there(team):
    team.write(chart("IMAGE:old", ""))
    assert statuses(team.pin("chart")) == ["passed"]
    assert team.pinned in helm()


def test_random_values_and_checksums_do_not_count_as_a_change(team):
    secret = """---
kind: Secret
metadata: {name: a, annotations: {checksum/values: "{{ toJson .Values | sha256sum }}"}}
stringData: {password: "{{ randAlphaNum 20 }}"}
"""
    team.write(chart(JOINED, VALUES, secret))
    assert statuses(team.pin("chart")) == ["passed"]


@pytest.mark.parametrize(
    ("more", "files", "said"),
    [
        ("    sidecar: {image: 'r.example/proxy:{{ .Values.image.tag }}'}\n", {}, "sidecar.image"),
        ("    labels: {version: '{{ .Values.image.tag }}'}\n", {}, "labels.version"),
        ("", {"chart/values-staging.yaml": "image: {pullPolicy: Always}\n"}, "values-staging.yaml"),
        ("    other: {image: 'IMAGE:{{ .Chart.Version }}'}\n", {}, "other.image"),
    ],
)
def test_a_chart_in_which_more_would_change_or_a_use_would_stay_is_restored(team, more, files, said):
    team.write(chart(JOINED, VALUES, more) | files)
    before = team.files()
    (result,) = team.pin("chart/values.yaml")
    assert (result.status, team.files()) == ("failed", before)
    assert said in result.detail


@pytest.mark.parametrize(("entry", "remedy"), [("prod", "Put one of them on PATH."), ("chart", "Put helm on PATH.")])
def test_without_the_tool_nothing_is_written_or_claimed(team, store, monkeypatch, entry, remedy):
    team.write(BASE | chart(JOINED, VALUES) | {"prod/kustomization.yaml": OVERLAY})
    built = {"amd64": images.make(store, "amd64", {})}
    before = team.files()
    monkeypatch.setenv("PATH", str(team.folder))
    results = [*team.pin(entry), *team.pin(entry, check=True)]
    results += check_own_manifests(team.image(entry), store, built)
    assert [(result.reason, result.remedy) for result in results] == [("could not run", remedy)] * 3
    assert team.files() == before
