"""Fixtures for publishing small images that were made with no engine."""

import shutil

import pytest

from buildkit.state.project import Project
from buildkit.state.store import Store
from tests.support import images
from tests.support.tools import ROOT, as_if_locked_today, cli, locked_project


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def via(proxy, prefix):
    """The prefix, reached through the proxy."""
    return f"{proxy.host}/{prefix.partition('/')[2]}"


@pytest.fixture
def project(tmp_path, prefix, registry, monkeypatch):
    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
    monkeypatch.chdir(tmp_path)
    return images.fill(Project(locked_project(tmp_path, registry=prefix)))


@pytest.fixture
def app(tmp_path, prefix, registry, monkeypatch):
    """A rendered project with the app `greeter`, and no build."""
    shutil.copytree(ROOT / "tests/data/released-9e0063e/project", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", prefix)
    as_if_locked_today(Project(tmp_path / "matrix.yaml"))
    cli("render")
    return Project(tmp_path / "matrix.yaml", {"registry": prefix})
