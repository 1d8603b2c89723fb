"""Locking, against the real package indexes."""

import shutil

import pytest

from buildkit.lock import files
from tests.support import servers
from tests.support.builds import RAY, tiny_operator
from tests.support.git import commit, git_server
from tests.support.tools import cli, cli_json, locked_project


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch, engine):
    """`engine` brings the base image, or its stand-in, within reach."""
    monkeypatch.chdir(tmp_path)


def lock_of(folder, image=RAY):
    return files.read(folder / "dockerfiles" / image)[0]


@pytest.mark.parametrize(
    ("ray", "python", "cell", "nearest", "exclude"),
    [
        ("2.22.0", "3.11", "ray-2.22.0-py311-cpu-arm64:", "2.20.0, 2.30.0", '- {ray: "2.22.0", arch: arm64}'),
        ("2.61.0", "3.10", "ray-2.61.0-py310-cpu-amd64,", "have a wheel: 2.", '- {ray: "2.61.0", python: "3.10"}'),
    ],
)
def test_a_cell_without_a_wheel_is_named_with_its_mend(tmp_path, ray, python, cell, nearest, exclude):
    (tmp_path / "matrix.yaml").write_text(f"ray: {{versions: {ray}, python: {python}}}")
    said = cli("lock", status=2).stderr
    assert all(part in said for part in (cell, nearest, exclude)), said
    assert not (tmp_path / "dockerfiles").exists()


def test_rays_dependencies_are_of_its_time_and_the_users_may_be_newer(tmp_path):
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text("ray: {versions: 2.48.0, python: 3.12, pip: 'tomli>=2.3'}")
    cli("lock")
    lock = lock_of(tmp_path, "ray-2.48.0-py312-cpu")
    assert lock.pins()["click"] == "8.2.1"
    assert list(lock.pins([files.EXTRA])) == ["tomli"]
    pythons = {
        line.split()[0]: line.split("/python-")[1].split("-")[0]
        for line in lock.lists[files.CONDA].splitlines()
        if "/python-3" in line
    }
    assert pythons == dict.fromkeys(("amd64", "arm64"), lock.resolved["python"])

    matrix.write_text("ray: {versions: 2.48.0, python: 3.12, resolve_as_of: 2025-09-30}")
    moved = cli_json("lock", "--upgrade")
    assert moved["locked"]["ray-2.48.0-py312-cpu"]["click"] == {"from": "8.2.1", "to": "8.3.0"}
    assert "2.61.0" in moved["newer_ray"]


@pytest.mark.parametrize(("extras", "added"), [("serve", True), ("default", False)])
def test_a_dependency_that_ray_forgot_to_declare_is_added(tmp_path, extras, added):
    (tmp_path / "matrix.yaml").write_text(f"ray: {{versions: 2.58.2, python: 3.12, extras: {extras}}}")
    cli("lock")
    assert ("jinja2" in lock_of(tmp_path, "ray-2.58.2-py312-cpu").pins([files.DEPENDENCIES])) == added


def test_adding_a_package_moves_no_other_pin(tmp_path):
    locked_project(tmp_path, "  pip: tomli\n")
    before = lock_of(tmp_path).lists
    assert list(cli_json("lock")["locked"][RAY]) == ["tomli"]
    after = {name: text for name, text in lock_of(tmp_path).lists.items() if name != files.EXTRA}
    sizes = (line for line in after[files.SIZES].splitlines(keepends=True) if " tomli " not in line)
    assert {**after, files.SIZES: "".join(sizes)} == {**before, files.DIRECT: "tomli\n"}


@pytest.mark.parametrize("index", ["python", "conda"])
def test_a_mirror_that_does_not_answer_is_named_without_its_password(tmp_path, index):
    with servers.Server(lambda request: request.answer(403)) as mirror:
        (tmp_path / "matrix.yaml").write_text(
            f"indexes: {{{index}: 'http://me:secret@{mirror.host}/x'}}\nray: {{versions: 2.61.0, python: 3.12}}"
        )
        said = cli("lock", status=3).stderr
    assert f"indexes.{index}" in said
    assert "secret" not in said


def test_a_git_source_is_pinned_to_its_commit(tmp_path):
    upstream = tmp_path / "upstream"
    tiny_operator(upstream, "localhost:5000")
    first = commit(upstream)

    (tmp_path / "matrix.yaml").write_text(f"operator: {{version: v1, source: '{upstream.as_uri()}#trunk'}}")
    assert "Did you mean its subfolder src?" in cli("lock", status=2).stderr
    (tmp_path / "matrix.yaml").write_text(f"operator: {{version: v1, source: '{upstream.as_uri()}#trunk:src'}}")
    cli("lock")
    commit(upstream)
    shutil.rmtree(tmp_path / ".ray-buildkit")
    assert cli_json("lock")["locked"] == {}
    assert cli_json("lock", "--upgrade")["locked"]["operator-v1"]["commit"]["from"] == first


def test_a_git_login_reaches_the_server_and_no_file(tmp_path):
    upstream = tiny_operator(tmp_path / "upstream", "localhost:5000").parent
    with git_server(upstream, tmp_path / "served", "me@corp.example", "hun#ter/2") as server:
        source = f"http://me@corp.example:hun#ter/2@{server.host}/x.git#trunk:src"
        (tmp_path / "matrix.yaml").write_text(f"operator: {{version: v1, source: '{source}'}}")
        cli("lock")
    assert lock_of(tmp_path, "operator-v1").inputs["source"] == f"http://{server.host}/x.git#trunk:src"
    written = [path for name in ("dockerfiles", ".ray-buildkit") for path in (tmp_path / name).rglob("*")]
    assert not [path for path in written if path.is_file() and b"corp.example" in path.read_bytes()]


def test_go_must_satisfy_go_mod(tmp_path):
    tiny_operator(tmp_path, "localhost:5000")
    (tmp_path / "src/go.mod").write_text("module tiny\n\ngo 1.99\n")
    assert "go.mod asks for Go 1.99" in cli("lock", status=2).stderr
