"""A merge conflict in a lock is named, and following the remedy loses neither patches nor the revision."""

import re

import pytest

from tests.support import git
from tests.support.tools import cli, cli_json, locked_project, run


def test_the_remedy_for_a_conflict_keeps_the_revision(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    locked_project(tmp_path)
    git.commit(tmp_path)
    for branch, revision in (("patched", 2), ("feature", 1)):
        run("git", "checkout", "-b", branch, "trunk")
        cli("lock", "--revision", revision)
        git.commit(tmp_path)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "merge", "patched", status=1)

    errors = [cli_json(command, status=2)["error"] for command in ("plan", "lock", "render")]
    assert all(error["cause"].endswith("lock.json has a merge conflict.") for error in errors)
    run(*re.search("`(git .*?)`", errors[0]["remedy"])[1].replace("BRANCH", "patched").split())
    assert cli_json("lock")["locked"] == {}
    assert cli_json("plan")["images"][0]["tags"][0] == "2.61.0-py312-cpu-r2"


@pytest.mark.parametrize("name", ["requirements-dependencies.txt", "conda.txt"])
def test_a_list_with_a_conflict_is_not_resolved_again(tmp_path, name):
    matrix = locked_project(tmp_path)
    (path,) = tmp_path.glob(f"dockerfiles/*/{name}")
    conflicted = f"<<<<<<< HEAD\r\n{path.read_text()}=======\r\n>>>>>>> main\r\n".encode()
    path.write_bytes(conflicted)
    assert f"{name} has a merge conflict" in cli("lock", "-f", matrix, status=2).stderr
    assert path.read_bytes() == conflicted
