import os

import pytest

from tests.support.packages import Index
from tests.support.projects import public_files


@pytest.fixture
def public(tmp_path_factory, monkeypatch):
    """The default index, for us and for uv, on a machine with no settings for uv or pip."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    with Index(public_files()) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.setenv("UV_CACHE_DIR", str(home / "cache"))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("NETRC", str(home / "netrc"))
        yield index
