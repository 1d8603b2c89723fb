"""Which files of an application can change how Ray itself runs."""

import pytest

from buildkit.checks.audit.overlay import LowerLayers
from buildkit.registry import filesystem
from tests.support import images
from tests.support.images import SITE, Link

APP = "home/ray/app"
SETTINGS = {"WorkingDir": f"/{APP}", "Env": ["PATH=/opt/ray/bin:/usr/bin", "HOME=/home/ray", "PYTHONPATH=lib"]}


def judged(store, layer, *between):
    below = images.ray_layer("amd64") | {"usr/bin/wget": "", "opt/ray/bin/ray": "", f"{SITE}/six.py": ""}
    scanned = images.scanned(store, images.make(store, "amd64", below, *between, layer, **SETTINGS))
    return LowerLayers(scanned, scanned.site).interference(filesystem.scan(store, scanned.manifest.layers[-1]))


def test_an_ordinary_application_changes_nothing(store):
    layer = {
        f"{APP}/main.py": "",
        f"{APP}/json.txt": "",
        f"{APP}/.env.example": "",
        f"{APP}/weights.pth": "",
        f"{APP}/__pycache__/main.cpython-312.pyc": "",
        f"{APP}/src/shop/json.py": "",
        f"{SITE}/shop/ray/__init__.py": "",
        f"{SITE}/shop-1.0.dist-info/METADATA": "",
        "opt/ray/bin/shop": "",
        f"{SITE}/ray-buildkit-project.pth": f"/{APP}\n",
    }
    assert judged(store, layer) is None


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        (f"{APP}/ray/__init__.py", "", "shadows the module ray"),
        (f"{APP}/json.py", "", "shadows the module json"),
        (f"{APP}/six.cpython-312-x86_64-linux-gnu.so", "", "shadows the module six"),
        (f"{APP}/lib/json.py", "", "shadows the module json"),
        (f"{APP}/json", Link("/usr/bin"), "shadows the module json"),
        (f"{APP}/json.py", Link("main.py"), "shadows the module json"),
        (f"{SITE}/ray/patched.py", "", "shadows the module ray"),
        (f"{SITE}/shop.pth", "", "at every start"),
        (f"{SITE}/ray-buildkit-project.pth", f"/{APP}\nimport os\n", "at every start"),
        (f"{SITE}/ray-buildkit-project.pth", f"/{APP}/../src\n", "at every start"),
        (f"{APP}/sitecustomize.py", "", "at every start"),
        (f"{SITE}/usercustomize/__init__.py", "", "at every start"),
        ("opt/ray/bin/ray", "", "replaces a file"),
        (f"{SITE}/.wh.six.py", "", "replaces a file"),
        ("opt/ray/bin/wget", "", "hides another program"),
        ("home/ray/.bashrc", "", "settings in the home folder"),
        ("etc/profile.d/mine.sh", "", "outside the working folder"),
    ],
)
def test_a_file_that_ray_python_or_the_shell_would_pick_up_is_named(store, path, content, said):
    why = judged(store, {f"{APP}/main.py": "", path: content})
    assert f"/{path}" in why and said in why


def test_a_further_folder_that_our_mark_names_is_judged_too(store):
    mark = {f"{SITE}/ray-buildkit-project.pth": f"/{APP}\n/{APP}/src\n"}
    assert judged(store, mark | {f"{APP}/src/shop/json.py": "", f"{SITE}/shop": Link(f"/{APP}/src/shop")}) is None
    assert "at every start" in judged(store, mark | {f"{APP}/src/sitecustomize.py": ""})


def test_the_app_may_share_a_folder_with_what_a_step_has_generated(store):
    mark, stubs = {"opt/ray/.steps/stubs": ""}, {f"{APP}/src/shop/order_pb2.py": ""}
    assert judged(store, {f"{APP}/src/shop/api.py": ""}, mark | stubs) is None
    assert "shadows the module src" in judged(store, {f"{APP}/src/shop/api.py": ""}, stubs, mark)
    assert "shadows the module ray" in judged(store, {f"{APP}/ray/b.py": ""}, mark | {f"{APP}/ray/a.py": ""})
