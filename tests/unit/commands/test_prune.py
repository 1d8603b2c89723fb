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
        old = ROOT / "tests/data/format-1-released/dockerfiles/operator-v0.1.0/Dockerfile"
        shutil.copy(old, tmp_path / "dockerfiles" / name)  # as the release that wrote no marker left a folder
    shutil.copytree(ROOT / "examples/operator", tmp_path / "src")
    (tmp_path / "matrix.schema.json").write_text('{"$defs": {}}')
    (tmp_path / "README.md").write_text("# Example\n\n```yaml\nray:\n  versions: 2.58.2\n```\n")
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
        each.parent.mkdir(exist_ok=True)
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


def test_one_architecture_goes_and_the_other_stays_whole(path, tmp_path):
    project = built(Project(path))
    kept, gone = (project.receipts.get(f"{RAY}-{arch}") for arch in ("amd64", "arm64"))
    earlier = images.make(project.store, "amd64", {"id": "an earlier build"})
    before = everything(tmp_path / "dockerfiles")
    assert cli_json("prune", "--all", "--arch", "arm64")["receipts"] == [gone.target]
    assert project.receipts.all() == [kept]
    assert [project.store.holds(image) for image in (kept.image, earlier, gone.image)] == [True, True, False]
    assert everything(tmp_path / "dockerfiles") == before


@pytest.mark.parametrize("name", ["prod.yaml", "prod.conf", "elsewhere/prod.yaml"])
def test_a_renamed_matrix_keeps_its_lock_and_images_from_another(path, tmp_path, name):
    cli("render")
    project, before = built(Project(path)), everything(tmp_path / "dockerfiles" / RAY)
    other = tmp_path / "other.yaml"
    other.write_text(path.read_text().replace("2.61.0", "2.58.2"))
    (tmp_path / "elsewhere").mkdir()
    path.rename(tmp_path / name)
    assert any(RAY in line for line in cli_json("prune", "--all", "-f", other)["kept"])
    assert everything(tmp_path / "dockerfiles" / RAY) == before
    assert [project.store.holds(receipt.image) for receipt in project.receipts.all()] == [True, True]


@pytest.mark.parametrize(("name", "ending"), [("prod.yaml", ""), ("prod", ""), ("prod.yml", "  pip: [half edited\n")])
def test_a_new_matrix_under_the_old_name_leaves_the_renamed_ones_lock(path, tmp_path, name, ending):
    cli("render")
    before = everything(tmp_path / "dockerfiles" / RAY)
    (tmp_path / name).write_text(path.read_text() + ending)
    edit(path, "2.61.0", "2.58.2")
    assert f"to {name}" in cli("prune").stdout
    assert everything(tmp_path / "dockerfiles" / RAY) == before


@pytest.mark.parametrize(
    ("linked", "status"),
    [
        ("dockerfiles", 0),
        (f"dockerfiles/{OTHER}", 0),
        (f"dockerfiles/{OTHER}/steps", 0),
        (".ray-buildkit/receipts", 2),
        (".ray-buildkit/store", 2),
        (".ray-buildkit/store/blobs/sha256", 2),
    ],
)
def test_nothing_is_removed_through_a_link(path, tmp_path, tmp_path_factory, linked, status):
    built(Project(path))
    (tmp_path / linked).mkdir(exist_ok=True)
    (tmp_path / linked / "seal.py").touch()
    elsewhere = (tmp_path / linked).rename(tmp_path_factory.mktemp("elsewhere") / "shared")
    (tmp_path / linked).symlink_to(elsewhere)
    before = everything(elsewhere)
    cli("prune", "--all", status=status)
    assert everything(elsewhere) == before
