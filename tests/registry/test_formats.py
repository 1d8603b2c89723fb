"""What a release has stored must open in every later one. The folders under data/ are never edited."""

import json
import shutil

import pytest

from buildkit import lock
from buildkit.checks.smoke.suite import checks_of
from buildkit.errors import BadInput
from buildkit.registry import manifests
from buildkit.release import record
from buildkit.release.publish import lists
from buildkit.release.publish.upload import Uploader
from buildkit.state import ownership, render
from buildkit.state.project import Project
from tests.support import images
from tests.support.tools import ROOT, cli, cli_json, edit, failed

TARGET = "ray-2.61.0-py312-cpu-arm64"


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "state").rename(tmp_path / ".ray-buildkit")
    return Project(tmp_path / "matrix.yaml")


def test_format_1_opens_whole(project):
    with project.exclusive():
        receipt = project.receipts.get(TARGET)
    assert receipt.to_json() == json.loads((project.receipts.folder / f"{TARGET}.json").read_text())
    assert project.store.holds(receipt.image)
    assert lock.current(project, project.plan.images[0]).pins()["ray"] == "2.61.0"


@pytest.mark.parametrize(
    ("content", "said"), [('{"format": 99}', "Upgrade"), ('{"format": 1}', "not a whole"), ("{", "damaged")]
)
def test_a_newer_or_damaged_file_is_refused_and_kept(project, content, said):
    for path, read in (
        (project.receipts.folder / f"{TARGET}.json", lambda: project.receipts.get(TARGET)),
        (project.folder(project.plan.images[0]) / "lock.json", lambda: lock.update(project, project.plan.images)),
    ):
        path.write_text(content)
        with pytest.raises(BadInput, match=said):
            read()
        assert path.read_text() == content


def test_prune_keeps_what_receipts_name(project):
    old = images.make(project.store, "arm64", {"old": "content"})
    cli("prune", "-f", project.root / "matrix.yaml")
    assert project.store.holds(project.receipts.get(TARGET).image)
    assert not project.store.path(old.digest).exists()
    cli("prune", "--all", "-f", project.root / "matrix.yaml")
    assert not list(project.store.root.glob("blobs/sha256/*")) + project.receipts.all()


def damaged(value):
    """The document with one value missing, or of another type, for each value in turn."""
    children = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, child in children:
        for other in (None, 7, [], *damaged(child)):
            copy = value.copy()
            copy[key] = other
            yield copy
        if isinstance(value, dict):
            yield {name: each for name, each in value.items() if name != key}


def test_no_damage_to_a_lock_or_receipt_is_unexpected(project):
    image = project.plan.images[0]

    def use_receipt():
        checks_of(image).objection(project.receipts.get(TARGET).evidence, "standard")
        record.smoke_summary(project.receipts.get(TARGET))

    readers = {
        project.receipts.path(TARGET): use_receipt,
        project.folder(image) / "lock.json": lambda: render.rendered(project, image),
    }
    for path, read in readers.items():
        refused = 0
        for document in list(damaged(json.loads(path.read_text()))):
            path.write_text(json.dumps(document))
            try:
                read()
            except BadInput as error:
                assert error.remedy
                refused += 1
        assert refused > 30


def in_the_registry(folder, published, prefix, registry, monkeypatch):
    """Open the project in a folder, and put the lists that an earlier release published into the registry."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
    monkeypatch.setenv("RAY_BUILDKIT_REGISTRY", prefix)
    project = Project(folder / "matrix.yaml", {"registry": prefix})
    for image in project.plan.images:
        repository = project.registries.repository(image.repository)
        Uploader(project.store).ensure(repository, [project.receipts.get(target.id).image for target in image.targets])
        for tags, suffix in ((image.tags, ""), (image.aarch64_tags, "-aarch64")):
            for tag in tags:
                repository.push_manifest((published / f"{image.id}{suffix}.json").read_bytes(), manifests.INDEX, tag)
    return project


@pytest.fixture
def released_earlier(tmp_path, prefix, registry, monkeypatch):
    """A project as commit 5d904ef left it."""
    shutil.copytree(ROOT / "tests/data/format-1-released", tmp_path, dirs_exist_ok=True)
    (tmp_path / "state").rename(tmp_path / ".ray-buildkit")
    return in_the_registry(tmp_path, tmp_path / "published", prefix, registry, monkeypatch)


@pytest.fixture
def released_with_an_app(tmp_path, prefix, registry, monkeypatch):
    """A project as commit 9e0063e left it. Its locks and folders are real, and its images are small stand-ins."""
    data = ROOT / "tests/data/released-9e0063e"
    shutil.copytree(data / "project", tmp_path, dirs_exist_ok=True)
    shutil.copytree(data / "state", tmp_path / ".ray-buildkit")
    return in_the_registry(tmp_path, data / "published", prefix, registry, monkeypatch)


@pytest.mark.services
@pytest.mark.parametrize("state", ["kept", "lost"])
def test_a_release_of_9e0063e_verifies_until_an_input_changes(released_with_an_app, tmp_path, state):
    if state == "lost":
        shutil.rmtree(released_with_an_app.state)
    assert cli_json("lock")["locked"] == {}
    assert [result["status"] for result in cli_json("verify")["results"]] == ["passed"] * 20

    (tmp_path / "src/greeter/new.py").touch()
    assert cli_json("verify", "app-*", status=1)["results"][0]["status"] == "failed"
    matrix = tmp_path / "matrix.yaml"
    edit(matrix, "extras:", "java: true, extras:")
    assert cli_json("verify", "ray-*", status=1)["results"][0]["status"] == "failed"


@pytest.mark.services
@pytest.mark.parametrize("release", ["released_earlier", "released_with_an_app"])
def test_build_takes_a_folder_that_an_earlier_release_rendered(release, request):
    request.getfixturevalue(release)
    done = cli("build", "--json")
    assert [target["built"] for target in json.loads(done.stdout)["targets"]] == [False] * 4
    assert "rendered by another release" in done.stderr
    cli("render")
    assert "rendered by another release" not in cli("verify", status=1).stderr


@pytest.mark.services
@pytest.mark.parametrize("state", ["kept", "lost"])
def test_an_earlier_release_verifies_and_no_pin_moves(released_earlier, tmp_path, state):
    if state == "lost":
        shutil.rmtree(released_earlier.state)
    assert cli_json("lock")["locked"] == {}
    assert [result["status"] for result in cli_json("verify")["results"]] == ["passed"] * 20

    (tmp_path / "operator/main.go").write_text("package main\n\nfunc main() { println() }\n")
    assert len(failed(cli_json("verify", "operator-*", status=1)["results"])) == 1
    matrix = tmp_path / "matrix.yaml"
    edit(matrix, "files:", "env: {A: b}, files:")
    assert cli_json("verify", "ray-*", status=1)["results"][0]["status"] == "failed"


@pytest.mark.services
def test_earlier_results_still_count_for_the_checks_that_have_not_changed(released_earlier):
    for target in released_earlier.plan.select(["ray-*"]):
        suite, own = checks_of(target.image), released_earlier.receipts.get(target.id)
        repository = released_earlier.registries.repository(target.image.repository)
        published = lists.published_receipt(repository, target, own.fingerprint)
        for receipt in (own, published):
            still_open = {check.name for check in suite.unsettled(receipt.evidence, "standard")}
            assert "entrypoint" in still_open
            assert not still_open & {"bytecode", "task", "probe-gcs", "init-live-head", "size-budget"}


def test_an_earlier_lock_keeps_what_decides_its_digest(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-1-released", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path / "matrix.yaml")
    image = project.plan.images[0]
    rendered = render.rendered(project, image)
    assert rendered["steps/launcher.py"] == (project.folder(image) / "steps/launcher.py").read_text()
    assert "--lean" not in rendered["Dockerfile"]


def test_format_2_opens_whole(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "state").rename(tmp_path / ".ray-buildkit")
    project, target = Project(tmp_path / "matrix.yaml"), "app-greeter-arm64"
    receipt, (image,) = project.receipts.get(target), project.plan.images
    assert receipt.to_json() == json.loads(project.receipts.path(target).read_text())
    assert "task" not in {check.name for check in checks_of(image).unsettled(receipt.evidence, "standard")}
    assert [entry.origin for entry in lock.current(project, image).entries() if entry.origin] == [{"folder": "."}]
    assert ownership.read(project.folder(image)).matrices == ["matrix.yaml"]


def test_format_3_opens_whole(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-3", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path / "matrix.yaml")
    (image,) = project.plan.images
    locked = lock.current(project, image)
    assert (image.home_tag, locked.resolved["packing"]) == ("2.61.0-py312-cpu-r2", 2)
    assert {each.arch for each in locked.system_packages() if each.name == "wget"} == {"amd64", "arm64"}
    assert "source=system.txt" in render.rendered(project, image)["Dockerfile"]


def test_a_lock_of_format_1_keeps_its_way_of_making_layers(project):
    recipe = render.recipe_of(project, project.plan.images[0])
    assert not recipe.packed
    assert not [word for word in ("--lean", "system.txt") if word in recipe.dockerfile]
