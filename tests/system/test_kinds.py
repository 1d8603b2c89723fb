"""A new kind of image is one file, and the supported API takes it all the way."""

import pytest

from buildkit import api, recipes
from tests.support import images
from tests.support.greeting import GreetingKind
from tests.support.tools import cli, crane_list

pytestmark = [pytest.mark.services, pytest.mark.engine]


def test_a_third_kind_is_released(tmp_path, prefix, engine, monkeypatch):
    monkeypatch.setitem(recipes.KINDS, "greeting", GreetingKind())
    path = tmp_path / "matrix.yaml"
    path.write_text(f"registry: {prefix}\nx-greeting: hello\n")
    project = api.Project(path)
    assert [image.id for image in api.plan(project)] == ["greeting"]
    api.lock(project)
    assert len(api.render(project)) == 2
    built = {receipt.image.arch: receipt.image for receipt in api.build(project)}
    assert "failed" not in {result.status for result in api.smoke(project)}
    assert [outcome.problem for outcome in (*api.publish(project), *api.release(project))] == [None, None]
    assert {result.status for result in api.verify(project)} == {"passed"}

    assert crane_list(f"{prefix}/greeting:1.0") == {arch: image.digest for arch, image in built.items()}
    assert images.read(project.store, built["arm64"], "/greeting.txt") == b"hello"
    assert "1 succeeded" in cli("release", "-f", path).stdout
