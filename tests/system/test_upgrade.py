"""The project of each earlier release is released again, with real builds."""

import pytest

from tests.support import earlier, servers
from tests.support.tools import cli

pytestmark = pytest.mark.long


@pytest.mark.parametrize("release", earlier.RELEASES)
def test_it_releases_as_revision_1_and_what_it_had_published_stays_under_r0(release, tmp_path, engine, monkeypatch):
    with servers.registry(tmp_path) as registry:
        project = earlier.released_by(release, tmp_path / "project", registry, monkeypatch)
        before = earlier.digests_under(project)
        # The fixtures leave out the layers that would show the source to be the same.
        cli("lock", "--revision", "1")
        cli("release", "--level", "quick", "--force")
        now = earlier.digests_under(project)
        assert earlier.digests_under(project, "-r0") == before
        assert earlier.digests_under(project, "-r1") == now
        assert not set(now.values()) & set(before.values())
