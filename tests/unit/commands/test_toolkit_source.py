"""CI installs the toolkit from where this copy came from, pinned."""

import shutil

import pytest

from buildkit.commands.init.ci_files import toolkit
from tests.support.git import commit
from tests.support.tools import run

COMMIT = "c" * 40
GIT = {"vcs_info": {"vcs": "git", "commit_id": COMMIT, "requested_revision": "main"}}
HASHED = {"archive_info": {"hashes": {"sha256": "ab"}}}


@pytest.mark.parametrize(
    ("record", "url"),
    [
        ({"url": "https://me:s3cret@git.example/rb", **GIT}, f"git+https://git.example/rb.git@{COMMIT}"),
        (
            {"url": "ssh://git@git.example/tools.git", "subdirectory": "rb", **GIT},
            f"git+https://git.example/tools.git@{COMMIT}#subdirectory=rb",
        ),
        ({"url": "https://me:s3cret@files.example/rb.whl", **HASHED}, "https://files.example/rb.whl#sha256=ab"),
        ({"url": "https://files.example/rb.whl", "archive_info": {}}, None),
        ({"url": "https://files.example/rb.whl?sig=s3cret", **HASHED}, None),
        ({"url": "file:///home/me/rb.whl", **HASHED}, None),
        ({"url": "file:///home/me/rb", **GIT}, None),
        ({"url": "file:///no/such/folder", "dir_info": {}}, None),
        (None, None),
    ],
)
def test_only_a_pinned_url_on_another_machine_is_used(record, url):
    source = toolkit.from_record(record)
    assert source.url == url and "s3cret" not in str(source)
    assert (source.note is None) if url else ("RAY_BUILDKIT_SOURCE" in source.note)


def test_a_clone_gives_its_remote_and_commit_and_says_what_ci_would_lack(tmp_path, monkeypatch):
    clone, installed = tmp_path / "my clone", tmp_path / "site-packages/buildkit"
    (clone / "buildkit").mkdir(parents=True)
    (clone / "buildkit/__init__.py").write_text("")
    shutil.copytree(clone / "buildkit", installed)
    monkeypatch.setattr(toolkit, "_PACKAGE", installed)
    record, head = {"url": clone.as_uri(), "dir_info": {}}, commit(clone)
    assert toolkit.from_record(record).url is None and head in toolkit.from_record(record).note

    run("git", "-C", clone, "remote", "add", "origin", "git@git.example:tools/rb.git")
    assert "not pushed" in toolkit.from_record(record).note
    run("git", "-C", clone, "update-ref", "refs/remotes/origin/trunk", head)
    assert toolkit.from_record(record) == toolkit.Source(f"git+https://git.example/tools/rb.git@{head}")
    (installed / "__init__.py").write_text("older = True")
    assert "differs from this copy" in toolkit.from_record(record).note


def test_the_users_own_repository_is_never_taken_for_the_toolkits(tmp_path):
    commit(tmp_path)
    run("git", "-C", tmp_path, "remote", "add", "origin", "git@git.example:team/shop.git")
    (tmp_path / "unpacked/buildkit").mkdir(parents=True)
    (tmp_path / "unpacked/buildkit/__init__.py").write_text("")
    assert toolkit.from_record({"url": (tmp_path / "unpacked").as_uri(), "dir_info": {}}).url is None
