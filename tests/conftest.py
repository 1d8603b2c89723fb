import os
import secrets
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import servers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.builds", "tests.support.publishing", "tests.support.strangers"]


@pytest.fixture(autouse=True, scope="session")
def _own_environment():
    """What make or a developer's shell exports must not steer the tests."""
    for name in ("REGISTRY", "OPERATOR_SOURCE", "OPERATOR_VERSION", "OPERATOR_REPOSITORY", "STATE", "CACHE"):
        os.environ.pop(f"RAY_BUILDKIT_{name}", None)
    # No test may reach the distribution's public snapshot service. Nothing listens on this port.
    os.environ["RAY_BUILDKIT_APT_SNAPSHOT"] = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def _no_public_base(request, monkeypatch):
    """Only a test that is marked `engine` may look up the real base image."""
    if not request.node.get_closest_marker("engine") and "RAY_BUILDKIT_BASE_MIRROR" not in os.environ:
        monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", "127.0.0.1:9")


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with servers.registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def prefix(registry):
    """A place in the registry that no other test uses."""
    return f"{registry.host}/t{secrets.token_hex(4)}"


@pytest.fixture
def proxy(registry):
    with servers.Proxy(registry.host) as running:
        yield running


@pytest.fixture
def docker_config(tmp_path, monkeypatch):
    folder = tmp_path / "docker-config"
    folder.mkdir()
    monkeypatch.setenv("RAY_BUILDKIT_DOCKER_CONFIG", str(folder))
    return folder / "config.json"


@pytest.fixture
def report(capsys):
    """Print a figure that a reader of the run should see."""

    def say(text):
        with capsys.disabled():
            print(f"\n{text}")

    return say


@pytest.fixture(autouse=True)
def _no_wait_for_rivals(monkeypatch):
    """Only tests/registry/release/test_claims.py has two publishers that race for new tags."""
    monkeypatch.setattr("buildkit.release.publish.claims.wait_for_rivals", lambda repository: None)


@pytest.fixture(autouse=True)
def _short_pauses(request, monkeypatch):
    """A fault that a test injects does not pass with time. The tests that build meet the real network too."""
    if not request.node.get_closest_marker("engine"):
        monkeypatch.setattr("buildkit.util.network.PAUSES", (0.01,) * 4)


@pytest.hookimpl(tryfirst=True)  # pytest-xdist reads the groups in the same hook
def pytest_collection_modifyitems(items):
    """A test's folder says what it needs."""
    for item in items:
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        if folder != "unit":
            item.add_marker(pytest.mark.services)
        if folder == "system":
            item.add_marker(pytest.mark.engine)
            # They share one release, and some switch QEMU off, so one worker runs them all.
            item.add_marker(pytest.mark.xdist_group("engine"))
            if not item.get_closest_marker("everyday"):
                item.add_marker(pytest.mark.extended)
