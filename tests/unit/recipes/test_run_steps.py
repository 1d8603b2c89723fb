"""Steps of `run`, offline: their keys, their inputs, and the scripts that make their layers."""

import importlib
import json
import os
import shutil
import sys
from dataclasses import replace

import pytest
from e2b_dockerfile_utils import parse_dockerfile_ast

from buildkit.docker.builds import explain
from buildkit.errors import BadInput, Failure
from buildkit.images.layer_plan import plan_layers
from buildkit.lock import files
from buildkit.lock.status import inputs_of
from buildkit.recipes.templating import _environment
from buildkit.recipes.tools import FOLDER
from buildkit.runtime.payloads import edits
from buildkit.state import fingerprint
from buildkit.state.project import Project
from tests.support.applications import installed
from tests.support.checkouts import PYPROJECT, git
from tests.support.packages import put
from tests.support.tools import ROOT, plan_of, run

STUBS = {"name": "stubs", "command": "make", "inputs": ["proto"]}
TREE = {"pyproject.toml": PYPROJECT, "main.py": "", "proto/a.proto": "1"}


@pytest.fixture
def taken(tmp_path):
    """The inputs of an app in a subfolder, on the lock of this repository's Ray image."""
    put(tmp_path / "app", TREE)
    lock, _ = files.read(ROOT / "dockerfiles/ray-2.61.0-py312-cpu")
    pins = {files.SYSTEM: ""}
    lock = replace(lock, resolved={**lock.resolved, "base_digest": f"sha256:{'0' * 64}"}, lists=lock.lists | pins)

    def taken(*steps, ray=None, **entry):
        app = {"project": "app", "run": steps, **entry}
        matrix = {"ray": {"versions": "2.61.0", "python": "3.12", **(ray or {})}, "apps": {"demo": app}}
        project = Project(put(tmp_path, {"matrix.yaml": json.dumps(matrix)}) / "matrix.yaml")
        image = project.plan.select(["app-*"])[0].image
        files.write(project.folder(image), replace(lock, inputs=inputs_of(project, image)))
        return fingerprint.take(project, image)

    return taken


def layer(inputs, name="run-stubs"):
    return next(each for each in plan_layers(inputs, "amd64", "gzip", "oci") if each.name == name).fingerprint


def test_a_layer_changes_with_its_command_its_inputs_and_what_lies_below_and_with_nothing_else(taken, tmp_path):
    first = layer(taken(STUBS))
    put(tmp_path, {"app/main.py": "edited", "app/other.proto": "", "note": ""})
    assert first
    assert layer(taken(STUBS, {"name": "later", "command": ":"}, labels={"a": "b"}, version="2")) == first
    others = [
        taken({**STUBS, "command": "make all"}),
        taken({**STUBS, "root": True}),
        taken({"name": "earlier", "command": ":"}, STUBS),
        taken(STUBS, env={"A": "b"}),
        taken(STUBS, files={"note": "/opt/note"}),
    ]
    put(tmp_path, {"app/proto/a.proto": "2"})
    assert len({first, *map(layer, others), layer(taken(STUBS))}) == 7


@pytest.mark.parametrize("instruction", ["RUN useradd probe", "COPY --from=project app/main.py /etc/passwd"])
def test_a_template_may_write_files_only_above_the_steps(taken, tmp_path, instruction):
    def dockerfile(block, text, *steps):
        extends = '{% extends "ray-buildkit/ray.Dockerfile.j2" %}'
        put(tmp_path, {"templates/ray.Dockerfile.j2": f"{extends}{{% block {block} %}}\n{text}\n{{% endblock %}}"})
        _environment.cache_clear()
        return taken(*steps, apt=["jq"]).recipe.dockerfile

    with pytest.raises(BadInput, match=f"(?s)below the steps.*{instruction}"):
        dockerfile("system", instruction, STUBS)
    assert instruction in dockerfile("root", instruction, STUBS)
    assert instruction in dockerfile("system", instruction)
    assert "ENV A=b" in dockerfile("system", "ENV A=b", STUBS)


def test_a_command_stays_text_and_has_no_network(taken):
    command = 'cat <<EOF \\\n"$HOME" {{ 1 }} é\nEOF\nFROM evil\n# RUN x\u2028y'
    instructions = parse_dockerfile_ast(taken({"name": "a", "command": command}).recipe.dockerfile).instructions
    (step,) = (each for each in instructions if "--network=none" in each.flags)
    assert list(step.args[-3:]) == ["a", "/home/ray/app", command]


def test_inputs_are_what_git_lists_less_what_is_ignored_inside_them(taken, tmp_path):
    put(tmp_path, {"app/.gitignore": "*.log\n", "app/proto/a.log": "", "app/proto/draft": "", "proto/of-ray": ""})
    git(tmp_path, "init")
    git(tmp_path, "add", "app/proto/a.proto")

    def seen(**keys):
        return {name: tree["proto"].keys() for name, tree in taken(STUBS, **keys).described["contexts"].items()
                if name.startswith("inputs-")}  # fmt: skip

    assert seen(ignore=["draft"]) == {"inputs-stubs": {"a.proto"}}
    assert seen(ignore=["proto/"]) == {"inputs-stubs": {"a.proto", "draft"}}
    assert seen(ray={"run": [{**STUBS, "name": "all"}]})["inputs-all"] == {"of-ray"}
    for name, said in {"proto/a.log": "all of it is ignored", "protos": "does not exist"}.items():
        with pytest.raises(BadInput, match=said):
            taken({**STUBS, "inputs": [name]})


def test_naming_an_input_is_no_consent_to_publish_it(taken, tmp_path):
    git(put(tmp_path, {"app/.env": "TOKEN=abcdefgh12345678\n"}), "init")
    snapshot, source = taken({**STUBS, "inputs": [".env"]}, ignore=[".env"]).snapshots[-1], str(tmp_path / "app/.env")
    assert (snapshot.stray_files(), snapshot.credential_files) == ({source}, {source})
    assert (snapshot.named, snapshot.python_project) == (set(), None)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("run: [{name: a, command: x}], flavors: {cpu: {run: [{name: a, command: y}]}}", "two entries called 'a'"),
        ("run: [{name: a-, command: x}]", "letter or a digit"),
        ("run: [{name: a, command: ' '}]", "this is empty"),
        ("run: [{name: a, command: x, inputs: [../x]}]", "holds '..'"),
        ("checks: [{name: a, command: x, groups: [dev]}]", "only an app has dependency groups"),
    ],
)
def test_a_bad_entry_is_refused(keys, said):
    with pytest.raises(BadInput, match=said):
        plan_of(f"ray: {{versions: 2.61.0, python: '3.12', {keys}}}")


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("echo 'No such file'; false | cat; true", "Correct the step"),
        ("echo 'Temporary failure in name resolution'; exit 75", "has no network"),
        ("echo 'touch: Permission denied'; exit 1", "root: true"),
    ],
)
def test_a_failure_is_the_steps_own_whatever_it_prints(tmp_path, command, remedy):
    done = run("bash", FOLDER / "run_step.sh", "stubs", tmp_path, command, status=None)
    lines = ["[step-stubs 1/1] RUN", *(f"0.1 {line}" for line in done.stdout.splitlines())]
    lines.append(f"ERROR: process did not complete successfully: exit code: {done.returncode}")
    error = explain("app", put(tmp_path, {"log": "".join(f"#9 {line}\n" for line in lines)}) / "log")
    assert (type(error), "The step 'stubs' ended" in error.cause, remedy in error.remedy) == (Failure, True, True)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module
    for name in ("step_layer", "linked_packages", "bytecode", "seal"):
        sys.modules.pop(name, None)


def test_only_what_a_step_wrote_is_taken(script, tmp_path):
    lower = put(tmp_path / "lower", {"etc/a": "1", "etc/b": "2", "etc/c": "", "tmp/old": "", "x/__pycache__/m.pyc": ""})
    inputs = put(tmp_path / "inputs", {"app/kept": "", "app/edited": "1", "app/gone": ""})
    after = shutil.copytree(inputs, shutil.copytree(lower, tmp_path / "after"), dirs_exist_ok=True)
    put(after, {"etc/a": "2", "app/edited": "2", "app/new/m.py": "", "app/new/__pycache__/m.pyc": "", "tmp/x": ""})
    shutil.copystat(lower / "etc/a", after / "etc/a")
    (after / "etc/c").chmod(0o755)
    for name in ("app/gone", "tmp/old", "x/__pycache__/m.pyc"):
        os.remove(after / name)

    def written():
        return list(script("step_layer").written(lower, inputs, after, {"/tmp"}))

    assert written() == ["/app/edited", "/app/new", "/app/new/m.py", "/etc/a", "/etc/c"]
    os.remove(after / "etc/b")
    with pytest.raises(SystemExit, match="has removed /etc/b"):
        written()


def test_an_installed_package_sees_what_is_generated_beside_its_source(script, tmp_path):
    own = {"shop/__init__.py": "", "shop/api.py": "1", "acme/tools/__init__.py": ""}
    project = put(tmp_path / "app", {f"lib/{name}": text for name, text in own.items()} | {"x/shop/__init__.py": ""})
    site = put(tmp_path / "site", {**own, "shop/_version.py": "", "elsewhere/__init__.py": "2"})
    roots = script("linked_packages").link(site, project, project)
    put(project, dict.fromkeys(["lib/shop/made.py", "lib/acme/tools/made.py", "lib/acme/made.py", "lib/top.py"], ""))
    code = "import shop.made, shop._version, acme.tools.made, acme.made, top, elsewhere"
    run(sys.executable, "-c", code, cwd=tmp_path, env={"PYTHONPATH": os.pathsep.join(map(str, [site, *roots]))})
    assert (roots, (site / "elsewhere").is_symlink()) == ([project / "lib"], False)


def test_a_watched_edit_reaches_a_linked_package_and_leaves_what_was_generated(script, tmp_path, monkeypatch):
    own = {"shop/__init__.py": "", "shop/api.py": "1"}
    project = put(tmp_path / "app", {f"src/{name}": text for name, text in own.items()})
    site = put(tmp_path / "site", installed("shop", own))
    script("linked_packages").link(site, project, project)
    put(project, {"src/shop/made.py": "made"})
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(edits, "REMEMBERED", tmp_path / "remembered")
    edits.apply(str(project), "shop", {"src/shop/api.py": {"content": "Mg==", "mode": 0o644}})
    assert [(site / "shop" / name).read_text() for name in ("api.py", "made.py")] == ["2", "made"]
