"""`prune` and `render` remove only what they wrote, for this matrix."""

import json
import shutil

import pytest

from buildkit.state.project import Project
from tests.support import images
from tests.support.tools import ROOT, cli, cli_json, edit, locked_project

RAY, OTHER = "ray-2.61.0-py312-cpu", "ray-2.58.2-py312-cpu"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (OTHER, "operator-v0.1.0"):
        shutil.copytree(ROOT / "dockerfiles" / name, tmp_path / "dockerfiles" / name)
        (tmp_path / "dockerfiles" / name / "generated.json").unlink()
    shutil.copytree(ROOT / "examples/operator", tmp_path / "src")
    (tmp_path / "matrix.schema.json").write_text('{"$defs": {}}')
    return locked_project(tmp_path)


def built(project):
    for target in project.plan.select():
        project.save(images.passed_receipt(project.store, target))
    return project


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def test_a_users_files_stay(path, tmp_path):
    mine = [tmp_path / "dockerfiles" / name for name in (f"{RAY}/steps/mine.sh", f"{OTHER}/steps/mine.sh", "notes.md")]
    for each in mine:
        each.write_text("mine")
    cli("render")
    assert cli_json("prune")["removed"] == [str(tmp_path / "dockerfiles" / OTHER)]
    assert all(each.exists() for each in mine)
    assert list(everything(tmp_path / "dockerfiles" / OTHER)) == [mine[1]]


def test_a_dry_run_lists_what_the_real_one_removes(path, tmp_path):
    project = built(Project(path))
    cli("render")
    before = everything(tmp_path)
    listed = cli_json("prune", "--all", "--dry-run")
    assert everything(tmp_path) == before
    assert cli_json("prune", "--all") == listed | {"dry_run": False}
    assert listed["freed_bytes"] > 0 == len(project.receipts.all())


@pytest.mark.parametrize("rendered", [True, False], ids=["marked", "from an earlier release"])
def test_a_second_matrix_keeps_its_locks_and_images(path, tmp_path, rendered):
    second = tmp_path / "old.yaml"
    second.write_text(path.read_text().replace("2.61.0", "2.58.2"))
    if rendered:
        cli("render", "-f", second)
    project = built(Project(second))
    assert "to old.yaml" in cli("prune", "--all").stdout
    cli("lock", "--check", "-f", second)
    assert [project.store.holds(receipt.image) for receipt in project.receipts.all()] == [True, True]


def test_an_image_that_two_matrices_shared_goes_with_the_last(path, tmp_path):
    second = tmp_path / "second.yaml"
    second.write_text(path.read_text())
    cli("render", "-f", second)
    for matrix, stays in ((path, True), (second, False)):
        edit(matrix, "2.61.0", "2.40.0")
        cli("prune", "-f", matrix)
        assert (tmp_path / "dockerfiles" / RAY).exists() == stays


def test_an_overridden_version_stays(path, tmp_path):
    path.write_text(path.read_text() + "operator: {version: v9.0.0, source: src}\n")
    cli("render", "--operator-version", "v0.1.0")
    project = built(Project(path, {"operator.version": "v0.1.0"}))
    assert "came from --operator-version" in cli("prune").stdout
    cli("render", "--check", "--operator-version", "v0.1.0")
    assert project.store.holds(project.receipts.get("operator-v0.1.0-arm64").image)


def test_a_damaged_receipt_blocks_nothing_and_loses_no_image(path):
    project = built(Project(path))
    receipt = project.receipts.get(f"{RAY}-arm64")
    project.receipts.path(receipt.target).write_text(json.dumps(receipt.to_json() | {"layers": 7}))
    project.receipts.path("gone-arm64").write_text("{")
    pruned = cli_json("prune")
    assert pruned["receipts"] == ["gone-arm64"]
    assert any("is not a whole receipt" in line for line in pruned["kept"])
    assert project.store.holds(receipt.image)


@pytest.mark.parametrize("lock", ['{"packages": []}', '{"format": 1}', "[]", "not JSON"])
def test_a_folder_with_another_tools_lock_is_not_ours(path, tmp_path, lock):
    mine = tmp_path / "dockerfiles/mine"
    mine.mkdir()
    for name, text in {"Dockerfile": "FROM scratch\n", "lock.json": lock, "apt.txt": "git\n"}.items():
        (mine / name).write_text(text)
    before = everything(mine)
    assert str(mine) not in cli_json("prune")["removed"]
    assert everything(mine) == before


def test_a_users_dockerfile_and_list_beside_our_lock_stay(path, tmp_path):
    folder = tmp_path / "dockerfiles" / OTHER
    mine = {folder / "Dockerfile": b"FROM scratch\n", folder / "requirements-extra.txt": b"humanize\n"}
    for each, content in mine.items():
        each.write_bytes(content)
    assert str(folder) in cli_json("prune")["removed"]
    assert mine.items() <= everything(folder).items()
    assert not (folder / "lock.json").exists()
