"""An app's own files lie above those of `files` and `models`, and may not hide them."""

import re
from hashlib import sha256

import pytest

from buildkit import api
from buildkit.errors import BadInput
from buildkit.lock import models
from buildkit.project.context import Context
from buildkit.project.selection import Selection
from buildkit.project.snapshot import Snapshot
from buildkit.recipes.own_template import PROJECT
from buildkit.recipes.ray import contexts
from buildkit.state import fingerprint, hidden_files, never_copied
from tests.support import servers
from tests.support.applications import LOCK, PYPROJECT
from tests.support.conda import locking_against, native, package, python_files
from tests.support.packages import put
from tests.support.projects import PYTHON, plan

TREE = {
    "app/pyproject.toml": PYPROJECT,
    "app/conf/a.yaml": "dev",
    "app/same.txt": "same",
    "prod/a.yaml": "prod",
    "same.txt": "same",
}


def judge(folder, **entry):
    project, image = plan(put(folder, TREE), project="app", workdir="/srv/", **entry)
    taken = {
        "app": contexts.of_folder(project, image, image.application.folder),
        PROJECT: Context(lambda: folder, tuple(image.contents.files), image.contents.ignore),
    }
    snapshots = {name: Snapshot(Selection(each, never_copied.of(project))) for name, each in taken.items()}
    hidden_files.require_none(image, LOCK, snapshots)


@pytest.mark.parametrize(
    ("files", "hider"),
    [
        ({"prod/a.yaml": "/srv/conf/a.yaml"}, "conf/a.yaml"),
        ({"./prod/a.yaml": "/srv/conf/"}, "conf/a.yaml"),
        ({"prod/": "/srv/conf"}, "conf/a.yaml"),
        ({"prod/a.yaml": "/srv/conf"}, "conf"),
        ({"prod": "/srv/same.txt/below"}, "same.txt"),
    ],
)
def test_a_hidden_file_is_refused_and_the_remedy_works(tmp_path, files, hider):
    with pytest.raises(BadInput, match=f"own {hider} would hide what 'files'") as error:
        judge(tmp_path, files=files)
    judge(tmp_path, files=files, ignore=re.findall('"(.*)"', error.value.remedy))


def test_the_same_content_and_other_paths_are_sound(tmp_path):
    judge(tmp_path, files={"same.txt": "/srv/", "app": "/srv", "prod": "/etc/conf", "prod/a.yaml": "/srv/conf/b.yaml"})


def test_a_model_may_not_be_hidden_either(tmp_path, monkeypatch):
    pin = models.PinnedModel((models.PinnedFile("", 4, sha256(b"same").hexdigest()),), url="a")
    monkeypatch.setattr(models, "pins_in", lambda lists: {"/srv/same.txt": pin, "/srv/conf/a.yaml": pin})
    with pytest.raises(BadInput, match=r"own conf/a\.yaml would hide what 'models'"):
        judge(tmp_path)


def test_the_folder_of_an_unpacked_archive_is_its_own(tmp_path, monkeypatch):
    pin = models.PinnedModel((models.PinnedFile("", 4, "0" * 64),), url="a", unpack=True)
    monkeypatch.setattr(models, "pins_in", lambda lists: {"/srv/conf": pin, "/srv/weights": pin})
    with pytest.raises(BadInput, match="own conf would hide what 'models'") as error:
        judge(tmp_path)
    judge(tmp_path, ignore=re.findall('"(.*)"', error.value.remedy))


def test_no_build_gets_such_inputs(tmp_path, monkeypatch):
    channel = native("python", f"{PYTHON}.1", build="0_cpython")
    channel |= package("pip", "24.0", "python", files=python_files("pip", "24.0"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with locking_against(channel), servers.Server(lambda request: request.answer(404)) as mirror:
        monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", mirror.host)
        project, image = plan(put(tmp_path, TREE), project="app", files={"prod": "/home/ray/app/conf"})
        api.lock(project)
        api.render(project)
        with pytest.raises(BadInput, match=r"own conf/a\.yaml would hide"):
            fingerprint.inputs_of(project, image)
        put(tmp_path, {"prod/a.yaml": "dev"})
        assert fingerprint.inputs_of(project, image).digest
