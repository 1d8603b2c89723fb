"""What CI asks of a release: the commit on its lists, its digests as outputs, and the diff with what is published."""

import json
import shutil

import pytest

from buildkit.release import pipeline
from buildkit.state.project import Project
from tests.support import images
from tests.support.git import commit
from tests.support.tools import cli, cli_json, run

IMAGE = "ray-2.61.0-py312-cpu"
SOURCE, REVISION = "org.opencontainers.image.source", "org.opencontainers.image.revision"


def manifest(reference):
    return run("crane", "manifest", reference).stdout


def test_a_list_names_the_commit_of_its_build_and_a_published_one_never_changes(project, prefix, tmp_path):
    first = commit(tmp_path)
    run("git", "remote", "add", "origin", "https://ci:s3cret@git.example/team/shop.git")
    images.fill(project)
    assert commit(tmp_path) != first
    (tmp_path / "summary.md").touch()
    (image,) = cli_json("publish", "--summary", "summary.md")["images"]
    published = manifest(f"{prefix}/ray:2.61.0")
    stated = json.loads(published)["annotations"]
    assert (stated[SOURCE], stated[REVISION]) == ("https://git.example/team/shop", first)
    assert (image["source"], image["commit"]) == (stated[SOURCE], first)
    assert first in (project.state / "release/report.html").read_text() and "s3cret" not in published

    assert commit(tmp_path) != first
    run("crane", "delete", f"{prefix}/ray@{run('crane', 'digest', f'{prefix}/ray:latest-aarch64').stdout.strip()}")
    (image,) = cli_json("publish")["images"]
    assert {change["action"] for change in image["changes"] if "aarch64" not in change["tag"]} == {"unchanged"}
    assert manifest(f"{prefix}/ray:2.61.0") == published and image["commit"] == first
    assert json.loads(manifest(f"{prefix}/ray:latest-aarch64"))["annotations"][REVISION] == first


def test_one_build_has_one_digest_wherever_and_whenever_it_is_published(app, prefix, tmp_path):
    first = commit(tmp_path)
    images.fill(app)
    (image,) = cli_json("publish", "app-*")["images"]
    commit(tmp_path)
    (elsewhere,) = cli_json("publish", "app-*", "--registry", f"{prefix}/other")["images"]
    commit(tmp_path)
    shutil.rmtree(app.state)
    (from_the_registry,) = cli_json("release", "app-*", "--tag", "staging")["images"]
    found = {(each["digest"], each["commit"]) for each in (image, elsewhere, from_the_registry)}
    assert found == {(image["digest"], first)}


def test_a_build_notes_its_commit_and_a_list_names_that_of_the_last_one(project, tmp_path, monkeypatch):
    built = {receipt.target: receipt for receipt in project.receipts.all()}
    monkeypatch.setattr(pipeline.builder, "build", lambda project, engine, target, *_: built[target.id])
    monkeypatch.setattr(pipeline.Pipeline, "engine", None)
    (image,) = project.plan.images
    for target in image.targets:
        last = commit(tmp_path)
        pipeline.Pipeline(project, pipeline.Options()).build(image, [target])
    commit(tmp_path)
    assert cli_json("publish")["images"][0]["commit"] == last


@pytest.mark.parametrize("name", ["matrix.yaml", "untracked.py"])
def test_a_checkout_that_differs_from_its_commit_says_so(project, tmp_path, name):
    sha = commit(tmp_path)
    with (tmp_path / name).open("a") as out:
        out.write("# an edit\n")
    images.fill(project)
    (image,) = cli_json("publish", "--dry-run")["images"]
    assert (image["source"], image["commit"]) == (None, f"{sha}-dirty")


def test_outputs_name_only_what_was_published(project, prefix, tmp_path):
    cli("publish", "--dry-run", "--outputs", "outputs")
    cli("publish", "--outputs", "outputs")
    digest = run("crane", "digest", f"{prefix}/ray:2.61.0").stdout.strip()
    reference = f"{prefix}/ray:2.61.0-py312-cpu@{digest}"
    assert (tmp_path / "outputs").read_text().splitlines() == [
        "IMAGES={}",
        f'IMAGES={{"{IMAGE}":"{reference}"}}',
        f"IMAGE={reference}",
        f"DIGEST={digest}",
    ]


def test_the_diff_against_what_is_published_writes_nothing(project, prefix, proxy, via):
    assert cli_json("diff", "--published") == {"images": {IMAGE: None}}
    assert "no published version" in cli("diff", "--published", "--markdown").stdout
    cli("publish")
    images.fill(Project(project.file.path), layers=2)
    proxy.arm()
    found = cli_json("diff", "--published", "--registry", via, f"{IMAGE}-arm64")["images"][IMAGE]
    (platform,) = found["platforms"]
    assert (found["before"], platform["arch"], found["only_before"]) == (f"{via}/ray:2.61.0-py312-cpu", "arm64", [])
    assert "added" in [layer["status"] for layer in platform["layers"]]
    assert proxy.writes == []


def test_a_new_version_is_compared_with_latest(project, prefix, store):
    images.push(store, f"{prefix}/ray:latest", images.make(store, "amd64", {"old": "version"}))
    found = cli_json("diff", "--published")["images"][IMAGE]
    assert (found["before"], found["only_after"]) == (f"{prefix}/ray:latest", ["arm64"])


@pytest.mark.parametrize("arguments", [[], ["one"], ["--published", "one", "two"], ["--published", "no-such-image"]])
def test_a_diff_needs_two_images_or_one_glob(project, arguments):
    assert cli_json("diff", *arguments, status=2)["error"]
