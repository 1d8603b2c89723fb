"""What is read from a git checkout."""

import pytest

from buildkit.project.git import Checkout, web_url
from tests.support.git import commit
from tests.support.tools import run


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("https://git.example/team/shop.git", "https://git.example/team/shop"),
        ("http://git.example:8080/team/shop/", "http://git.example:8080/team/shop"),
        ("https://gitlab-ci-token:s3cret@git.example/team/shop.git", "https://git.example/team/shop"),
        ("https://s3cret@git.example/team/shop", "https://git.example/team/shop"),
        ("https://me@corp.example:s3/c#r@et@git.example/team/shop", "https://git.example/team/shop"),
        ("https://git.example/team/shop.git?private_token=s3cret#x", "https://git.example/team/shop"),
        ("git@git.example:team/shop.git", "https://git.example/team/shop"),
        ("ssh://git@git.example:2222/team/sub/shop.git", "https://git.example/team/sub/shop"),
        ("https://s3/cret@git.example/team/shop", None),
        ("https://[broken/shop", None),
        ("/home/me/shop", None),
        ("../shop", None),
        ("file:///home/me/shop", None),
        ("", None),
    ],
)
def test_a_remote_becomes_a_web_address_with_no_login(remote, url):
    assert web_url(remote) == url


def test_the_default_branch_is_the_remotes_and_not_the_one_that_is_checked_out(tmp_path):
    (tmp_path / "first").mkdir()
    assert Checkout.around(tmp_path / "first") is None
    commit(tmp_path / "first")
    assert Checkout.around(tmp_path / "first").default_branch() == "trunk"
    run("git", "clone", tmp_path / "first", tmp_path / "clone")
    run("git", "-C", tmp_path / "clone", "switch", "--create", "main")
    clone = Checkout.around(tmp_path / "clone")
    assert (clone.default_branch(), clone.is_pushed(), clone.url()) == ("trunk", True, None)
    commit(tmp_path / "clone")
    assert not clone.is_pushed()
