"""Writing an image into YAML text, and which files a `deploy` entry stands for."""

import pytest

from buildkit.errors import BadInput
from buildkit.kuberay import own_files, pins
from buildkit.registry.reference import Reference

DIGEST = "sha256:" + "a" * 64
WANTED = Reference.parse(f"r.example/team/shop:1.10@{DIGEST}")


def pinned(text):
    return pins.edited(text, pins.places(text, "file", WANTED))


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
        ("image: REPO-proxy:1\nnote: REPO:1\n", "image: REPO-proxy:1\nnote: REPO:1\n"),
    ],
)
def test_only_the_tag_and_digest_change(before, after, line_ending):
    before, after = (spelt(text).replace("\n", line_ending) for text in (before, after))
    assert pinned(before) == after
    assert pinned(after) == after


def test_a_value_that_an_alias_also_uses_elsewhere_is_refused():
    with pytest.raises(BadInput, match="file:1: an alias"):
        pinned(spelt("version: &v '1'\nimage: {repository: REPO, tag: *v}\n"))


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
    found = own_files.paths_of(tmp_path / "deploy/prod")
    assert set(found) == {tmp_path / name for name in ("deploy/prod", "deploy/base", "deploy/size.yaml", "parts")}


def test_code_beside_a_kustomization_stays_in_the_image(tmp_path):
    generators = "secretGenerator: [{envs: [keys.env]}]\nconfigMapGenerator: [{files: [serve.yaml]}]"
    write(tmp_path, dict.fromkeys(("shop.py", "serve.yaml", "service.yaml", "keys.env"), ""))
    write(tmp_path, {"kustomization.yaml": f"resources: [service.yaml]\n{generators}"})
    assert {path.name for path in own_files.paths_of(tmp_path)} == {"kustomization.yaml", "service.yaml", "keys.env"}


@pytest.mark.parametrize(
    ("name", "said"),
    [("deploy/prod/kustomization.yaml", "name each kustomize"), ("deploy/Chart.yaml", "values"), ("x", "not exist")],
)
def test_an_entry_that_cannot_be_applied(tmp_path, name, said):
    write(tmp_path, {name: ""})
    with pytest.raises(BadInput, match=said):
        own_files.manifests_of(tmp_path / "deploy")
