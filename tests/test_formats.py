"""What a release has stored must open in every later one. data/format-1 is never edited."""

import json
import shutil

import pytest

from buildkit import lock
from buildkit.build.project import Project
from buildkit.errors import BadInput
from tests.support import images
from tests.support.tools import ROOT, cli

TARGET = "ray-2.61.0-py312-cpu-arm64"


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "state").rename(tmp_path / ".ray-buildkit")
    return Project(tmp_path / "matrix.yaml")


def test_format_1_opens_whole(project):
    with project.exclusive():
        receipt = project.receipts.get(TARGET)
    assert receipt.to_json() == json.loads((project.receipts.folder / f"{TARGET}.json").read_text())
    assert project.store.holds(receipt.image)
    assert lock.current(project, project.plan.images[0]).pins()["ray"] == "2.61.0"


@pytest.mark.parametrize(
    ("content", "said"), [('{"format": 2}', "Upgrade"), ('{"format": 1}', "not a whole"), ("{", "damaged")]
)
def test_a_newer_or_damaged_file_is_refused_and_kept(project, content, said):
    for path, read in (
        (project.receipts.folder / f"{TARGET}.json", lambda: project.receipts.get(TARGET)),
        (project.folder(project.plan.images[0]) / "lock.json", lambda: lock.update(project, project.plan.images)),
    ):
        path.write_text(content)
        with pytest.raises(BadInput, match=said):
            read()
        assert path.read_text() == content


def test_prune_keeps_what_receipts_name(project):
    old = images.make(project.store, "arm64", {"old": "content"})
    cli("prune", "-f", project.root / "matrix.yaml")
    assert project.store.holds(project.receipts.get(TARGET).image)
    assert not project.store.path(old.digest).exists()
    cli("prune", "--all", "-f", project.root / "matrix.yaml")
    assert not list(project.store.root.glob("blobs/sha256/*")) + project.receipts.all()
