"""An app's and the operator's revisions follow the rules of a Ray image's."""

from dataclasses import replace

import pytest

from buildkit import lock
from buildkit.lock import files
from buildkit.release.publish import Outcome
from buildkit.state.project import Project
from tests.support import images
from tests.support.images import publish
from tests.support.outcomes import digests
from tests.support.tools import cli, cli_json, copy_lock, crane_list

APP = "app-shop"


@pytest.fixture
def matrix(tmp_path, monkeypatch):
    """An app whose lock is the repository's own lock of Ray, with the inputs of the app."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "shop"\nversion = "1.4.2"\ndependencies = ["ray[default]==2.61.0"]\n'
    )
    path = tmp_path / "matrix.yaml"
    path.write_text("apps: {shop: {project: ., python: '3.12'}}\n")
    folder = copy_lock("ray-2.61.0-py312-cpu", tmp_path / "dockerfiles" / APP)
    project = Project(path)
    state = lock.inspect(project, project.plan.images[0])
    files.write(folder, replace(state.lock, inputs=state.inputs))
    return path


def set_version(matrix, version):
    matrix.write_text(f"apps: {{shop: {{project: ., python: '3.12', version: {version}}}}}\n")


def planned(matrix, *tags):
    (image,) = Project(matrix, {"tags": "\n".join(tags)} if tags else None).plan.images
    return list(image.tag_platforms)


def test_an_app_gets_revision_tags_and_a_new_version_starts_again(matrix):
    assert cli_json("lock", "--revision", "next")["revisions"] == {APP: 1}
    assert planned(matrix) == ["1.4.2-r1", "1.4.2", "latest", "1.4.2-r1-aarch64", "1.4.2-aarch64", "latest-aarch64"]
    cli("lock", "--revision", "next")
    set_version(matrix, "1.5.0")
    cli("lock", "--check")
    assert planned(matrix)[:2] == ["1.5.0", "latest"]
    assert cli_json("lock", "--revision", "next")["revisions"] == {APP: 1}
    assert planned(matrix)[0] == "1.5.0-r1"


def test_an_open_project_plans_the_revision_that_its_lock_has_now(matrix):
    project = Project(matrix)
    path = project.folder(project.plan.default) / files.LOCK
    before = path.read_bytes()
    lock.revise(project, project.plan.images)
    assert project.plan.default.home_tag == "1.4.2-r1"
    path.write_bytes(before)  # as `git revert` would
    assert project.plan.default.home_tag == "1.4.2"


def test_a_given_tag_has_a_revision_only_if_it_is_the_version(matrix):
    cli("lock", "--revision", "2")
    assert planned(matrix, "sha-abc") == ["sha-abc", "sha-abc-aarch64"]
    assert planned(matrix, "1.4.2") == ["1.4.2-r2", "1.4.2", "1.4.2-r2-aarch64", "1.4.2-aarch64"]
    assert "lock --revision N" in cli("publish", "--tag", "1.4.2-r1", "--overwrite", status=2).stderr


def test_a_version_that_ends_like_a_revision_is_not_taken_for_one(matrix):
    set_version(matrix, "1.4.2-r1")
    cli("lock", "--revision", "1")
    (image,) = Project(matrix).plan.images
    assert [tag for tag in image.tags if image.is_fixed(tag)] == ["1.4.2-r1-r1"]


def test_an_apps_version_follows_its_revision_and_keeps_the_first_as_r0(matrix, store, prefix):
    def published():
        (image,) = Project(matrix, {"registry": prefix}).plan.images
        return publish(store, Outcome(image, {t.arch: images.passed_receipt(store, t) for t in image.targets}))[0]

    first = published()
    assert f"ray-buildkit lock --revision next {APP}" in published().problem
    cli("lock", "--revision", "next", APP)
    second = published()
    held = {tag: crane_list(f"{prefix}/shop:{tag}") for tag in ("1.4.2-r0", "1.4.2-r1", "1.4.2", "latest")}
    assert list(held.values()) == [digests(first), *[digests(second)] * 3]
    assert "a revision never changes" in published().problem
