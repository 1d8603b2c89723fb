"""Images with conda packages: a mock channel for both architectures, and conda-forge's GDAL in a Ray task."""

import json
import os

import pytest
from ruamel.yaml import YAML

from buildkit import api
from buildkit.checks.audit import ScannedImage, lookup
from buildkit.checks.smoke.ray import conda_checks
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.lock.conda import Conda
from buildkit.registry import filesystem
from buildkit.release.publish.sbom import make_sbom
from buildkit.runtime.lab import Lab
from buildkit.util.arch import ARCHITECTURES, CONDA_SUBDIR, MACHINE
from tests.support import images, tiny_ray
from tests.support.builds import without_qemu
from tests.support.conda import PLACEHOLDER, MockChannel, package, python_files
from tests.support.conda import native as for_each_cpu
from tests.support.layered import Checkout, assert_plain_buildx_gives_the_same
from tests.support.packages import put
from tests.support.tools import cli_json

SITE = "/opt/ray/lib/python3.12/site-packages"
ACTIVATE = f"""
[ ! -f "$CONDA_PREFIX/share/map/cpu" ] || export MAP_DATA={PLACEHOLDER}/share/map
export PATH="$CONDA_PREFIX/map/bin:$PATH" LD_LIBRARY_PATH="$CONDA_PREFIX/map/lib:$LD_LIBRARY_PATH"
"""


def libmap(version):
    own = {"share/map/cpu": f"SUBDIR\0{PLACEHOLDER}/share\0", "etc/conda/activate.d/map.sh": ACTIVATE}
    return for_each_cpu("libmap", version, files=own | {"include/map.h": "", "share/man/map.1": ""})


PACKAGES = libmap("1.0") | package(
    "click",
    "8.1",
    "python",
    "libmap",
    files=python_files("click", "8.1", code="def main(): print('from conda')\n"),
    entry_points=["clicker = click:main"],
)
PACKAGES |= package("icons", "1.0", files={"bin/.icons-post-link.sh": 'uname -m >"$PREFIX/share/icons.cache"\n'})
ENVIRONMENT = "channels: [conda-forge]\ndependencies: [python=3.12, click, {pip: [ray==2.61.0, tiny]}]\n"


@pytest.fixture
def channel(engine, monkeypatch):
    """Its Python is conda-forge's."""
    solver = Conda(os.environ.get("RAY_BUILDKIT_CONDA_CHANNEL"))
    real, _ = solver.python("3.12", ARCHITECTURES, "2.36")
    records = [each for arch in ARCHITECTURES for each in solver.solve([f"python =={real}"], arch, "2.36")]
    with MockChannel(PACKAGES, records) as running, tiny_ray.index():
        monkeypatch.setenv("RAY_BUILDKIT_CONDA_CHANNEL", running.url)
        yield running


def checkout_of(folder, registry, architectures, environment=ENVIRONMENT, **entry):
    matrix = {"registry": f"{registry.host}/conda", "architectures": architectures}
    matrix["apps"] = {"maps": {"version": "1", **entry}}
    return Checkout(put(folder, {"matrix.yaml": json.dumps(matrix), "environment.yml": environment}))


def passed_by(checkout, level):
    for command in ("lock", "render", "build"):
        checkout.run(command)
    results = cli_json("smoke", "--level", level, "-f", checkout.matrix)["results"]
    return {each["check"] for each in results if each["status"] == "passed"}


def test_the_other_architecture_gets_its_packages_with_no_emulation(tmp_path, registry, channel, foreign):
    checkout = checkout_of(tmp_path, registry, [foreign])
    with without_qemu(foreign):
        passed = passed_by(checkout, "quick")
    assert {"conda-packages", "requirements", "elf-machine", "lower-layers"} <= passed
    store = checkout.project.store
    scanned = images.scanned(store, checkout.receipt(f"app-maps-{foreign}").image)
    data = filesystem.read(store, scanned.fs.get("/opt/ray/share/map/cpu"))
    assert data.rstrip(b"\0") == f"{CONDA_SUBDIR[foreign]}\0/opt/ray/share".encode()
    assert scanned.which("clicker").data == b"#!/opt/ray/bin/python3.12"
    assert scanned.packages["click"] == "8.1" and scanned.fs.get(f"{SITE}/__pycache__/click.cpython-312.pyc")
    assert scanned.which("openssl").name == "/opt/ray/bin/openssl" and scanned.fs.get("/opt/ray/include/map.h")
    assert not scanned.fs.get("/opt/ray/share/man")
    assert (scanned.env["MAP_DATA"], scanned.env["LD_LIBRARY_PATH"]) == ("/opt/ray/share/map", "/opt/ray/map/lib")
    assert scanned.search_path[:2] == ["/opt/ray/map/bin", "/opt/ray/bin"]


def activation(checkout, target, engine, tmp_path, members=None, **settings):
    project, parent = checkout.project, checkout.receipt(target.id).image
    image = images.make(project.store, target.arch, *filter(None, [members]), parent=parent, **settings)
    with Lab(engine, tmp_path) as lab:
        loaded = lab.load(ScannedImage(lookup.of_target(target, project.store, image)))
        return conda_checks.activation.run(Shell.open(lab, loaded, "shell"), "t", "native")


@pytest.mark.long
def test_a_patch_rebuilds_one_layer_and_shows_in_the_diff_and_the_sbom(tmp_path, registry, channel, engine, native):
    checkout, name = checkout_of(tmp_path / "app", registry, [native]), f"app-maps-{native}"
    checkout.release()
    assert_plain_buildx_gives_the_same(checkout, name, engine, tmp_path / "plain")

    (target,) = checkout.project.plan.images[0].targets
    assert activation(checkout, target, engine, tmp_path).status == "passed"
    unset = activation(checkout, target, engine, tmp_path, Env=["PATH=/opt/ray/map/bin:/opt/ray/bin:/usr/bin:/bin"])
    assert unset.status == "failed" and "MAP_DATA=/opt/ray/share/map" in unset.detail
    no_profile = activation(checkout, target, engine, tmp_path, {"etc/profile.d/zz-path.sh": ""})
    assert no_profile.status == "failed" and "under bash -lc" in no_profile.detail

    channel.packages |= libmap("1.1")
    checkout.run("patch")
    checkout.run("build")
    assert [layer.partition("-")[0] for layer in checkout.built(name)] == ["conda", "app"]
    (platform,) = api.diff(f"{registry.host}/conda/maps:1", "app-maps", checkout.project).platforms
    assert [(each.kind, each.name, each.after) for each in platform.packages] == [("conda", "libmap", "1.1 0")]
    store = checkout.project.store
    sbom = make_sbom(store, store, checkout.receipt(name))
    listed = {(each["name"], each.get("versionInfo")) for each in sbom["packages"]}
    assert {("libmap", "1.1"), ("click", "8.1")} <= listed


@pytest.mark.long
def test_a_link_script_runs_as_its_refusal_says(tmp_path, registry, channel, native):
    refusal = checkout_of(tmp_path, registry, [native], conda=["icons"]).run("lock", status=2).output
    steps = YAML().load(refusal[refusal.index("\nrun:") :])
    checkout = checkout_of(tmp_path, registry, [native], conda=["icons"], **steps)
    assert "conda-packages" in passed_by(checkout, "quick")
    store = checkout.project.store
    scanned = images.scanned(store, checkout.receipt(f"app-maps-{native}").image)
    assert filesystem.read(store, scanned.fs.get("/opt/ray/share/icons.cache")).decode().strip() == MACHINE[native]


CONVERT = """
import ray

@ray.remote
def convert():
    from osgeo import osr

    osr.UseExceptions()
    source, target = osr.SpatialReference(), osr.SpatialReference()
    source.ImportFromEPSG(4326)
    target.ImportFromEPSG(3857)
    return osr.CoordinateTransformation(source, target).TransformPoint(0.0, 1.0)[0]

ray.init()
assert round(ray.get(convert.remote())) == 111319
"""


@pytest.mark.long
def test_gdal_converts_a_coordinate_in_a_ray_task(tmp_path, registry, engine, native):
    environment = "channels: [conda-forge]\ndependencies: [python=3.12, gdal, ray-default==2.61.0]\n"
    jobs = {"convert": {"entrypoint": "python convert.py", "test": "python convert.py"}}
    checkout = checkout_of(put(tmp_path, {"convert.py": CONVERT}), registry, [native], environment, jobs=jobs)
    passed = passed_by(checkout, "standard")
    assert {"job-test-convert", "conda-activation", "conda-packages", "shared-libraries", "path-login-shell"} <= passed
