"""The audit of an image with conda packages."""

import pytest

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.audit.conda_packages import conda_packages
from buildkit.checks.audit.matches_lock import matches_lock
from buildkit.checks.audit.requirements import requirements
from buildkit.lock import files
from buildkit.matrix.model import Contents
from tests.support import images
from tests.support.conda import pixi_lock
from tests.support.images import SITE, ray_layer
from tests.support.packages import put
from tests.support.projects import plan

LISTS = {
    files.CONDA: "arm64 linux-aarch64/python-3.12.13-h0_cpython.conda 00\n",
    files.CONDA_PACKAGES: "arm64 noarch/maps-1.5-0.conda 00 python:maps==1.5\namd64 linux-64/other-1-0.conda 00\n",
}
MAPS = {
    "opt/ray/conda-meta/maps-1.5-0.json": "{}",
    "opt/ray/bin/maps": "from conda",
    f"{SITE}/maps/__init__.py": "code = 'from conda'",
    f"{SITE}/maps-0.0.0.dist-info/RECORD": "maps/__init__.py,,\n",
    f"{SITE}/maps-0.0.0.dist-info/METADATA": "Requires-Dist: tzdata\nRequires-Dist: colours; extra == 'plot'\n",
}


def wheel(members, *requires):
    record = "".join(f"{path.removeprefix(f'{SITE}/')},,\n" for path in members)
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    return {**members, f"{SITE}/atlas-1.dist-info/RECORD": record, f"{SITE}/atlas-1.dist-info/METADATA": needs}


def judged(check, store, *layers, planned=None):
    image, lock = images.make(store, "arm64", ray_layer("arm64"), *layers), files.Lock({}, {}, LISTS)
    source = ImageSource("t", "arm64", store, image, Contents(), planned=planned, lock=lock)
    result = check.run(ScannedImage(source), "t", "static")
    return f"{result.status}: {result.detail}"


@pytest.mark.parametrize(
    ("layers", "said"),
    [
        ([MAPS, wheel({f"{SITE}/atlas.py": ""})], "passed: 2 conda packages"),
        ([MAPS, {"opt/ray/bin/maps": "from the key files"}], "passed"),
        ([MAPS, wheel({"opt/ray/bin/maps": "from conda"})], "passed"),
        ([], "failed: maps-1.5-0 is missing"),
        ([MAPS, {"opt/ray/conda-meta/more-1-0.json": "{}"}], "failed: more-1-0 is not in the lock"),
        ([MAPS, wheel({"opt/ray/bin/maps": "other"})], "failed: a wheel has replaced files of conda's: /opt/ray/bin"),
        ([MAPS, wheel({f"{SITE}/maps/__init__.py": "code = 1"})], "maps/__init__.py (by atlas)"),
    ],
)
def test_the_packages_are_as_locked_and_no_wheel_overwrites_one(store, layers, said):
    assert said in judged(conda_packages, store, *layers)


@pytest.mark.parametrize(
    ("needed", "said"), [("maps>=1", "passed"), ("maps>=2", "not 1.5"), ("maps[plot]", "maps needs colours")]
)
def test_conda_answers_for_its_packages_requirements_but_not_for_their_extras(store, needed, said):
    assert said in judged(requirements, store, MAPS, wheel({}, needed))


@pytest.mark.parametrize(("version", "said"), [("1.5", "passed: 3 packages"), ("1.6", "maps-1.6-0")])
def test_the_image_has_the_conda_packages_of_the_projects_lock(store, tmp_path, version, said):
    manifest = '[workspace]\nchannels = []\nplatforms = ["linux-aarch64"]\n[dependencies]\nmaps = "*"\nray-core = "*"\n'
    stems = ("python-3.12.13-h0_cpython", f"maps-{version}-0", "ray-core-2.61.0-0")
    records = {f"linux-aarch64/{stem}.conda": {"sha256": "ab" * 32, "depends": []} for stem in stems}
    folder = put(tmp_path / "app", {"pixi.toml": manifest, "pixi.lock": pixi_lock("linux-aarch64", records)})
    _, image = plan(folder, version="1", python="3.12", architectures=["arm64"])
    assert said in judged(matches_lock, store, MAPS, planned=image)
