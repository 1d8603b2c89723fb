"""A run that signs reuses only what the same signer has signed. With the real registry, and cosign with a key."""

import shutil
from dataclasses import replace

import pytest

from buildkit.images import layer_records
from buildkit.images.reuse import LayerFinder
from buildkit.registry import manifests
from buildkit.release import tag_guards
from buildkit.release.publish import lists
from buildkit.release.publish.signing import Signer
from buildkit.release.publish.upload import Uploader
from buildkit.release.reused_results import results_that_stand
from buildkit.state.current import Builds
from buildkit.state.project import Project
from buildkit.state.published import proof_tag
from buildkit.util import files
from tests.support import images
from tests.support.images import app_builds, held
from tests.support.tools import cli, program, run

LAYER = "f" * 64


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("ours", "theirs"):
        run(program("cosign"), "generate-key-pair", "--output-key-prefix", folder / name, env={"COSIGN_PASSWORD": ""})
    return folder


@pytest.fixture(autouse=True)
def _no_password_and_no_engine(monkeypatch, tmp_path):
    """A release that has to build then ends with status 3."""
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


def signing(keys, name="ours.key"):
    return ["--sign-key", keys / name, "--no-transparency-log"]


def reopened(project, keys=None):
    """The project as another run sees it. With keys, that run signs."""
    project = Project(project.file.path, project.overrides)
    if keys:
        tag_guards.trust_only(project, Signer(str(keys / "ours.key")))
    return project


def push_list(project, receipt, tag, key=None):
    image = project.plan.images[0]
    repository, data = project.registries.repository(image.repository), lists.make(image, [receipt])
    Uploader(project.store).ensure(repository, manifests.entries(data))
    repository.push_manifest(data, manifests.INDEX, tag)
    if key:
        Signer(str(key), transparency_log=False).sign(repository, manifests.digest_of(data))


def write_proofs(project, key=None):
    """Leave nothing of the project's builds but a proof of each in the registry."""
    for receipt in project.receipts.all():
        push_list(project, receipt, proof_tag(receipt.fingerprint), key)
    shutil.rmtree(project.state)


@pytest.mark.parametrize("key", [None, "theirs.key"])
def test_a_proof_that_the_signer_has_not_signed_is_built_again(project, prefix, keys, key):
    write_proofs(project, key and keys / key)
    assert "Docker" in cli("release", *signing(keys), status=3).stderr
    assert held(f"{prefix}/ray", ["2.61.0"]) == {"2.61.0": None}


def test_what_the_signer_has_signed_is_reused_by_a_fresh_runner(project, keys):
    cli("publish", *signing(keys))
    shutil.rmtree(project.state)
    for _ in range(2):
        assert "built and tested already" in cli("release", *signing(keys)).stderr
    shutil.rmtree(project.state)
    cli("release", *signing(keys, "theirs.key"), status=3)


@pytest.mark.extended
def test_a_proof_that_a_signing_run_writes_is_signed(project, keys):
    cli("publish", *signing(keys))
    target = project.plan.select()[0]
    receipt = project.receipts.get(target.id)
    project.save(replace(receipt, smoke=images.evidence(target, receipt.image.digest, "full")))
    cli("publish", *signing(keys))
    assert Builds(reopened(project, keys)).published(target).evidence.level == "full"


def test_a_run_that_does_not_sign_cannot_pass_a_proof_on_to_one_that_does(project, prefix, keys, tmp_path):
    write_proofs(project)
    cli("release", "--stage")
    given = shutil.copytree(project.receipts.folder, tmp_path / "given")
    digest = project.receipts.all()[0].image.digest
    assert "is not built" in cli("publish", *signing(keys), status=1).stderr
    assert not project.receipts.evidence(digest).passed
    assert "this signer has not signed" in cli("publish", "--receipts", given, *signing(keys), status=1).stderr
    assert all(tag.startswith("proof-") for tag in project.registries.repository(f"{prefix}/ray").tags())


@pytest.mark.extended
def test_a_job_that_stages_needs_only_the_public_key(project, keys, tmp_path):
    write_proofs(project, keys / "ours.key")
    cli("release", "--stage", *signing(keys, "ours.pub"))
    given = shutil.move(project.receipts.folder, tmp_path / "given")
    cli("publish", "--receipts", given, *signing(keys, "ours.pub"), status=3)
    cli("publish", "--receipts", given, *signing(keys))


@pytest.mark.extended
def test_a_list_of_the_right_images_is_not_signed_for_what_else_it_says(project, prefix, keys):
    cli("publish")
    repository, tag = project.registries.repository(f"{prefix}/ray"), "2.61.0"
    listed = manifests.decode(repository.manifest(repository.resolve(tag)), tag)
    listed["manifests"][0]["annotations"]["io.ray-buildkit.fingerprint"] = "0" * 64
    repository.push_manifest(manifests.encode(listed), manifests.INDEX, tag)
    forged = repository.resolve(tag).digest
    assert "neither made nor signed" in cli("publish", *signing(keys), status=1).stderr
    cli("publish", "--overwrite", *signing(keys))
    signer = Signer(str(keys / "ours.pub"))
    assert [signer.has_signed(repository, each) for each in (forged, repository.resolve(tag).digest)] == [False, True]


@pytest.mark.extended
def test_this_machines_own_unsigned_release_can_be_signed_later(project, prefix, keys):
    cli("publish")
    before = held(f"{prefix}/ray", ["2.61.0"])
    cli("publish", *signing(keys))
    assert held(f"{prefix}/ray", before) == before


def found_layer(project):
    finder = LayerFinder(project, project.plan.images[0], in_registry=True, download=True)
    return finder.find([LAYER]).get(LAYER)


@pytest.mark.parametrize("key", [None, "theirs.key", "ours.key"])
def test_a_layers_record_counts_only_if_it_is_signed_even_after_it_has_reached_the_store(project, keys, key):
    receipt, is_ours = project.receipts.all()[0], key == "ours.key"
    (layer,) = receipt.layers
    files.write_atomic(project.store.note("scanned", layer.digest), "what the audit read")
    named = replace(receipt, layers=(replace(layer, annotations={"name": "python", "fingerprint": LAYER}),))
    push_list(project, layer_records.attach(project.store, named), "2.9.0", key and keys / key)
    shutil.rmtree(project.state)
    assert bool(found_layer(reopened(project, keys))) == is_ours

    unsigned_run = reopened(project)
    assert found_layer(unsigned_run)
    unsigned_run.save(receipt)
    signing_run = reopened(project, keys)
    assert bool(found_layer(signing_run)) == bool(signing_run.receipts.get(receipt.target)) == is_ours
    assert signing_run.receipts.evidence(receipt.image.digest).passed == is_ours
    assert signing_run.store.note("scanned", layer.digest).exists() == is_ours


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.extended
def test_another_images_results_count_only_if_signed_even_at_second_hand(app, keys, signed):
    app_builds(app, {"home/ray/app/main.py": "first"}, "standard")
    cli("publish", "app-*", *(signing(keys) if signed else ()))
    shutil.rmtree(app.state)
    second, third = ({"home/ray/app/main.py": text} for text in ("second", "third"))
    assert bool(results_that_stand(*app_builds(reopened(app, keys), second), "standard")) == signed

    assert results_that_stand(*app_builds(reopened(app), second), "standard")
    app_builds(reopened(app), second, "standard")
    assert bool(results_that_stand(*app_builds(reopened(app, keys), third), "standard")) == signed


def test_the_records_of_an_earlier_release_do_not_say_where_they_came_from(project, keys):
    for path in project.receipts.folder.glob("*.json"):
        path.write_text(path.read_text().replace('"format": 3', '"format": 2'))
    assert "is not built" in cli("publish", *signing(keys), status=1).stderr


def test_a_cache_in_a_registry_is_refused(project, prefix, keys):
    assert "--cache" in cli("release", "--cache", f"{prefix}/cache", *signing(keys), status=2).stderr
