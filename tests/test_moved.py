"""What each release offered still works. The files data/names-*.json list it, and are never edited."""

import dataclasses
import importlib
import inspect
import json
import sys

import pytest

from buildkit import _moved
from tests.support.tools import ROOT, locked_project, run

OFFERED = [
    pytest.param(module, names, id=f"{path.stem}-{module}")
    for path in sorted(ROOT.glob("tests/data/names-*.json"))
    for module, names in json.loads(path.read_text()).items()
]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def find(module, dotted):
    outer, _, inner = dotted.partition(".")
    found = getattr(module, outer)
    if not inner or hasattr(found, inner):
        return getattr(found, inner) if inner else found
    fields = (
        [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else found.model_fields
    )
    assert inner in fields, dotted
    return None


@pytest.mark.parametrize(("name", "offered"), OFFERED)
def test_every_name_imports_and_takes_its_old_arguments(name, offered):
    module = importlib.import_module(name)
    for dotted, arguments in offered.items():
        found = find(module, dotted)
        if arguments is None:
            continue
        now = {key: p for key, p in inspect.signature(found).parameters.items() if key != "self"}
        is_reworded = hasattr(found.__init__ if inspect.isclass(found) else found, "__wrapped__")
        old = [word.strip("*?") for word in arguments.split()]
        old = [_moved._WORDS.get(word, word) if is_reworded else word for word in old]
        positional = [word for word, spelt in zip(old, arguments.split(), strict=True) if not spelt.startswith("*")]
        assert list(now)[: len(positional)] == positional, dotted
        assert set(old) <= set(now), dotted
        required = {word for word, spelt in zip(old, arguments.split(), strict=True) if not spelt.endswith("?")}
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        assert {key for key, p in now.items() if p.default is p.empty and p.kind not in variadic} <= required, dotted


def test_a_name_that_a_module_only_imported_is_still_found_there():
    imported = json.loads((ROOT / "buildkit/_old/imported.json").read_text())
    assert "QUICK" in imported["doctor"] and "ARCHITECTURES" in imported["check.clusters"]
    lost = [
        f"{module}.{name}"
        for module, names in imported.items()
        for name in names
        if not hasattr(importlib.import_module(f"buildkit.{module}"), name)
    ]
    assert lost == []


OLD_SCRIPT = """
import sys
from pathlib import Path

import buildkit.tags
from buildkit import build, lock, render
from buildkit.audit import Candidate, Half, judge
from buildkit.images import OperatorImage, RayImage
from buildkit.matrix import load
from buildkit.matrix.model import Contents
from buildkit.plan import make_plan
from buildkit.project import Project
from buildkit.smoke.kuberay import *
from buildkit.store import Store
from tests.support import images

path = Path(sys.argv[1])
project = Project(path)
(image,) = make_plan(load(path)).images
assert isinstance(image, RayImage) and not isinstance(image, OperatorImage)
store = Store(path.parent / "store")
half = Half.read(candidate=Candidate("t", "arm64", store, images.make(store, "arm64", {"a": "b"}), Contents()))
print(
    lock.current(project, image).resolved["ray"],
    build.runs_on_target(render.rendered(project, image)["Dockerfile"]),
    buildkit.tags.python_tag(image.python),
    project.orphans(),
    half.candidate.target,
    judge(half=half, halves=[half], is_ray=False)[0].status,
    AGENT_PORT,
)
"""


def test_a_script_for_that_version_runs_unchanged_and_is_told_what_has_moved(tmp_path):
    done = run(sys.executable, "-c", OLD_SCRIPT, locked_project(tmp_path), cwd=ROOT)
    assert done.stdout.split() == ["2.61.0", "False", "py312", "[]", "t", "passed", "52365"]
    assert "<string>:12: DeprecationWarning: buildkit.project is deprecated: use buildkit.build.project" in done.stderr
    assert "ScannedImage.candidate is deprecated" in done.stderr


def test_the_package_itself_uses_no_old_name():
    everything = (
        "import buildkit, pkgutil; [__import__(m.name) for m in pkgutil.walk_packages(buildkit.__path__, 'buildkit.')"
    )
    everything += " if 'payloads.' not in m.name and '__main__' not in m.name and '._old.' not in m.name]"
    assert "is deprecated: use" not in run(sys.executable, "-W", "always", "-c", everything).stderr
