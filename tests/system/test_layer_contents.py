"""What lands in a layer: the user's files on top of the base, and wheels that write the same path."""

import os

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.checks.smoke.ray.node_checks import nameless
from buildkit.recipes.ray import wheel_groups
from buildkit.runtime.lab import RESTRICTED, Lab
from tests.support import layered
from tests.support.hub import Hub
from tests.support.layered import Checkout, wheel_of
from tests.support.packages import Index, put, sdist

SITE = "/opt/ray/lib/python3.12/site-packages"
NAMESPACE = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"


def vision(name, *, large=False):
    """Each has other files at the same paths, as the OpenCV packages do."""
    members = {"cv/__init__.py": f"WHO = {name!r}\n", "cv/model.bin": name}
    return wheel_of(name, "1.0", members | ({f"cv/{name}.bin": bytes(1_200_000)} if large else {}))


def careless(name, stub):
    members = {"tests/__init__.py": f"WHO = {name!r}\n", "README.md": name, "shared/__init__.py": stub}
    return wheel_of(name, "1.0", members | {"shared/same.py": "SAME = 1\n"})


# The small wheels whose names start with `eye` or `messy` fall into one group, and so into one layer.
WHEELS = {
    **layered.WHEELS,
    **sdist("homemade", "1.0"),
    **vision("big-eye", large=True),
    **vision("eye-e"),
    **vision("eye-m"),
    **wheel_of("viewer", "1.0", {"viewer.py": ""}, "eye-e"),
    **careless("messy-b", "REAL = 1\n"),
    **careless("messy-l", NAMESPACE),
}


@pytest.fixture(scope="module", autouse=True)
def index(engine):
    upstream = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    with Index(WHEELS, upstream=upstream) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_BUILDKIT_PYTHON_INDEX", running.url)
        patch.setattr(wheel_groups, "LARGE_WHEEL_BYTES", layered.LARGE_WHEEL_BYTES)
        yield running


def locked(folder, arch, requirements, more="", tree=()):
    entry = f'{{project: app, ray: "2.61.0", python: "3.12", version: "1.0", {more}}}'
    matrix = f"registry: localhost:5000\narchitectures: [{arch}]\napps:\n  app: {entry}\n"
    app = {"app/requirements.txt": "\n".join(requirements), "app/main.py": ""}
    checkout = Checkout(put(folder, {"matrix.yaml": matrix, **app, **dict(tree)}))
    checkout.run("lock")
    checkout.run("render")
    return checkout


@pytest.fixture(scope="module")
def container(tmp_path_factory, engine, native):
    """It runs an image that has passed the audit, as an arbitrary user and with a read-only root."""
    folder = tmp_path_factory.mktemp("contents")
    places = {
        "tiny.py": f"{SITE}/tiny.py",
        "a": "/sbin/a",
        "b": "/lib/own/b",
        "c": "/var/run/own/c",
        "d": "/home/ray/.cache/own/d",
        "certs": "/etc/ssl/certs",
        "e": "/var/mail/e",
        "f": "/opt/weights/f",
    }
    tree = {name: name for name in "abcdef"} | {"tiny.py": "SIZE = 7\n", "certs/corp.txt": "corp"}
    with Hub({}) as storage:
        storage.plain["ranker.bin"] = b"weights"
        url = f'{{url: "{storage.url}/files/ranker.bin"}}'
        more = f"workdir: /srv, files: {places}, models: {{/lib/ranker.bin: {url}, /srv/ranker.bin: {url}}}"
        checkout = locked(folder, native, ["tiny", "homemade", "big-eye", "viewer", "messy-b", "messy-l"], more, tree)
        checkout.run("build")
    checkout.run("smoke", "--level", "quick")
    (source,) = lookup.in_store(checkout.project, "app-app")
    with Lab(engine, folder) as lab:
        options = {**RESTRICTED, "user": f"{lab.arbitrary_uid}:0"}
        yield lab.idle(lab.load(ScannedImage(source)), "contents", **options)


@pytest.fixture
def output_of(container):
    return lambda command: container.execute(["/bin/bash", "-lc", command], 60).output.split()


def test_a_file_replaces_a_module_of_the_same_length(output_of):
    assert output_of("python -c 'import tiny; print(tiny.SIZE)'") == ["7"]


def test_links_of_the_base_stay_and_lead_to_the_files(output_of):
    assert output_of("readlink /sbin /lib /var/run") == ["usr/sbin", "usr/lib", "/run"]
    assert output_of("cat /sbin/a /lib/own/b /var/run/own/c /lib/ranker.bin") == ["abcweights"]


def test_lower_folders_keep_their_owners_and_new_ones_in_the_home_are_the_users(output_of):
    assert output_of("stat -c %U /home/ray/.cache /srv /etc/ssl/certs") == ["ray", "ray", "root"]
    assert output_of("stat -c %a /var/mail /home/ray") == ["2775", "1777"]


def test_a_direct_dependency_wins_whole_over_an_indirect_one(output_of):
    assert output_of(f"python -c 'import cv; print(cv.WHO)'; cat {SITE}/cv/model.bin") == ["big-eye", "big-eye"]


def test_a_package_from_source_is_gathered_into_its_layer(output_of):
    assert output_of("python -c 'import homemade; print(homemade.__file__)'") == [f"{SITE}/homemade.py"]


def test_harmless_collisions_are_decided_by_rule(output_of):
    assert output_of("python -c 'import tests, shared; print(tests.WHO, shared.REAL)'") == ["messy-l", "1"]


def test_an_arbitrary_user_has_a_name(container, output_of):
    assert nameless(container, 60) is None
    assert output_of("python -c 'import getpass; print(getpass.getuser())'") == ["ray"]


def test_two_direct_dependencies_in_one_layer_stop_the_build(tmp_path, native):
    said = locked(tmp_path, native, ["eye-e", "eye-m"]).run("build", status=1).stderr
    assert "eye-e and eye-m write different files at cv/__init__.py and 1 more" in said
    assert "Keep one of them" in said
