"""`promote` copies a published image with all that belongs to it, and keeps to the rules of a release."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from buildkit.errors import BadInput, Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.release import local_registry
from buildkit.release.publish import lists
from buildkit.release.publish.signing import signature_tag
from buildkit.state.project import Project
from tests.support import images, servers
from tests.support.checkouts import git, write
from tests.support.outcomes import with_provenance
from tests.support.promoting import add_statement, again, all_tags, promote, read_all, released
from tests.support.ray_manifests import JOB
from tests.support.tools import cli, cli_json, edit, program, run

VERSION = {"v1.0.0", "v1.0.0-aarch64"}


@pytest.fixture
def dev(prefix):
    return f"{prefix}/operator"


@pytest.fixture
def prod(via):
    """On another host, as far as a client can tell."""
    return f"{via}/prod"


def actions(promoted):
    return {change.tag: change.action for change in promoted.changes}


def test_a_signed_image_reaches_a_second_registry_and_through_a_file_a_third(project, prefix, tmp_path, monkeypatch):
    settings = {"User": "1000", "Labels": {"io.ray-buildkit.image": "ray-2.61.0-py312-cpu"}}
    for receipt in project.receipts.all():
        arch = receipt.image.arch
        project.save(images.with_image(receipt, images.make(project.store, arch, images.ray_layer(arch), **settings)))
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    run(program("cosign"), "generate-key-pair")
    (image,) = cli_json("publish", "--sign-key", "cosign.key", "--no-transparency-log")["images"]
    published = {tag: digest for tag, digest in all_tags(f"{prefix}/ray").items() if not tag.startswith("latest")}
    folders = [write(tmp_path / name, ["log"]) for name in ("second", "third", "elsewhere")]

    with servers.registry(folders[0]) as second, servers.registry(folders[1]) as third:
        middle, file, last = f"{second.host}/ray", "oci-archive:ray.tar", f"{third.host}/site/ray"
        with monkeypatch.context() as bare:
            bare.chdir(folders[2])
            bare.setenv("PATH", "")
            for hop in ((f"{prefix}/ray:2.61.0", middle), (f"{middle}@{image['digest']}", file), (file, last)):
                done = cli_json("promote", *hop)
                assert (done["digest"], done["signed"], done["level"]) == (image["digest"], True, "standard")
            for reference in (f"{middle}:2.61.0", file, f"{file}:2.61.0-aarch64", f"{last}:2.61.0"):
                assert "passed" in {result["status"] for result in cli_json("audit", reference)["results"]}
        assert all_tags(middle) == all_tags(last) == published
        options = ["--key=cosign.pub", "--insecure-ignore-tlog", "--allow-http-registry", "--new-bundle-format=false"]
        run("cosign", "verify", *options, f"{middle}:2.61.0", f"{last}:2.61.0", f"{last}:2.61.0-aarch64")


def test_all_that_belongs_to_the_image_goes_along_and_nothing_is_sent_twice(store, prefix, dev, prod, proxy):
    released(store, prefix, "v0.9.0")
    first = released(store, prefix, attached=True)
    again(
        store,
        replace(first, receipts={a: replace(r, fingerprint=r.fingerprint[::-1]) for a, r in first.receipts.items()}),
    )
    child = first.receipts["arm64"].image.digest
    for tag in (signature_tag(first.digest), signature_tag(child), signature_tag(first.digest).replace(".sig", ".att")):
        add_statement(store, dev, tag)
    wanted = {tag: digest for tag, digest in all_tags(dev).items() if not tag.startswith(("latest", "v0.9"))}
    assert sum(tag.startswith("proof-") for tag in wanted) == 2

    assert set(actions(promote(f"{dev}:latest", prod, dry_run=True)).values()) == {"new"}
    assert proxy.writes == []
    assert promote(f"{dev}:latest", prod).sent > 0
    assert all_tags(prod) == wanted
    assert all(read_all(prod, tag) == read_all(dev, tag) for tag in wanted)
    assert [path.rpartition("/")[2] for _, path in proxy.writes[-2:]] == ["v1.0.0", "v1.0.0-aarch64"]

    proxy.arm()
    assert actions(promote(f"{dev}:v1.0.0", prod)) == dict.fromkeys(VERSION, "unchanged")
    assert proxy.writes == []


def test_within_one_registry_blobs_are_mounted(store, prefix, via, proxy):
    layers = [layer.digest for receipt in released(store, prefix).receipts.values() for layer in receipt.layers]
    assert promote(f"{via}/operator:v1.0.0", f"{via}/prod").sent == 0
    moved = [path for method, path in proxy.seen if method in ("GET", "PUT", "PATCH")]
    assert not [path for path in moved if any(digest in path for digest in layers)]
    assert read_all(f"{prefix}/prod", "v1.0.0") >= set(layers)


def test_the_signatures_of_the_destination_stay(store, prefix, dev, prod):
    tag = signature_tag(released(store, prefix).digest)
    both = [Manifest.read(store, add_statement(store, name, tag)).layers[0].digest for name in (dev, prod)]
    promote(f"{dev}:v1.0.0", prod)
    assert read_all(prod, tag) >= set(both)


@pytest.mark.parametrize("has_api", [False, True])
def test_what_refers_to_the_image_goes_along(store, prefix, via, dev, proxy, has_api):
    digest = released(store, prefix).digest
    kind, tag = "application/vnd.dev.sigstore.bundle.v0.3+json", digest.replace(":", "-")
    bundle = add_statement(store, dev, None, artifactType=kind)
    listed = {
        "schemaVersion": 2,
        "mediaType": manifests.INDEX,
        "manifests": [bundle.to_json() | {"artifactType": kind}],
    }
    if has_api:
        answer = (200, json.dumps(listed).encode(), {"Content-Type": manifests.INDEX})
        proxy.arm(lambda _, request: request.path.endswith(f"referrers/{digest}") and (request.answer(*answer) or True))
    else:
        Registries().repository(dev).push_manifest(json.dumps(listed).encode(), manifests.INDEX, tag)
    assert promote(f"{via}/operator:v1.0.0", f"{prefix}/prod").signed
    assert json.loads(run(program("crane"), "manifest", f"{prefix}/prod:{tag}").stdout) == listed
    assert Manifest.read(store, bundle).layers[0].digest in read_all(f"{prefix}/prod", tag)


@pytest.mark.parametrize("code", ["DENIED", "UNAUTHORIZED"])
def test_signatures_that_the_login_may_not_list_are_not_left_behind(store, prefix, via, proxy, code):
    def answer_referrers_with(body):
        proxy.arm(lambda _, request: "/referrers/" in request.path and (request.answer(403, body, {}) or True))

    released(store, prefix)
    answer_referrers_with(json.dumps({"errors": [{"code": code, "message": "no access"}]}).encode())
    with pytest.raises(Failure, match=rf"referrers.*{code}"):
        promote(f"{via}/operator:v1.0.0", f"{prefix}/prod")
    assert not all_tags(f"{prefix}/prod")

    answer_referrers_with(b"<html>Forbidden</html>")  # a gateway that does not know the path
    promote(f"{via}/operator:v1.0.0", f"{prefix}/prod")
    assert set(all_tags(f"{prefix}/prod")) >= VERSION


def test_an_image_with_no_record_of_a_pass_is_refused(store, prefix, dev, prod, proxy):
    outcome = released(store, prefix)
    other = again(
        store, replace(outcome, receipts={a: replace(r, fingerprint=a * 8) for a, r in outcome.receipts.items()})
    )
    repository, child = Registries().repository(dev), other.receipts["amd64"].image
    tested, untested = manifests.entries(repository.manifest(repository.resolve("v1.0.0")))
    half = manifests.make_list([tested, replace(untested, annotations={})], {})
    repository.push_manifest(half, manifests.INDEX, "half")
    for source in (images.push(store, f"{dev}:foreign", child), f"{dev}@{child.digest}", f"{dev}:half"):
        assert "no record of a pass" in cli("promote", source, prod, "--tag", "a", status=1).stderr
    assert "no release" in cli("promote", f"{dev}:proof-{'amd64' * 8}", prod, "--tag", "a", status=2).stderr
    assert proxy.seen == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["DEV:v2", "PROD"], "is not in the registry"),
        (["DEV:v1.0.0", "PROD:stable"], "--tag stable"),
        (["DEV:v1.0.0", "shop.tar"], "oci-archive:shop.tar"),
        (["DEV:v1.0.0", "team/shop"], "docker.io/team/shop"),
        (["shop:1", "PROD"], "names no registry"),
        (["DEV:v1.0.0", "oci-archive:a.tar:b"], "--tag b"),
        (["oci-archive:absent.tar", "PROD"], "is missing"),
        *((["DEV:v1.0.0", "PROD", "--tag", tag], "own meanings") for tag in ("v1.0.0-r1", "a-aarch64", "proof-1")),
        (["DEV:v1.0.0", "PROD", "--tag", "a/b"], "usable as a tag"),
    ],
)
def test_bad_input_is_explained(store, prefix, dev, prod, proxy, words, said):
    released(store, prefix)
    typed = [word.replace("DEV", dev).replace("PROD", prod) for word in words]
    assert said in cli("promote", *typed, status=2).stderr
    assert proxy.seen == []


def test_a_tag_with_another_digest_is_a_conflict_even_if_its_images_are_the_same(store, prefix, dev, prod, proxy):
    first = released(store, prefix)
    promote(f"{dev}:v1.0.0", prod)
    second = again(store, with_provenance(store, first), overwrite=True)
    proxy.arm()
    for dry_run in (True, False):
        with pytest.raises(Failure, match="published already"):
            promote(f"{dev}:v1.0.0", prod, dry_run=dry_run)
    assert proxy.writes == []
    promote(f"{dev}:v1.0.0", prod, overwrite=True)
    assert all_tags(prod)["v1.0.0"] == second.digest != first.digest


def test_latest_moves_only_when_asked_and_never_back(store, prefix, dev, prod):
    old, new = (released(store, prefix, version) for version in ("v1.0.0", "v1.1.0"))
    promote(f"{dev}:v1.0.0", prod, "latest")
    promote(f"{dev}:v1.1.0", prod)
    assert all_tags(prod)["latest"] == old.digest
    promote(f"{dev}:v1.1.0", prod, "latest")
    done = promote(f"{dev}:v1.0.0", prod, "v1.0.0", "latest", overwrite=True)
    assert (actions(done)["latest"], actions(done)["v1.0.0"], all_tags(prod)["latest"]) == ("kept", "new", new.digest)
    images.push(store, f"{prod}:latest", images.make(store, "amd64", {"a": ""}))
    with pytest.raises(Failure, match="Another tool"):
        promote(f"{dev}:v1.1.0", prod, "latest")


def test_revisions_follow_their_rules(store, prefix, dev, prod):
    zero, one, two = (released(store, prefix, revision=number).digest for number in range(3))
    for tag in ("v1.0.0-r0", "v1.0.0", "v1.0.0-r1"):
        promote(f"{dev}:{tag}", prod)
    plain = {tag: digest for tag, digest in all_tags(prod).items() if "aarch64" not in tag}
    assert plain == {"v1.0.0": two, "v1.0.0-r0": zero, "v1.0.0-r1": one, "v1.0.0-r2": two}
    assert all_tags(prod).items() <= all_tags(dev).items()
    released(store, f"{prefix}/other", revision=2)
    with pytest.raises(Failure, match="a revision never changes"):
        promote(f"{prefix}/other/operator:v1.0.0", prod, overwrite=True)


def test_a_revision_does_not_bring_other_source_code(store, prefix, dev, prod):
    def release(place, revision, code):
        released(store, f"{prefix}/{place}", revision=revision, source=SimpleNamespace(digest=code))
        return f"{prefix}/{place}/operator:v1.0.0"

    promote(release("a", 0, "first"), prod)
    promote(release("b", 1, "first"), prod)
    before, edited = all_tags(prod), release("c", 2, "edited")
    with pytest.raises(Failure, match="same source code"):
        promote(edited, prod)
    assert all_tags(prod) == before
    assert actions(promote(edited, prod, overwrite=True))["v1.0.0"] == "moving"


def test_an_image_that_was_never_released_as_its_version_keeps_its_tag(store, prefix, dev, prod):
    made = images.operator_outcome(store, prefix)
    image = replace(made.image, tags=("sha-1a2b",), aarch64_tags=("sha-1a2b-aarch64",), revision=None)
    digest = images.publish(store, replace(made, image=image))[0].digest
    with pytest.raises(BadInput, match="--tag"):
        promote(f"{dev}@{digest}", prod)
    promote(f"{dev}:sha-1a2b", prod)
    assert all_tags(prod) == all_tags(dev)


def test_the_arm64_list_alone_gets_no_plain_tag_and_a_lost_one_is_made_again(store, prefix, dev, prod):
    released(store, prefix, attached=True)
    published = all_tags(dev)
    assert set(actions(promote(f"{dev}:v1.0.0-aarch64", f"{prod}/arm"))) == {"v1.0.0-aarch64"}
    run(program("crane"), "delete", f"{dev}@{published['v1.0.0-aarch64']}")
    promote(f"{dev}:v1.0.0", prod)
    assert all_tags(prod) == {tag: published[tag] for tag in VERSION}


def test_files_that_only_the_local_registry_may_get_stay_there(app, tmp_path, prefix, registry, via, monkeypatch):
    monkeypatch.setattr(local_registry, "DEFAULT_REGISTRY", registry.host)
    git(tmp_path, "init")
    images.fill(Project(tmp_path / "matrix.yaml", {"registry": prefix}))
    (image,) = cli_json("publish", "app-*")["images"]
    source = f"{prefix}/greeter:{image['version']}"
    for destination in (f"{via}/prod", f"oci-archive:{tmp_path.with_suffix('.tar')}"):
        assert "git does not track" in cli("promote", source, destination, "--overwrite", status=2).stderr
    cli("promote", source, f"{prefix}/kept-here")
    assert "src/" in cli("release", "app-*", "--dry-run", "--registry", via, status=2).stderr
    git(tmp_path, "add", ".")
    cli("release", "app-*")
    cli("promote", source, f"{via}/prod")


def test_a_credential_file_that_the_audit_cannot_see_stays_there_too(project, tmp_path, prefix, via, monkeypatch):
    monkeypatch.setattr(local_registry, "DEFAULT_REGISTRY", local_registry.host_of(prefix))
    template = (
        '{% extends "ray-buildkit/ray.Dockerfile.j2" %}{% block root %}\nCOPY --from=project conf /conf\n{% endblock %}'
    )
    write(tmp_path, {"conf/.aws/credentials": "x", "templates/ray.Dockerfile.j2": template})
    cli("render")
    images.fill(Project(tmp_path / "matrix.yaml"))
    cli("publish")
    assert "or credentials" in cli("promote", f"{prefix}/ray:2.61.0", f"{via}/prod", status=2).stderr


def test_a_commits_tag_is_not_given_to_a_build_of_edited_files(store, prefix, dev, prod):
    made, origin = images.operator_outcome(store, prefix), {lists.COMMIT: "1a2b3c4d" * 5 + "-dirty"}
    images.publish(store, replace(made, receipts={a: replace(r, origin=origin) for a, r in made.receipts.items()}))
    with pytest.raises(BadInput, match="names a commit"):
        promote(f"{dev}:v1.0.0", prod, "sha-1a2b3c4")
    promote(f"{dev}:v1.0.0", prod, "staging")


def test_a_source_that_has_lost_a_part_is_refused(store, prefix, dev, prod, proxy):
    lost = released(store, prefix, attached=True).receipts["amd64"].attachments["provenance"]
    run(program("crane"), "delete", f"{dev}@{lost.digest}")
    with pytest.raises(Failure, match=f"has lost {lost.digest}"):
        promote(f"{dev}:v1.0.0", prod)
    assert proxy.seen == []


def test_a_list_of_an_earlier_release_leaves_only_a_shared_registry(store, prefix, dev, prod, tmp_path, monkeypatch):
    made = images.operator_outcome(store, prefix)
    images.push(store, f"{dev}:v1.0.0", *(receipt.image for receipt in made.receipts.values()))
    earlier = lists.make(made.image, list(made.receipts.values()))
    Registries().repository(dev).push_manifest(earlier, manifests.INDEX, "v1.0.0")
    with pytest.raises(BadInput, match="an earlier release"):
        promote(f"{dev}:v1.0.0", prod)
    monkeypatch.setattr("buildkit.release.promote.source.is_loopback", lambda host: False)
    promote(f"{dev}:v1.0.0", f"oci-archive:{tmp_path}/a.tar")
    assert promote(f"oci-archive:{tmp_path}/a.tar", prod).digest == manifests.digest_of(earlier)


@pytest.mark.parametrize("deploy", ["prod.yaml", "[dev.yaml, prod.yaml]"])
def test_pin_writes_the_promoted_image(app, tmp_path, prefix, via, deploy):
    job = JOB.replace("ENTRYPOINT", "exit 0")
    texts = {"dev.yaml": f"{prefix}/greeter:old", "prod.yaml": f"{via}/prod/greeter:old"}
    write(tmp_path, {name: job.replace("IMAGE", image) for name, image in texts.items()})
    edit(tmp_path / "matrix.yaml", "project: .,", f"project: ., deploy: {deploy}, version: 1.0.0,")
    cli("render", "app-*")
    images.fill(Project(tmp_path / "matrix.yaml", {"registry": prefix}))
    cli("publish", "app-*")
    shutil.rmtree(app.state)
    digest = cli_json("promote", f"{prefix}/greeter:1.0.0", f"{via}/prod/greeter")["digest"]
    said = cli("pin", "--registry", f"{via}/prod").stdout
    assert ("left to a run with that registry" in said) == ("dev" in deploy)
    assert f"{via}/prod/greeter:1.0.0@{digest}" in (tmp_path / "prod.yaml").read_text()
    assert texts["dev.yaml"] in (tmp_path / "dev.yaml").read_text()
