"""Application images, offline: what an entry leaves to its project, and what is copied of it."""

import json
import re

import pytest

from buildkit import matrix
from buildkit.checks import audit
from buildkit.checks.audit import ImageSource
from buildkit.errors import BadInput
from buildkit.matrix.model import Contents
from buildkit.matrix.planner import make_plan
from buildkit.recipes.ray.contexts import of_folder
from buildkit.state.project import Project
from tests.support import images
from tests.support.checkouts import copy_context, git
from tests.support.images import SITE, Moded, ray_layer
from tests.support.packages import put
from tests.support.tools import cli, cli_json

RAY = (
    "ray: {versions: [2.58.2, 2.61.0], python: [3.11, 3.12], env: {A: ray}, "
    "flavors: {cpu: , big: {base: 'big:1', env: {B: big}}}}\n"
)
KEY = "-----BEGIN EC PRIVATE " + "KEY-----\n" + "A" * 64


def pyproject(more="", version='version = "1.4.2"'):
    return f'[project]\nname = "Fraud_API"\n{version}\n{more}\n'


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def app(entry="", top=RAY, **tree):
        put(tmp_path, {"matrix.yaml": f"{top}apps:\n  fraud: {{project: fraud, {entry}}}\n"})
        put(tmp_path / "fraud", {"pyproject.toml": pyproject(), **tree.get("files", {})})
        return make_plan(matrix.load(tmp_path / "matrix.yaml")).select(["app-*"])[0].image

    return app


def test_the_defaults_come_from_the_project_and_the_matrix(app):
    image = app("flavor: big, env: {C: own}, serve: 'fraud.api:app'")
    assert (image.id, image.repository, image.base) == ("app-fraud", "localhost:5000/fraud", "big:1")
    assert (image.tags, image.aarch64_tags) == (("1.4.2", "latest"), ("1.4.2-aarch64", "latest-aarch64"))
    assert (image.ray_version, image.python, image.extras) == ("2.61.0", "3.11", ("default", "serve"))
    assert (image.contents.env, image.contents.workdir) == ({"A": "ray", "B": "big", "C": "own"}, "/home/ray/app")


UV_LOCK = """
[[package]]
name = "ray"
version = "2.49.0"
resolution-markers = ["python_full_version < '3.12'"]
[[package]]
name = "ray"
version = "2.55.0"
resolution-markers = ["python_full_version >= '3.12'"]
"""


@pytest.mark.parametrize(
    ("files", "top", "expected"),
    [
        ({"uv.lock": UV_LOCK}, "", ("2.55.0", "3.12")),
        ({"uv.lock": UV_LOCK, ".python-version": "\ufeff# ours\r\n3.11.4\r\n"}, "", ("2.49.0", "3.11")),
        ({"pyproject.toml": pyproject('dependencies = ["Ray[data]==2.50.1"]')}, RAY, ("2.50.1", "3.11")),
        (
            {"pyproject.toml": pyproject('dependencies = ["ray<2.60"]\nrequires-python = ">=3.12.2"')},
            RAY,
            ("2.58.2", "3.12"),
        ),
    ],
)
def test_a_project_says_its_own_ray_and_python(app, files, top, expected):
    image = app(top=top, files=files)
    assert (image.ray_version, image.python) == expected


@pytest.mark.parametrize(
    ("entry", "options", "said"),
    [
        ("", {"top": ""}, "matrix.yaml:2: apps.fraud: nothing says which Ray"),
        ("flavor: bigg", {}, "Did you mean 'big'"),
        ("ray: 2.61.0", {"files": {"uv.lock": UV_LOCK}}, "asks for Ray 2.61.0, but .*uv.lock has 2.49.0"),
        (
            "python: 3.11",
            {"files": {"pyproject.toml": pyproject('requires-python = ">=3.12"')}},
            "requires Python >=3.12, not 3.11",
        ),
        ("", {"files": {"pyproject.toml": pyproject(version='dynamic = ["version"]')}}, "Give the app a 'version'"),
        ("", {"files": {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['a']"}}, "Name one of its members"),
        ("", {"files": {"pyproject.toml": '[project]\nname = "a\\nRUN id"'}}, "no valid name"),
        ("", {"files": {"pyproject.toml": "[project"}}, "is not valid TOML"),
        ("repository: ray", {}, "would share the tag .*latest"),
    ],
)
def test_mistakes_are_named(app, entry, options, said):
    with pytest.raises(BadInput, match=said):
        app(entry, **options)


def test_tag_replaces_the_tags_of_apps_alone(app):
    app()
    planned = {image["id"]: image for image in cli_json("plan", "--tag", "3f2a9c1", "--tag", "main")["images"]}
    assert planned["app-fraud"]["tags"] + planned["app-fraud"]["aarch64_tags"] == [
        "3f2a9c1",
        "main",
        "3f2a9c1-aarch64",
        "main-aarch64",
    ]
    assert "main" not in planned["ray-2.61.0-py312-cpu"]["tags"]
    assert "--tag: 'feature/x' is not usable as a tag" in cli("plan", "--tag", "feature/x", status=2).stderr
    assert "--tag is for apps" in cli("plan", "--tag", "main", "ray-*", status=2).stderr


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("/opt/tool/bin:$PATH", "$PATH would not be expanded. List the folders under 'path'"),
        ("src:${PYTHONPATH}", "${PYTHONPATH} would not be expanded. Spell the value out"),
        ("$(HOME)/x", "$(HOME) would not"),
        ("$$$HOME", "$HOME would not"),
    ],
)
def test_a_variable_in_env_is_an_error(app, value, said):
    with pytest.raises(BadInput, match=re.escape(said)):
        app(f"env: {{A: '{value}'}}")


def test_two_dollar_signs_in_env_are_one(app):
    image = app("env: {A: $$HOME, B: $5, C: '^a$', D: $$$$}")
    assert image.contents.env == {"A": "$HOME", "B": "$5", "C": "^a$", "D": "$$"}


def test_an_app_follows_every_ignore_file(app, tmp_path):
    left_out = [".env", "a.log", "data/big", "m.ckpt", "notes/a.md", "src/tmp/a", ".venv/bin/python", "secret.txt"]
    kept = ["pyproject.toml", ".gitignore", ".dockerignore", "src/.gitignore", "src/a.py", "src/keep.log"]
    rules = {".gitignore": "*.log\n", ".dockerignore": "notes\n", "src/.gitignore": "tmp/\n!keep.log\n"}
    image = app("ignore: [data/, '*.ckpt']", files=dict.fromkeys(left_out + kept[1:], "") | rules)
    git(tmp_path, "init")
    put(tmp_path, {".gitignore": ".env\n", ".dockerignore": "fraud/secret.txt"})
    project = Project(tmp_path / "matrix.yaml")
    context = of_folder(project, image.ray, image.application.folder)
    copy = copy_context(context, project.new_scratch())
    assert sorted(path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()) == sorted(kept)


def audited(store, layers, files=None, labels=None):
    sources = [
        ImageSource(
            arch,
            arch,
            store,
            images.make(store, arch, *layers(arch), User="1000", Labels=labels or {}),
            Contents(files=files or {}),
            version="2.61.0",
        )
        for arch in ("amd64", "arm64")
    ]
    return {result.check: result.detail for result in audit.examine(sources, ["arm64"])[1] if result.status == "failed"}


@pytest.mark.parametrize(
    ("name", "content", "named", "fails"),
    [
        (".env", "A=b", None, True),
        ("conf/.env.production", "A=b", None, True),
        ("deploy", KEY, None, True),
        ("account.json", json.dumps({"pad": "x" * 9000, "private_key": KEY}), None, True),
        (".aws/credentials", "[default]", None, True),
        (".pypirc", "[corp]\npassword = abc", None, True),
        (".pypirc", "[corp]\nusername = ci", None, False),
        (".env.example", "A=", None, False),
        ("check.py", repr(KEY.partition("\n")[0]), None, False),
        (".env", "A=b", {"fraud/.env": "/app/.env"}, False),
        (".env", "A=b", {"fraud/.env": "/app/"}, False),
    ],
)
@pytest.mark.parametrize("layer", ["files", "app"])
def test_a_secret_among_the_users_own_files_fails_the_audit(store, layer, name, content, named, fails):
    own = {f"app/{name}": Moded(content, 0o644, 1000)} | (
        {f"{SITE}/ray-buildkit-project.pth": ""} if layer == "app" else {}
    )
    files = ({"fraud": "/app"} if layer == "files" else {}) | (named or {})
    found = audited(store, lambda arch: [ray_layer(arch) | {f"{SITE}/tests/key.pem": KEY}, own], files)
    assert found.keys() == ({"secrets"} if fails else set())
    assert not fails or (name in found["secrets"] and "key.pem" not in found["secrets"])


@pytest.mark.parametrize(
    ("stated", "fails"), [("click=8.2.1/8.1.0", False), ("click=8.1.0/8.2.1", True), ("six=1/2", True)]
)
def test_the_audit_accepts_just_the_differences_that_were_locked(store, stated, fails):
    def layers(arch):
        return [ray_layer(arch, click="8.2.1" if arch == "amd64" else "8.1.0")]

    assert ("halves-packages" in audited(store, layers, labels={"io.ray-buildkit.differences": stated})) == fails
