"""Writing an image into YAML text, and which files a `deploy` entry stands for."""

import pytest

from buildkit.errors import BadInput
from buildkit.kuberay import deploy_entries, image_uses, manifests
from buildkit.registry.reference import Reference

DIGEST = "sha256:" + "a" * 64
WANTED = Reference.parse(f"r.example/team/shop:1.10@{DIGEST}")


def pinned(text):
    wanted = image_uses.WantedImage(WANTED)
    return image_uses.edited(text, wanted.uses_in(manifests.parse(text, "file")), wanted)


def spelt(text):
    return text.replace("REPO", WANTED.repository).replace("NEW", f"1.10@{DIGEST}").replace("SUM", DIGEST)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\ufeff# é 😀 REPO:1\nimage:   REPO:1  # REPO:1\n", "\ufeff# é 😀 REPO:1\nimage:   REPO:NEW  # REPO:1\n"),
        ("a: {image: 'REPO'}\n---\nimage: \"REPO@SUM\"", "a: {image: 'REPO:NEW'}\n---\nimage: \"REPO:NEW\""),
        ("image: REPO:${TAG}\n", "image: REPO:NEW\n"),
        ("image: >-\n  REPO:1\nb: 1\n", "image: >-\n  REPO:NEW\nb: 1\n"),
        ("a: {image: &i 'REPO:1'}\nb: {image: *i}\n", "a: {image: &i 'REPO:NEW'}\nb: {image: *i}\n"),
        ("image:\n  repository: REPO\n  tag: 1.0 # old\n", "image:\n  repository: REPO\n  tag: NEW # old\n"),
        ("image:\n  tag:\n  repository: REPO\n", "image:\n  tag: NEW\n  repository: REPO\n"),
        ('image:\n  repository: REPO\n  tag: ""\n', 'image:\n  repository: REPO\n  tag: "NEW"\n'),
        ("image:\n  repository: REPO # c\nb: 1\n", "image:\n  repository: REPO # c\n  tag: NEW\nb: 1\n"),
        ('{"image": {"repository": "REPO"}}', '{"image": {"repository": "REPO", "tag": "NEW"}}'),
        (
            "a: &a {repository: REPO, tag: '1'}\nb: {<<: *a, pull: x}\n",
            "a: &a {repository: REPO, tag: 'NEW'}\nb: {<<: *a, pull: x}\n",
        ),
        (
            "images:\n- name: shop\n  newName: REPO\n  newTag: v1\n- name: redis\n  newTag: v1",
            'images:\n- name: shop\n  newName: REPO\n  newTag: "1.10"\n  digest: SUM\n- name: redis\n  newTag: v1',
        ),
        ("images: [{name: REPO}]", 'images: [{name: REPO, newTag: "1.10", digest: "SUM"}]'),
        (
            "patch: |-\n  - path: /spec/image\n    value: REPO:1\nb: 1\n",
            "patch: |-\n  - path: /spec/image\n    value: REPO:NEW\nb: 1\n",
        ),
        ("image: REPO-proxy:1\nmetadata: {annotations: {was: 'REPO:1'}}\n",) * 2,
        ("image: REPO:${TAG:-a/b}\n", "image: REPO:NEW\n"),
        ("run: start REPO:1 docker://REPO:1 x/REPO:1 REPO\n", "run: start REPO:NEW docker://REPO:NEW x/REPO:1 REPO\n"),
        ('config: "a:\\n  image_uri: REPO:1\\n"\n', 'config: "a:\\n  image_uri: REPO:NEW\\n"\n'),
        ('config: "image_uri: REPO\\\n  :1"\n', 'config: "image_uri: REPO:NEW"\n'),
        ("config: |\n  # REPO:1\n  image: REPO:1\n", "config: |\n  # REPO:1\n  image: REPO:NEW\n"),
        ("values: |\n  repository: REPO\nb: 1\n", "values: |\n  repository: REPO\n  tag: NEW\nb: 1\n"),
        ("repository: REPO\ntag: '1'\ndigest: ''\n", "repository: REPO\ntag: '1.10'\ndigest: 'SUM'\n"),
        (
            "registry: r.example\nrepository: team/shop\ntag: a\n",
            "registry: r.example\nrepository: team/shop\ntag: NEW\n",
        ),
        ("image: REPO\nimageTag: a\n", "image: REPO\nimageTag: NEW\n"),
        (
            "a: &a {repository: REPO, tag: '1'}\nb: {<<: *a, repository: redis}\n",
            "a: &a {repository: REPO, tag: 'NEW'}\nb: {<<: *a, repository: redis, tag: \"1\"}\n",
        ),
        (
            "a: &a {repository: redis, tag: '1'}\nb: {<<: *a, repository: REPO}\n",
            "a: &a {repository: redis, tag: '1'}\nb: {<<: *a, repository: REPO, tag: \"NEW\"}\n",
        ),
    ],
)
def test_only_the_tag_and_digest_change(before, after, line_ending):
    before, after = (spelt(text).replace("\n", line_ending) for text in (before, after))
    assert pinned(before) == after
    assert pinned(after) == after


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_kustomize_folder_stands_for_its_local_bases_and_patches(tmp_path):
    prod = "resources: [../base, 'https://git.example/x']\ncomponents: [../../parts]\npatches: [{path: ../size.yaml}]"
    write(
        tmp_path,
        {
            "deploy/prod/kustomization.yaml": prod,
            "deploy/base/kustomization.yml": "resources: [service.yaml, ../prod]",
            "deploy/base/service.yaml": "",
            "deploy/size.yaml": "",
            "deploy/unused.yaml": "",
            "parts/Kustomization": "",
        },
    )
    found = deploy_entries.paths_of(tmp_path / "deploy/prod")
    assert set(found) == {tmp_path / name for name in ("deploy/prod", "deploy/base", "deploy/size.yaml", "parts")}


@pytest.mark.parametrize("entry", ["chart", "chart/values.yaml", "chart/envs/prod.yaml", "chart/envs"])
def test_values_stand_for_their_whole_chart(tmp_path, entry):
    write(tmp_path, dict.fromkeys(("chart/Chart.yaml", "chart/values.yaml", "chart/envs/prod.yaml"), ""))
    assert deploy_entries.paths_of(tmp_path / entry) == [tmp_path / "chart"]
    assert deploy_entries.tools_of([tmp_path / entry]) == {"Helm"}


def test_code_beside_a_kustomization_stays_in_the_image(tmp_path):
    generators = "secretGenerator: [{envs: [keys.env]}]\nconfigMapGenerator: [{files: [serve.yaml]}]"
    write(tmp_path, dict.fromkeys(("shop.py", "serve.yaml", "service.yaml", "keys.env"), ""))
    write(tmp_path, {"kustomization.yaml": f"resources: [service.yaml]\n{generators}"})
    assert {path.name for path in deploy_entries.paths_of(tmp_path)} == {
        "kustomization.yaml",
        "service.yaml",
        "keys.env",
    }


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("deploy/prod/kustomization.yaml", "name each kustomize"),
        ("deploy/shop/Chart.yaml", "chart: .*shop, values"),
        ("x", "not exist"),
    ],
)
def test_an_entry_that_cannot_be_applied(tmp_path, name, said):
    write(tmp_path, {name: ""})
    with pytest.raises(BadInput, match=said):
        deploy_entries.deployments_of(tmp_path / "deploy")
