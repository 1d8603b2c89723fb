"""Untracked files, credential files and passwords stop a run before anything is built or uploaded."""

import shutil
from dataclasses import replace

import pytest

from buildkit.lock import entries
from buildkit.lock import files as lock_files
from buildkit.release import local_registry, preflight
from buildkit.state.project import Project
from buildkit.util import redact
from tests.support import images, servers
from tests.support.checkouts import git, write
from tests.support.git import commit
from tests.support.tools import ROOT, as_if_locked_today, cli, copy_lock, edit, locked_project, run

TEMPLATE = '{%% extends "ray-buildkit/ray.Dockerfile.j2" %%}\n{%% block root %%}\n%s\n{%% endblock %%}'
PASSWORD = "k7Gq2xWp9"


@pytest.fixture(autouse=True)
def _nothing_is_built(tmp_path, prefix, registry, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", prefix)
    monkeypatch.setattr(redact, "_passwords", set())
    monkeypatch.setattr(preflight, "require", lambda *_, **__: pytest.fail("the run went on to build"))


def an_app(folder):
    """Each of these makes a project, and returns a folder whose files reach the image."""
    shutil.copytree(ROOT / "tests/data/released-9e0063e/project", folder, dirs_exist_ok=True)
    edit(folder / "matrix.yaml", 'ray: {versions: "2.61.0", python: "3.12", extras: [default, serve]}\n', "")
    edit(folder / "matrix.yaml", 'serve: "', 'extras: [default, serve], serve: "')
    as_if_locked_today(Project(folder / "matrix.yaml"))
    return "src"


def a_path_dependency(folder):
    image = Project(locked_project(folder)).plan.images[0]
    write(folder, {"lib/pyproject.toml": '[project]\nname = "lib"\nversion = "1"\n'})
    found, _ = lock_files.read(folder / "dockerfiles" / image.id)
    listed = entries.listing([entries.Entry("lib", origin={"folder": "lib"})])
    lock_files.write(
        folder / "dockerfiles" / image.id, replace(found, lists={**found.lists, "requirements-extra.txt": listed})
    )
    return "lib"


def a_submodule(folder):
    an_app(folder)
    git(folder, "init")
    git(folder, "submodule", "add", commit_in(folder.with_name(f"{folder.name}-sub")), "vendor")
    return "vendor"


def a_linked_folder(folder):
    shutil.copytree(ROOT / "tests/data/released-9e0063e/project", folder / "app")
    locked_project(folder, "  files: {app/src: /src}\n")
    (write(folder, ["common/a.py"]) / "app/src/common").symlink_to("../../common")
    return "common"


def files(folder):
    locked_project(write(folder, ["conf/a.yaml"]), "  files: {conf: /etc/shop}\n")
    return "conf"


def a_template(folder):
    text = TEMPLATE % "COPY --from=project conf /etc/shop"
    locked_project(write(folder, {"conf/a.yaml": "x", "templates/ray.Dockerfile.j2": text}))
    return "conf"


def a_template_of_an_app(folder):
    """Git ignores the folder, so it is not in the app's own layer."""
    an_app(folder)
    text = TEMPLATE % "COPY --from=project conf /etc/shop"
    write(folder, {"conf/a.yaml": "x", ".gitignore": "conf/", "templates/ray.Dockerfile.j2": text})
    return "conf"


def beside_a_dockerfile(folder):
    locked_project(write(folder, {"templates/ray.Dockerfile.j2": TEMPLATE % "COPY *.csv /etc/"}))
    return "dockerfiles/ray-2.61.0-py312-cpu"


def an_operator(folder):
    copy_lock("operator-v0.1.0", folder / "dockerfiles/operator-v0.1.0")
    shutil.copytree(ROOT / "examples/operator", folder / "go")
    write(folder, {"matrix.yaml": "operator: {version: v0.1.0, source: go}"})
    return "go"


def commit_in(folder):
    commit(write(folder, ["lib.py"]))
    return folder


def committed(folder, make):
    taken = make(folder)
    cli("render")
    commit(folder)
    return taken


def built(folder):
    return images.fill(Project(folder / "matrix.yaml"))


def is_empty(prefix):
    host, _, path = prefix.partition("/")
    return not any(name.startswith(f"{path}/") for name in run("crane", "catalog", host).stdout.split())


@pytest.mark.parametrize(
    "make",
    [an_app, a_path_dependency, a_submodule, a_linked_folder, files, a_template, beside_a_dockerfile, an_operator],
)
def test_an_untracked_file_stops_a_release_wherever_it_comes_from(tmp_path, prefix, make):
    name = f"{committed(tmp_path, make)}/customers.csv"
    write(tmp_path, [name])
    said = cli("release", status=2).stderr
    assert f"that git does not track to {prefix}/" in said
    assert f": {name}.\n" in said
    assert is_empty(prefix)


@pytest.mark.parametrize(
    "command",
    [
        ("publish",),
        ("publish", "--stage"),
        ("publish", "--dry-run"),
        ("publish", "--receipts", ".ray-buildkit/receipts"),
        ("release", "--stage"),
        ("build", "--force", "--cache", "gha"),
        ("build", "--force", "--cache", "localhost:21001/cache"),
    ],
    ids=" ".join,
)
def test_no_command_sends_an_image_that_was_built_with_an_untracked_file(tmp_path, prefix, command):
    committed(tmp_path, files)
    built(write(tmp_path, ["conf/customers.csv"]))
    assert "conf/customers.csv" in cli(*command, status=2).stderr
    assert is_empty(prefix)


def test_a_build_that_holds_an_untracked_file_is_not_published_after_the_file_is_gone(tmp_path, prefix):
    committed(tmp_path, files)
    built(write(tmp_path, ["conf/customers.csv"]))
    write(tmp_path, {".gitignore": "*.csv"})
    assert "was built from other inputs" in cli("publish", status=1).output
    assert is_empty(prefix)


def test_a_nested_repository_is_untracked_whatever_it_tracks_itself(tmp_path):
    committed(tmp_path, an_app)
    commit_in(tmp_path / "other")
    assert "other/lib.py" in cli("publish", status=2).stderr


@pytest.mark.parametrize(
    "remedy",
    [
        lambda folder: git(folder, "add", "table.csv"),
        lambda folder: write(folder, {".git/info/exclude": "table.csv"}),
        lambda folder: edit(folder / "matrix.yaml", "project: .", "project: ., ignore: [table.csv]"),
        lambda folder: edit(folder / "matrix.yaml", "project: .", "project: ., files: {table.csv: /data/}"),
    ],
    ids=["add", "ignore in git", "ignore in the matrix", "name"],
)
def test_each_remedy_works_and_what_init_wrote_needs_none(tmp_path, remedy):
    an_app(tmp_path)
    git(tmp_path, "init")
    git(tmp_path, "add", "src", "pyproject.toml")
    cli("init")
    cli("render")
    assert ": table.csv.\n" in cli("publish", "-f", write(tmp_path, ["table.csv"]) / "matrix.yaml", status=2).stderr
    remedy(tmp_path)
    cli("render")
    built(tmp_path)
    cli("publish")


@pytest.mark.parametrize("has_moved", [False, True])
def test_the_default_registry_takes_a_project_that_was_never_committed(
    tmp_path, prefix, registry, monkeypatch, has_moved
):
    an_app(tmp_path)
    git(tmp_path, "init")
    cli("render")
    built(tmp_path)
    with servers.Server(lambda request: request.answer(403)) as stranger:
        default = stranger.host if has_moved else registry.host
        monkeypatch.setattr(local_registry, "DEFAULT_REGISTRY", default)
        monkeypatch.setattr(local_registry, "SPARE_PORTS", [int(registry.host.rpartition(":")[2])])
        cli("publish", "--registry", f"{default}/{prefix.partition('/')[2]}")
    assert not is_empty(prefix)


@pytest.mark.parametrize(
    ("make", "command"),
    [(make, "release") for make in (a_path_dependency, a_template, a_template_of_an_app, beside_a_dockerfile)]
    + [(make, "build --cache gha") for make in (an_app, files, an_operator)],
)
@pytest.mark.parametrize("in_git", [True, False])
def test_a_credential_file_that_the_audit_would_miss_stops_the_run(tmp_path, prefix, make, command, in_git):
    name = f"{make(tmp_path)}/.aws/credentials"
    cli("render")
    write(tmp_path, [name])
    if in_git:
        commit(tmp_path)
    assert f"could read {name}." in cli(*command.split(), status=1).stderr
    assert is_empty(prefix)


@pytest.mark.parametrize(
    "tree",
    [
        {"requirements.txt": "--extra-index-url URL\n"},
        {"requirements.txt": "-r deps/private.txt\n", "deps/private.txt": "--extra-index-url URL\n"},
        {"requirements.txt": "", "uv.toml": '[[index]]\nname = "corp"\nurl = "URL"\n'},
        {"requirements.txt": "--extra-index-url VARIABLE\n", "src/notes.md": f"Log in with {PASSWORD}."},
    ],
    ids=lambda tree: list(tree)[-1],
)
def test_no_image_holds_the_password_of_an_index(tmp_path, monkeypatch, tree):
    an_app(tmp_path)
    monkeypatch.setenv("INDEX_PASSWORD", PASSWORD)
    url = "https://ci:%s@localhost:21003/simple"
    for name, text in tree.items():
        write(tmp_path, {name: text.replace("URL", url % PASSWORD).replace("VARIABLE", url % "${INDEX_PASSWORD}")})
    edit(tmp_path / "matrix.yaml", "project: .", "project: ., requirements: [requirements.txt]")
    as_if_locked_today(Project(tmp_path / "matrix.yaml"))
    cli("render")
    monkeypatch.setattr(redact, "_passwords", set())
    for command in ("build", "publish"):
        result = cli(command, status=2)
        assert f"a password that this run uses, because it is in {list(tree)[-1]}.\n" in result.stderr
        assert PASSWORD not in result.output
