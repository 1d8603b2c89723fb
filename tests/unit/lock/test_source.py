"""Checkouts of git sources."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from buildkit.lock.source import Sources
from tests.support import git

FETCH = """
import sys, pathlib
from buildkit.lock.source import Sources
folder = pathlib.Path(sys.argv[1])
Sources(folder, folder).checkout(sys.argv[2], None, "trunk")
"""


@pytest.fixture
def origin(tmp_path):
    (tmp_path / "origin").mkdir()
    (tmp_path / "origin/file").write_text("first")
    return tmp_path / "origin"


def test_a_fetch_that_was_killed_does_not_hinder_the_next(origin, tmp_path):
    checkouts, fetching = tmp_path / "checkouts", threading.Event()
    server = git.git_server(origin, tmp_path, "user", "password")
    url, answer = f"http://user:password@127.0.0.1:{server.server_port}/x.git", server.respond

    def kill_at_the_download(request):
        if b"want " in request.body and not fetching.is_set():
            os.killpg(process.pid, signal.SIGKILL)
            fetching.set()
        answer(request)

    server.respond = kill_at_the_download
    with server:
        process = subprocess.Popen([sys.executable, "-c", FETCH, checkouts, url], start_new_session=True)
        assert process.wait(60) == -signal.SIGKILL
        (unfinished,) = checkouts.glob("**/.git")
        (unfinished / "shallow.lock").touch()  # as git leaves it when the kill comes a moment later
        folder, _ = Sources(tmp_path, checkouts).checkout(url, None, "trunk")
    assert (folder / "file").read_text() == "first"
    assert not unfinished.exists()


def test_a_locked_commit_is_fetched_once_and_a_branch_every_time(origin, tmp_path):
    first, sources = git.commit(origin), Sources(tmp_path, tmp_path / "checkouts")
    folder, _ = sources.checkout(origin.as_uri(), None, "trunk")
    (origin / "file").write_text("second")
    second = git.commit(origin)
    assert sources.checkout(origin.as_uri(), None, "trunk")[1] == second
    origin.rename(tmp_path / "gone")
    assert sources.checkout(origin.as_uri(), first) == (folder, first)
    assert (folder / "file").read_text() == "first"
