"""Images, targets and tags."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.errors import BadInput
from buildkit.registry.reference import TAG, Reference
from tests.support.tools import ROOT, cli, cli_json, plan_of


def by_id(text):
    return {image.id: image for image in plan_of(text).images}


def test_the_default_image_has_all_sixteen_spellings(tmp_path):
    unlocked = shutil.copy(ROOT / "matrix.yaml", tmp_path)
    images = {image["id"]: image for image in cli_json("plan", "-f", unlocked)["images"]}
    plain = [version + rest for version in ("2.61.0", "latest") for rest in ("-py312-cpu", "-py312", "-cpu", "")]
    image = images["ray-2.61.0-py312-cpu"]
    assert (image["tags"], image["aarch64_tags"]) == (plain, [f"{tag}-aarch64" for tag in plain])
    assert (image["repository"], image["platforms"]) == ("localhost:5000/ray", ["linux/amd64", "linux/arm64"])
    assert images["ray-2.58.2-py311-cpu"]["tags"] == ["2.58.2-py311-cpu", "2.58.2-py311"]
    assert images["operator-v0.1.0"]["aarch64_tags"] == ["v0.1.0-aarch64", "latest-aarch64"]


def test_latest_is_the_highest_final_version():
    images = by_id("ray: {versions: [2.9.3, 2.10.0, 2.11.0rc1, 2.12.0.123456], python: 3.11}")
    assert [name for name, image in images.items() if "latest" in image.tags] == ["ray-2.10.0-py311-cpu"]
    assert by_id("operator: {version: v1.8.0-rc.0, source: .}")["operator-v1.8.0-rc.0"].tags == ("v1.8.0-rc.0",)


def test_selecting_does_not_move_latest():
    images = cli_json("plan", "-f", ROOT / "matrix.yaml", "ray-2.58.2-*")["images"]
    assert len(images) == 2
    assert not [tag for image in images for tag in image["tags"] if "latest" in tag]


def test_the_newest_dated_nightly_is_also_nightly():
    old, new = "nightly.261130.abc123", "nightly.261224.0a0b0c"
    images = by_id(f"ray: {{versions: [{new}, {old}], python: 3.12, wheels: {{{new}: a, {old}: b}}}}")
    assert {new, "nightly", "nightly-py312-cpu"} <= set(images[f"ray-{new}-py312-cpu"].tags)
    assert "nightly" not in images[f"ray-{old}-py312-cpu"].tags


def test_a_missing_architecture_takes_its_tags_along():
    images = by_id(
        "ray: {versions: 2.61.0, python: [3.11, 3.12], "
        "exclude: [{python: 3.11, arch: arm64}, {python: 3.12, arch: amd64}]}"
    )
    assert images["ray-2.61.0-py311-cpu"].aarch64_tags == images["ray-2.61.0-py312-cpu"].tags == ()
    assert "2.61.0-py312-aarch64" in images["ray-2.61.0-py312-cpu"].aarch64_tags


def test_a_flavor_adds_to_the_shared_contents_and_may_answer_to_gpu():
    flavors = "{cpu: , cu128: {base: 'nvidia/cuda:12', pip: cupy, env: {A: own}}}"
    image = by_id(
        f"ray: {{versions: 2.61.0, python: 3.12, pip: six, env: {{A: a, B: b}}, "
        f"default_gpu: cu128, flavors: {flavors}}}"
    )["ray-2.61.0-py312-cu128"]
    assert image.tags[:4] == ("2.61.0-py312-cu128", "2.61.0-py312-gpu", "2.61.0-cu128", "2.61.0-gpu")
    assert (image.base, image.contents.pip, image.contents.env) == (
        "nvidia/cuda:12",
        ("six", "cupy"),
        {"A": "own", "B": "b"},
    )


def test_globs_choose_images_or_targets():
    plan = plan_of((ROOT / "matrix.yaml").read_text())
    assert [target.id for target in plan.select(["default"], "arm64")] == ["ray-2.61.0-py312-cpu-arm64"]
    assert [target.id for target in plan.select(["operator-*-amd64"])] == ["operator-v0.1.0-amd64"]
    with pytest.raises(BadInput, match="Did you mean 'operator-v0"):
        plan.select(["default", "operator-v0.1"])


def test_plan_warns_of_known_problems_and_tells_of_the_apt_step(tmp_path):
    (tmp_path / "m.yaml").write_text("ray: {versions: [2.40.0, 2.41.0], python: 3.12, apt: git}")
    shown = cli("plan", "-f", tmp_path / "m.yaml")
    assert "in Ray 2.40.0, autoscaler v2 stalls" in shown.stderr
    assert "in Ray 2.41.0" not in shown.stderr
    assert "installed on the target platform" in shown.stdout


@given(
    st.sets(st.tuples(st.integers(2, 3), st.integers(0, 12), st.integers(0, 2)), min_size=1, max_size=4),
    st.lists(st.sampled_from(["3.9", "3.10", "3.12"]), min_size=1, unique=True),
    st.lists(st.sampled_from(["cpu", "cu128", "rocm"]), min_size=1, unique=True),
    st.lists(st.sampled_from(["amd64", "arm64"]), min_size=1, unique=True),
)
def test_tag_rules(releases, pythons, flavors, architectures):
    versions = [".".join(map(str, release)) for release in sorted(releases)]
    plan = plan_of(
        f"architectures: {architectures}\nray: {{versions: {versions}, python: {pythons}, flavors: {flavors}}}"
    )
    every = [tag for image in plan.images for tag in image.tag_platforms]
    assert len(every) == len(set(every))
    assert all(TAG.fullmatch(tag) and "amd64" not in tag for tag in every)
    for image in plan.images:
        spellings = (
            (1 + (image.version == versions[-1])) * (1 + (image.python == pythons[0])) * (1 + (image.flavor == "cpu"))
        )
        assert len(image.tags) == spellings * ("amd64" in architectures)
        assert len(image.aarch64_tags) == spellings * ("arm64" in architectures)
        assert all((held == ("arm64",)) == tag.endswith("-aarch64") for tag, held in image.tag_platforms.items())


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("debian", "docker.io/library/debian"),
        ("index.docker.io/rayproject/ray:2", "docker.io/rayproject/ray:2"),
        ("localhost/ray", "localhost/ray"),
        ("[::1]:5000/a/b:c@sha256:" + "0" * 64, "[::1]:5000/a/b:c@sha256:" + "0" * 64),
    ],
)
def test_references(text, full):
    assert str(Reference.parse(text)) == full


def test_too_many_apps_are_refused_before_any_project_is_read():
    apps = ",".join(f"a{number}: *app" for number in range(10_001))
    with pytest.raises(BadInput, match="20002 targets are more than the limit"):
        plan_of(f"x-app: &app {{project: no-such-folder}}\napps: {{{apps}}}")
