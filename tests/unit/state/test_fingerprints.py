"""A fingerprint depends on the checkout alone, needs no copy, and can say what has changed."""

import json
import os
import subprocess
from dataclasses import replace
from hashlib import sha256

import pytest

from buildkit.errors import BadInput, Failure
from buildkit.project.context import Context
from buildkit.project.exclusions import Exclusions
from buildkit.project.outputs import Outputs
from buildkit.project.selection import Selection
from buildkit.project.snapshot import Snapshot
from buildkit.state import receipts
from buildkit.state.fingerprint import inputs_of
from buildkit.state.project import Project
from buildkit.util import files
from tests.support import images, servers
from tests.support.checkouts import git, write
from tests.support.git import commit
from tests.support.tools import COMMAND, cli, cli_json, edit, locked_project


@pytest.fixture(autouse=True, scope="module")
def _no_base_to_look_up():
    with servers.Server(lambda request: request.answer(404)) as mirror, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_BUILDKIT_BASE_MIRROR", mirror.host)
        yield


@pytest.fixture
def matrix(tmp_path):
    """An image that takes the whole folder of its matrix."""
    path = locked_project(write(tmp_path, ["src/a.py", "src/b.py"]), "  files: {.: /app}\n")
    cli("render", "-f", path)
    return path


def hashed(matrix, progress=None):
    project = Project(matrix, progress=progress)
    return inputs_of(project, project.plan.images[0])


def names(matrix):
    return {each["path"] for each in cli_json("plan", "--files", "-f", matrix)["images"][0]["files"]}


def test_nothing_is_copied_until_it_is_asked_for_and_the_copy_has_the_hash(matrix, monkeypatch):
    made, new_scratch = [], Project.new_scratch
    monkeypatch.setattr(Project, "new_scratch", lambda self: made.append(new_scratch(self)) or made[-1])
    (matrix.parent / "src/a.py").chmod(0o700)
    (matrix.parent / "src/link").symlink_to("a.py")
    (matrix.parent / "empty").mkdir()
    (matrix.parent / "large").write_bytes(bytes(17 << 20))
    inputs = hashed(matrix)
    assert (list(inputs.contexts), "project" in inputs.contexts, made) == (["project"], True, [])
    assert files.hash_tree(inputs.contexts["project"]) == inputs.context_digests["project"]
    assert sorted(os.listdir(inputs.contexts["project"])) == ["empty", "large", "src"]
    assert (inputs.folder / "Dockerfile").read_text() == inputs.recipe.dockerfile
    assert (replace(inputs).folder, len(made)) == (inputs.folder, 2)


@pytest.mark.parametrize("edit", [lambda path: path.write_text("y"), lambda path: path.unlink()])
def test_a_file_that_changes_between_its_hash_and_its_copy_fails_the_build(matrix, edit):
    inputs = hashed(matrix)
    edit(matrix.parent / "src/a.py")
    for _ in range(2):
        with pytest.raises(Failure, match=r"src/a\.py changed during this run"):
            inputs.contexts["project"]


def test_a_clone_has_the_tree_of_a_checkout_that_has_been_worked_in(tmp_path):
    def tree(folder):
        context = Context(lambda: folder, ignore=("__pycache__/", "*.md"), gitignore=True)
        return Snapshot(Selection(context, Exclusions(Outputs(tmp_path / "none")))).tree

    commit(write(tmp_path / "one", {".gitignore": "*.log", "docs/deep/a.md": "x", "src/a.py": "x"}))
    git(tmp_path, "clone", "one", "clone")
    write(tmp_path / "one", ["logs/a.log", "old/__pycache__/a.pyc"])
    (tmp_path / "one/empty").mkdir()
    assert tree(tmp_path / "one") == tree(tmp_path / "clone")
    assert tree(tmp_path / "clone")["docs"] == {"deep": {}}, "published fingerprints count such folders"


def test_files_never_copies_the_matrix(matrix):
    assert names(matrix) == {"src/a.py", "src/b.py"}
    edit(matrix, "{.: /app}", "{matrix.yaml: /app/m.yaml}")
    cli("render", "-f", matrix)
    with pytest.raises(BadInput, match="a matrix and the files under `deploy` never are"):
        hashed(matrix)


def test_a_link_out_of_a_folder_under_files_becomes_a_copy_or_an_error(matrix):
    (write(matrix.parent, {"LICENSE": "MIT"}) / "src/LICENSE").symlink_to("../LICENSE")
    edit(matrix, "{.: /app}", "{src: /app}")
    cli("render", "-f", matrix)
    assert hashed(matrix).described["contexts"]["project"]["src"]["LICENSE"] == [sha256(b"MIT").hexdigest(), False]
    (matrix.parent / "src/zone").symlink_to("/etc/no-such-zone")
    with pytest.raises(BadInput, match="src/zone is a link to /etc/no-such-zone"):
        hashed(matrix)


def append(matrix, name):
    """A run with --summary."""
    outputs, path = Project(matrix).outputs, matrix.parent / name
    outputs.add([path])
    with path.open("a") as out:
        out.write("a release\n")
    outputs.save()


def test_a_summary_is_left_out_only_while_it_is_untracked_and_all_ours(matrix):
    folder = write(matrix.parent, {"CHANGELOG.md": "by hand\n"})
    for name in ("CHANGELOG.md", "edited.md", "tracked.md", "ours.md") * 2:
        append(matrix, name)
    assert names(matrix) == {"src/a.py", "src/b.py", "CHANGELOG.md"}
    write(folder, {"edited.md": "by hand\n"})
    append(matrix, "edited.md")
    git(folder, "init")
    git(folder, "add", "tracked.md")
    assert names(matrix) == {"src/a.py", "src/b.py", "CHANGELOG.md", "edited.md", "tracked.md"}


def test_a_report_that_is_overwritten_becomes_ours_once_it_is_written(matrix):
    for name in ("written.xml", "untouched.xml"):
        outputs, path = Project(matrix).outputs, write(matrix.parent, [name]) / name
        outputs.add_replaced(path)
        assert outputs.holds(path)
        if name == "written.xml":
            path.write_text("<testsuites/>")
        outputs.save()
    assert names(matrix) == {"src/a.py", "src/b.py", "untouched.xml"}


def test_a_redirection_hides_a_file_only_until_someone_else_writes_it(matrix):
    def redirected(mode):
        with (matrix.parent / "settings.json").open(mode) as out:
            command = [*COMMAND, "plan", "--files", "-f", matrix]
            return subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, check=True).stderr

    assert redirected("w") == redirected("a") == ""
    assert "settings.json" not in names(matrix)
    write(matrix.parent, {"settings.json": "{}"})
    assert "settings.json" in names(matrix)
    assert "settings.json is left out of the image, because this run's output goes there" in redirected("a")
    assert "settings.json" in names(matrix)


def test_of_a_folder_of_receipts_only_the_receipts_are_left_out(matrix):
    project = images.fill(Project(matrix))
    write(matrix.parent, {"src/r/one.json": json.dumps(project.receipts.all()[0].to_json()), "src/mine.json": "{}"})
    cli("publish", "-f", matrix, "--receipts", matrix.parent / "src", status=2)
    assert {"src/mine.json", "src/r/one.json"} <= names(matrix)
    project.outputs.add_receipts(matrix.parent / "src/r")
    project.outputs.save()
    assert names(matrix) == {"src/a.py", "src/b.py", "src/mine.json"}


def test_a_record_of_format_1_still_hides_what_has_not_been_edited_since(matrix):
    folder = write(matrix.parent, ["old.md", "edited.md"])
    record = {"format": 1, "paths": [str(folder / name) for name in ("old.md", "edited.md", "gone.md")]}
    write(folder, {".ray-buildkit/outputs.json": json.dumps(record)})
    os.utime(folder / "edited.md", (2**32, 2**32))
    assert names(matrix) == {"src/a.py", "src/b.py", "edited.md"}


def stored_receipt(matrix):
    project = Project(matrix)
    made = images.passed_receipt(project.store, project.plan.select()[0])
    project.save(replace(made, parts=hashed(matrix).parts))
    return project.receipts.path(made.target)


def test_a_receipt_names_what_has_changed(matrix):
    receipt = receipts.read(stored_receipt(matrix))
    write(matrix.parent, {"src/a.py": "y", "new\x1b.txt": "x"})
    (matrix.parent / "src/b.py").unlink()
    changes = r"'new\x1b.txt is new', src/a.py changed, src/b.py is gone"
    assert hashed(matrix).changes_since(receipt) == f"was built from other inputs ({changes})"
    assert hashed(matrix).changes_since(replace(receipt, parts={})) == "was built from other inputs"


def test_a_receipt_stays_small_and_then_names_a_folder(matrix):
    write(matrix.parent, [f"data/{number}" for number in range(1000)])
    path = stored_receipt(matrix)
    assert path.stat().st_size < 20_000
    write(matrix.parent, {"data/7": "y"})
    matrix.write_text(matrix.read_text() + "  env: {A: b}\n")
    cli("render", "-f", matrix)
    assert (
        hashed(matrix).changes_since(receipts.read(path)).endswith("(data changed, the generated Dockerfile changed)")
    )
