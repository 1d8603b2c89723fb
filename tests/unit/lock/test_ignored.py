"""A lock of which git would commit only a part is refused, with a command that adds the rest."""

import re
import shlex

import pytest

from tests.support import git
from tests.support.tools import cli, locked_project, run


def test_a_rule_that_hides_a_part_of_the_lock_is_refused_until_that_part_is_added(tmp_path):
    path = locked_project(tmp_path)
    (tmp_path / ".gitignore").write_text("*.json\n")
    cli("lock", "-f", path)  # it is no repository yet
    git.commit(tmp_path)
    said = cli("lock", "-f", path, status=2).stderr
    assert "/lock.json, so a commit would not hold the whole lock" in said
    run(*shlex.split(re.search("`(git .*)`", said)[1]))
    assert "The locks are current" in cli("lock", "-f", path).stdout


@pytest.mark.parametrize("rule", ["", "dockerfiles/"])
def test_a_lock_that_is_kept_or_ignored_as_a_whole_is_no_problem(tmp_path, rule):
    path = locked_project(tmp_path)
    (tmp_path / ".gitignore").write_text(f"{rule}\n")
    git.commit(tmp_path)
    assert "The locks are current" in cli("lock", "-f", path).stdout
