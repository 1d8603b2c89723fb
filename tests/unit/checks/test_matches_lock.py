"""The check `matches-lock` compares an image with its project's own lock, offline."""

import pytest

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.audit.matches_lock import key_of, matches_lock
from tests.support import images
from tests.support.images import SITE, ray_layer
from tests.support.packages import Index, put, wheel
from tests.support.projects import PYTHON, plan, public_files, pyproject, uv

NEEDS = ["ray==2.61.0", "lib", "fast; platform_machine == 'x86_64'"]
PLAIN = {"click": "8.0", "Lib": "1.0", "fast": "1.0", "web": "2.0"}
OTHER_LOCKS = {
    "poetry.lock": """
        [[package]]
        name = "ray"
        version = "2.61.0"
        dependencies = {click = "*", web = {version = "*", optional = true, markers = "extra == 'serve'"}}
    """
    + "".join(f'[[package]]\nname = "{name}"\nversion = "{pin}"\n' for name, pin in PLAIN.items()),
    "pdm.lock": """
        package = [
            {name = "ray", version = "2.61.0", dependencies = ["click>=8"]},
            {name = "ray", version = "2.61.0", extras = ["serve"], dependencies = ["web", "ray==2.61.0"]},
            {name = "click", version = "8.0"}, {name = "lib", version = "1.0"},
            {name = "fast", version = "1.0"}, {name = "web", version = "2.0"},
        ]""",
}


@pytest.fixture(scope="module", params=["uv.lock", "pylock.toml", *OTHER_LOCKS])
def image(request, tmp_path_factory):
    """Its index is gone when the check runs."""
    folder = put(tmp_path_factory.mktemp("app"), {"pyproject.toml": pyproject(NEEDS, extras={"more": ["web"]})})
    if request.param in OTHER_LOCKS:
        put(folder, {request.param: OTHER_LOCKS[request.param]})
    else:
        with Index(public_files() | wheel("lib", "1.0") | wheel("fast", "1.0")) as index:
            uv(folder, "export", "-o", "pylock.toml", env={"UV_DEFAULT_INDEX": index.url})
        (folder / ("uv.lock" if request.param == "pylock.toml" else "pylock.toml")).unlink()
    return plan(folder)[1]


def judged(store, image, arch="arm64", click="8.0", **packages):
    layer = ray_layer(arch, click=click) | {
        f"{SITE}/{name}-{pin}.dist-info/METADATA": "" for name, pin in packages.items()
    }
    layer = {path.replace("3.12", PYTHON): content for path, content in layer.items()}
    source = ImageSource("t", arch, store, images.make(store, arch, layer), image.contents, planned=image)
    result = matches_lock.run(ScannedImage(source), "t", "static")
    return result.status, result.detail


def test_an_image_with_the_locked_packages_passes(store, image):
    assert judged(store, image, lib="1.0", pip="25.0")[0] == "passed"


@pytest.mark.parametrize(
    ("packages", "said"),
    [
        ({"lib": "1.0", "click": "8.1"}, "click is 8.1, not 8.0"),
        ({"lib": "1.0+cpu"}, "lib is 1.0+cpu, not 1.0"),
        ({}, "lib is missing"),
        ({"lib": "1.0", "arch": "amd64"}, "fast is missing"),
    ],
)
def test_an_image_that_differs_is_rejected(store, image, packages, said):
    status, detail = judged(store, image, **packages)
    assert (status, detail.rpartition(": ")[2]) == ("failed", said)


def test_another_version_of_a_part_that_is_left_out_is_warned_of(store, tmp_path):
    tree = {"pyproject.toml": pyproject(NEEDS, extras={"more": ["web"]}), "pdm.lock": OTHER_LOCKS["pdm.lock"]}
    _, image = plan(put(tmp_path, tree))
    assert judged(store, image, lib="1.0", web="1.0")[0] == "warned"
    assert judged(store, plan(tmp_path, pip=".[more]")[1], lib="1.0", web="1.0")[0] == "failed"

    before = key_of(image)
    put(tmp_path, {"pdm.lock": tree["pdm.lock"].replace("8.0", "8.1")})
    assert key_of(image) != before


@pytest.mark.parametrize("name", OTHER_LOCKS)
def test_what_an_extra_of_a_dependency_needs_is_compared_too(store, tmp_path, name):
    _, image = plan(put(tmp_path, {"pyproject.toml": pyproject(["ray[serve]"]), name: OTHER_LOCKS[name]}))
    assert [judged(store, image, web=pin)[0] for pin in ("2.0", "1.0")] == ["passed", "failed"]


def test_the_pins_of_a_folder_of_scripts_are_its_lock(store, tmp_path):
    _, image = plan(put(tmp_path, {"requirements.txt": "ray==2.61.0\nlib==1.0\nother\n"}), version="1")
    assert [judged(store, image, lib=pin)[0] for pin in ("1.0+cpu", "2.0")] == ["passed", "failed"]


def test_a_project_with_no_lock_has_nothing_to_compare_with(store, tmp_path):
    _, image = plan(put(tmp_path, {"pyproject.toml": pyproject(NEEDS)}))
    assert judged(store, image) == ("skipped", "its project has no lock")
