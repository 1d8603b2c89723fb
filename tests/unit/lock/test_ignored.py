"""A lock of which git would commit only a part is named, with a command that adds the rest."""

import re
import shlex
from types import SimpleNamespace

import pytest

from buildkit import lock
from buildkit.state.project import Project
from tests.support import git
from tests.support.projects import Said
from tests.support.tools import locked_project, run


@pytest.fixture
def relock(tmp_path, monkeypatch):
    """Write the project's lock again, with no solver, and return what was said."""
    project = Project(locked_project(tmp_path), progress=Said())
    (image,) = project.plan.images
    stored = lock.current(project, image)
    monkeypatch.setattr(lock.updating, "_locker", lambda *_: SimpleNamespace(newer_ray=list))
    monkeypatch.setattr(lock.updating, "_resolved", lambda *_, **__: [(image, lock.inspect(project, image), stored)])

    def relock():
        project.progress.lines.clear()
        lock.update(project, [image], upgrade=True)
        return "\n".join(project.progress.lines)

    return relock


def test_a_rule_that_hides_a_part_of_the_lock_is_named(tmp_path, relock):
    (tmp_path / ".gitignore").write_text("*.json\n")
    assert relock() == ""  # it is no repository yet
    git.commit(tmp_path)
    said = relock()
    assert "git ignores lock.json, so a commit would not hold the whole lock" in said
    run(*shlex.split(re.search("`(git .*)`", said)[1]))
    assert relock() == ""


@pytest.mark.parametrize("rule", ["", "dockerfiles/"])
def test_a_lock_that_is_kept_or_ignored_as_a_whole_is_no_problem(tmp_path, relock, rule):
    (tmp_path / ".gitignore").write_text(f"{rule}\n")
    git.commit(tmp_path)
    assert relock() == ""
