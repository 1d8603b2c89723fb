"""What `e2e` asks the registry before it starts anything."""

from tests.support.tools import ROOT, cli, locked_project


def test_an_image_that_is_not_built(tmp_path, prefix, monkeypatch):
    monkeypatch.chdir(tmp_path)
    locked_project(tmp_path, registry=prefix)
    operator = ("--operator-image", f"{prefix}/operator:1", "--chart", ROOT / "examples/operator")
    assert "ray-buildkit build" in cli("e2e", *operator, status=2).stderr
