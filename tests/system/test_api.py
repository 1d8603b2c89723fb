"""The supported API takes an image all the way, step by step."""

from buildkit import api
from tests.support import images
from tests.support.builds import tiny_operator
from tests.support.tools import cli, crane_list


def test_the_api_releases_an_operator(tmp_path, prefix, engine):
    path = tiny_operator(tmp_path, prefix)
    project = api.Project(path)
    assert [image.id for image in api.plan(project)] == ["operator-v1.0.0"]
    api.lock(project)
    assert project.dockerfiles / "operator-v1.0.0/Dockerfile" in api.render(project)
    built = {receipt.image.arch: receipt.image for receipt in api.build(project)}
    assert "failed" not in {result.status for result in api.smoke(project)}
    assert [outcome.problem for outcome in (*api.publish(project), *api.release(project))] == [None, None]
    assert {result.status for result in api.verify(project)} == {"passed"}

    assert crane_list(f"{prefix}/operator:v1.0.0") == {arch: image.digest for arch, image in built.items()}
    assert images.read(project.store, built["arm64"], "/manager").startswith(b"\x7fELF")
    assert "1 succeeded" in cli("release", "-f", path).stdout
