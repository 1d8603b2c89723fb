"""Which tags may change their content, against the real registry."""

from dataclasses import replace

import pytest

from buildkit.errors import BadInput
from buildkit.registry import manifests
from buildkit.registry.registry import Registries
from buildkit.release.publish import Outcome
from buildkit.release.publish.upload import Uploader
from buildkit.state.project import Project
from tests.support import images
from tests.support.images import held, operator_outcome, publish


@pytest.fixture
def build(tmp_path, store, prefix):
    """Return a function that makes a new build of an app, with the tags of --tag."""
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "shop"\nversion = "2.0.0"\n')
    (tmp_path / "matrix.yaml").write_text(f"registry: {prefix}\napps: {{shop: {{ray: 2.61.0}}}}\n")

    def make(*tags):
        (image,) = Project(tmp_path / "matrix.yaml", {"tags": "\n".join(tags)} if tags else None).plan.images
        return Outcome(image, {target.arch: images.passed_receipt(store, target) for target in image.targets})

    return make


@pytest.mark.parametrize(
    ("tag", "moves"),
    [
        *((tag, True) for tag in ("latest", "nightly")),
        *((tag, False) for tag in ("nightly-20270101", "latest-good", "latest-py312", "nightly.270101.57eb44")),
    ],
)
def test_only_an_apps_exact_moving_names_move(build, store, prefix, tag, moves):
    both = [tag, f"{tag}-aarch64"]
    publish(store, build(tag))
    before = held(f"{prefix}/shop", both)
    (second,) = publish(store, build(tag))
    assert (second.has_conflict, held(f"{prefix}/shop", both) == before) == (not moves, not moves)


def test_an_operators_version_that_starts_like_a_moving_name_stays(store, prefix):
    publish(store, operator_outcome(store, prefix, "nightly-20270101"))
    assert publish(store, operator_outcome(store, prefix, "nightly-20270101"))[0].has_conflict


@pytest.mark.parametrize("tag", ["2.0.0-r1", "1.0.0-r1", "v1.0-r0", "1.0.0-r12-aarch64"])
def test_no_given_tag_can_name_a_revision_of_any_version(build, tag):
    with pytest.raises(BadInput, match="only its lock can give"):
        build(tag)


@pytest.mark.parametrize("name", ["1.0.0-r1", "stable-r2"])
def test_a_revisions_tag_never_changes_whichever_image_asks_for_it(store, prefix, name):
    publish(store, operator_outcome(store, prefix, name))
    before = held(f"{prefix}/operator", [name, f"{name}-aarch64"])
    assert "never changes" in publish(store, operator_outcome(store, prefix, name), overwrite=True)[0].problem
    assert held(f"{prefix}/operator", before) == before


@pytest.mark.parametrize("tag", ["latest", "latest-aarch64"])
@pytest.mark.parametrize("form", ["list", "single image", "labelled as older"])
def test_another_tools_latest_is_a_conflict_until_it_is_overwritten(build, store, prefix, tag, form):
    labels = {"org.opencontainers.image.version": "1.0.0"} if form == "labelled as older" else {}
    theirs = images.make(store, "arm64", {"theirs": ""}, Labels=labels)
    repository = Registries().repository(f"{prefix}/shop")
    if form == "single image":
        Uploader(store).ensure(repository, [theirs])
        repository.push_manifest(store.manifest(replace(theirs, platform={})), manifests.MANIFEST, tag)
    else:
        images.push(store, f"{prefix}/shop:{tag}", theirs)
    before = held(repository.name, [tag, "2.0.0"])
    assert "Another tool wrote that tag" in publish(store, build())[0].problem
    assert held(repository.name, before) == before
    assert tag in publish(store, build(), overwrite=True)[0].written
