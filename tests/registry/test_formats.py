"""What a release has stored must open in every later one. The folders under data/ are never edited."""

import json
import shutil
from dataclasses import replace

import pytest

from buildkit import lock
from buildkit.checks.smoke.suite import checks_of
from buildkit.errors import BadInput
from buildkit.images import layer_records
from buildkit.lock import files, models, upgrade
from buildkit.project import outputs
from buildkit.registry.oci_archive import OciArchive
from buildkit.release import record
from buildkit.release.publish import lists
from buildkit.release.publish.signing import Signer
from buildkit.state import ownership, render
from buildkit.state.project import Project
from tests.support import earlier, images, servers
from tests.support.promoting import all_tags, promote, read_all
from tests.support.tools import ROOT, as_if_locked_today, cli, cli_json, edit, locked_project

TARGET = "ray-2.61.0-py312-cpu-arm64"


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "state").rename(tmp_path / ".ray-buildkit")
    return Project(tmp_path / "matrix.yaml")


def assert_converted_whole(project, receipt):
    stored, converted = json.loads(project.receipts.path(receipt.target).read_text()), receipt.to_json()
    assert converted["smoke"].items() >= stored.pop("smoke").items()
    assert converted.items() >= (stored | {"format": 3}).items()


def test_format_1_opens_whole(project):
    with project.exclusive():
        receipt = project.receipts.get(TARGET)
    assert_converted_whole(project, receipt)
    assert project.store.holds(receipt.image)
    assert lock.inspect(project, project.plan.images[0]).lock.pins()["ray"] == "2.61.0"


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
    image = as_if_locked_today(project).plan.images[0]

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


@pytest.fixture
def released_by(tmp_path, monkeypatch):
    with servers.registry(tmp_path) as registry:
        monkeypatch.setenv("RAY_BUILDKIT_BASE_MIRROR", registry.host)
        yield lambda release: earlier.released_by(release, tmp_path / "project", registry, monkeypatch)


def converted_and_filled(project):
    """Convert the locks with no index, and put small stand-ins in place of today's builds."""
    as_if_locked_today(project)
    for image in project.plan.images:
        old = lock.current(project, image)
        files.write(project.folder(image), upgrade.at_next_revision(old, old, image))
    cli("render")
    return images.fill(Project(project.file.path, project.overrides))


@pytest.mark.parametrize(
    "release",
    [*(pytest.param(each, marks=pytest.mark.extended) for each in earlier.RELEASES[:-1]), earlier.RELEASES[-1]],
)
def test_what_was_published_stays_under_r0(released_by, release):
    project = released_by(release)
    before = earlier.digests_under(project)
    assert "earlier release" in cli("build", status=2).stderr

    converted_and_filled(project)
    cli("lock", "--revision", "1")  # a stand-in cannot show that its source is the same
    cli("publish")
    now = earlier.digests_under(project)
    assert (earlier.digests_under(project, "-r0"), earlier.digests_under(project, "-r1")) == (before, now)
    assert not set(now.values()) & set(before.values())


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_migration_is_no_consent_to_publish_edited_code_under_a_version(released_by, is_edited):
    project = released_by("65945cb")
    before = earlier.digests_under(project)["app-greeter"]
    if is_edited:
        edit(project.root / "src/greeter/api.py", "Hello", "Goodbye")
    done = cli("publish", "-f", converted_and_filled(project).file.path, "app-greeter", status=int(is_edited))
    assert ("src/greeter/api.py changed" in done.output) == is_edited
    assert (earlier.digests_under(project)["app-greeter"] == before) == is_edited
    assert earlier.digests_under(project, "-r0")["app-greeter"] == (None if is_edited else before)


def test_the_records_of_65945cb_open_whole(released_by):
    project = released_by("65945cb")
    for target in project.plan.select():
        receipt = project.receipts.get(target.id)
        assert_converted_whole(project, receipt)
        assert project.receipts.evidence(receipt.image.digest).results == receipt.evidence.results
        repository = project.registries.repository(target.image.repository)
        published = lists.published_receipt(repository, target, receipt.fingerprint)
        assert (published.image.digest, published.evidence.level) == (receipt.image.digest, "quick")
    assert outputs.Outputs(project.state / "outputs.json").paths == {project.root / "images.env"}

    recorded = {each.annotations.get("fingerprint") for each in project.receipts.get("app-greeter-amd64").layers}
    repository = project.registries.repository(f"{project.matrix.registry}/greeter")
    assert {each.fingerprint for each in layer_records.published_layers(repository, ["0.1.0"])} == recorded - {None}
    cli("prune")
    assert len(project.receipts.all()) == 3


def copy_of(name, folder):
    if name.endswith("/patched"):  # these are the locks of the project beside them, after a `patch`
        shutil.copytree((earlier.DATA / name).with_name("project"), folder, dirs_exist_ok=True)
        shutil.copytree(earlier.DATA / name, folder / "dockerfiles", dirs_exist_ok=True)
    else:
        shutil.copytree(earlier.DATA / name, folder, dirs_exist_ok=True)
    return Project(folder / "matrix.yaml")


@pytest.mark.parametrize(
    "name",
    ["format-1-released", "format-2", "format-3", "released-9e0063e/project", "format-4", "released-65945cb/patched"],
)
@pytest.mark.extended
def test_the_migration_keeps_every_pin_and_raises_the_revision_once(tmp_path, name):
    project = copy_of(name, tmp_path)
    before = [(image, files.read(project.folder(image))[0]) for image in project.plan.images]
    stale = cli_json("lock", "--check", "-f", project.file.path, status=1)["drift"]
    assert stale == [f"{image.id} was locked by an earlier release of ray-buildkit" for image, _ in before]

    done = cli_json("lock", "-f", project.file.path)
    assert done["revisions"] == {image.id: image.revision + 1 for image, _ in before}
    for image, old in before:
        new = lock.current(project, image)
        assert new.versions() == old.versions()
        assert {name: new.lists[name] for name in old.lists} == old.lists
        assert (files.SIZES in new.lists) == (files.RAY in new.lists)
        assert json.loads((project.folder(image) / files.LOCK).read_text())["format"] == files.FORMAT
    assert cli_json("lock", "-f", project.file.path) == {"locked": {}, "newer_ray": [], "revisions": {}}


def test_the_migration_keeps_the_bases_digest_and_asks_for_no_model_again(tmp_path):
    url, digest = f"http://127.0.0.1:{servers.free_port()}/weights.bin", "sha256:" + "ab" * 32
    project = Project(locked_project(tmp_path, f"  models: {{/opt/weights.bin: {{url: '{url}'}}}}\n"))
    (image,) = project.plan.images
    state = lock.inspect(project, image)
    pin = models.PinnedModel((models.PinnedFile("", 7, "cd" * 32),), url=models.url_key(url))
    stored = {**state.lock.lists, files.MODELS: models.listing({"/opt/weights.bin": pin})}
    old = files.Lock(state.inputs, {**state.lock.resolved, "base_digest": digest}, stored, generation=0)
    files.write(project.folder(image), old)
    assert lock.update(project, [image]).revisions == {image.id: 1}
    new = lock.current(project, image)
    assert (new.resolved["base_digest"], new.lists) == (digest, stored)


def test_format_5_opens_whole_and_is_written_back_unchanged(tmp_path):
    project = copy_of("format-5", tmp_path)
    assert [image.home_tag for image in project.plan.images] == ["2.61.0-py312-cpu-r2", "0.1.0-r2", "v0.1.0-r1"]
    for image in project.plan.images:
        path = project.folder(image) / files.LOCK
        before = json.loads(path.read_text())
        files.write(project.folder(image), lock.current(project, image))
        assert json.loads(path.read_text()) == before


def test_the_migration_undoes_a_move_that_the_matrix_did_not_ask_for():
    old = files.Lock({"pip": []}, {}, {files.DEPENDENCIES: "click==8.0\n"}, generation=0)
    new = files.Lock({"pip": []}, {}, {files.DEPENDENCIES: "click==8.1\n", files.EXTRA: "a==1\n", files.SIZES: ""})
    assert upgrade.with_old_pins(old, new) == replace(new, lists={**old.lists, files.SIZES: ""})
    asked = replace(new, inputs={"pip": ["a"]})
    assert upgrade.with_old_pins(old, asked) == asked


@pytest.mark.parametrize(("version", "revision"), [("0.1.0", 4), ("0.2.0", 1)])
@pytest.mark.extended
def test_the_migration_counts_from_the_revision_of_the_apps_version_even_under_another_tag(tmp_path, version, revision):
    path = copy_of("format-2", tmp_path).dockerfiles / "app-greeter" / files.LOCK
    edit(path, '"resolved": {', '"resolved": {"revision": 3, "revision_of": "0.1.0",')
    edit(tmp_path / "matrix.yaml", "project: .", f"project: .\n    version: {version}")
    tagged = Project(tmp_path / "matrix.yaml", {"tags": "abc123"})
    lock.update(tagged, tagged.plan.images)
    assert Project(tmp_path / "matrix.yaml").plan.images[0].home_tag == f"{version}-r{revision}"


def test_a_lock_of_a_later_generation_is_refused_and_kept(tmp_path):
    path = locked_project(tmp_path)
    (stored,) = tmp_path.glob("dockerfiles/*/lock.json")
    edit(stored, f'"generation": {files.GENERATION}', f'"generation": {files.GENERATION + 1}')
    before = stored.read_text()
    assert "Upgrade ray-buildkit" in cli("lock", "-f", path, status=2).stderr
    assert stored.read_text() == before


def test_results_of_format_1_open_whole_and_settle_nothing(released_by):
    project = released_by("5d904ef")
    for target in project.plan.select(["ray-*"]):
        suite, own = checks_of(target.image), project.receipts.get(target.id)
        stored = json.loads(project.receipts.path(target.id).read_text())["smoke"]["results"]
        assert [result.detail for result in own.evidence.results] == [result["detail"] for result in stored]
        repository = project.registries.repository(target.image.repository)
        for receipt in (own, lists.published_receipt(repository, target, own.fingerprint)):
            assert suite.unsettled(receipt.evidence, "standard") == suite.at("standard")


def test_format_2_opens_whole(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "state").rename(tmp_path / ".ray-buildkit")
    project, target = Project(tmp_path / "matrix.yaml"), "app-greeter-arm64"
    receipt, (image,) = project.receipts.get(target), project.plan.images
    assert_converted_whole(project, receipt)
    assert "task" not in {check.name for check in checks_of(image).unsettled(receipt.evidence, "standard")}
    assert [entry.origin for entry in lock.inspect(project, image).lock.entries() if entry.origin] == [{"folder": "."}]
    assert ownership.read(project.folder(image)).matrices == ["matrix.yaml"]


def test_format_3_opens_whole(tmp_path):
    shutil.copytree(ROOT / "tests/data/format-3", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path / "matrix.yaml")
    (image,) = project.plan.images
    locked = lock.current(as_if_locked_today(project), image)
    assert image.home_tag == "2.61.0-py312-cpu-r2"
    assert {each.arch for each in locked.system_packages() if each.name == "wget"} == {"amd64", "arm64"}
    assert "source=system.txt" in render.rendered(project, image)["Dockerfile"]


RELEASED = earlier.DATA / "released-0.3.0"
"""Version 0.3.0 wrote all of it. The packages, the images and the results of their checks are small stand-ins."""


@pytest.fixture
def maps(tmp_path, prefix):
    shutil.copytree(RELEASED / "project", tmp_path, dirs_exist_ok=True)
    shutil.copytree(RELEASED / "state", tmp_path / ".ray-buildkit")
    edit(tmp_path / ".ray-buildkit/outputs.json", "/project", str(tmp_path))
    return Project(tmp_path / "matrix.yaml", {"registry": prefix})


def test_the_lock_of_0_3_0_opens_whole_with_its_conda_packages_tools_and_replacements(maps):
    (image,) = maps.plan.images
    folder, locked = maps.folder(image), lock.current(maps, image)
    assert image.home_tag == "1.0-r1"
    assert locked.versions() == {
        **{"python": "3.11.1", "ray": "2.61.0", "pip": "25.0", "stubber": "1.0", "tester": "1.0"},
        **{"conda:python": "3.11.1 0_cpython", "conda:libz": "1.0 0", "conda:libmap": "1.0 0", "conda:atlas": "1.0 0"},
        **{"vendored:aiohttp": "3.14", "vendored:psutil": "7.2"},
        "model:/opt/words": "sha256:b0e5e8f53a3f55cf11785e9ce1e02225e0c0f257b71910d183220f8dca8769c4",
    }
    assert locked.shipped_versions() == {"vendored:aiohttp": "3.9", "vendored:psutil": "7.0"}
    assert locked.supplied_by_conda("arm64") == {"atlas": "1.0"}
    assert set(ownership.rendered_files(folder)) == {"Dockerfile", "conda-1.layer.txt", "models/model-words.json"}
    rendered = render.rendered(maps, image)
    assert json.loads(rendered["models/model-words.json"]) == json.loads(
        (folder / "models/model-words.json").read_text()
    )
    for used in ("MAP_DATA=", files.VENDORED, "requirements-tools-run-stubs.txt"):
        assert used in rendered["Dockerfile"]

    before = json.loads((folder / files.LOCK).read_text())
    files.write(folder, locked)
    assert json.loads((folder / files.LOCK).read_text()) == before


def test_the_records_of_0_3_0_open_whole(maps):
    receipts = maps.receipts.all()
    assert [receipt.target for receipt in receipts] == ["app-maps-amd64", "app-maps-arm64"]
    for receipt in receipts:
        stored = json.loads(maps.receipts.path(receipt.target).read_text())
        assert json.loads(json.dumps(receipt.to_json())) == stored
        assert receipt.origin and receipt.built_at and maps.store.holds(receipt.image)
        assert maps.store.records.get(receipt.layers[0].digest).repository.endswith("/team/maps")
    assert outputs.Outputs(maps.state / "outputs.json").holds(maps.root / "images.env")


def test_the_archive_of_0_3_0_is_promoted_whole_with_what_its_lists_state(maps):
    (image,), archive = maps.plan.images, OciArchive(RELEASED / "published/maps.tar")
    done = promote(archive.name, image.repository)
    assert (archive.is_ours, done.signed, done.level) == (True, True, "standard")
    assert all_tags(image.repository) == {tag: archive.resolve(tag).digest for tag in archive.tags()}
    repository = maps.registries.repository(image.repository)
    assert Signer(str(RELEASED / "published/cosign.pub"), False).has_signed(repository, done.digest)

    data = repository.manifest(repository.resolve("1.0"))
    assert (lists.audience_in(data), lists.revision_in(data)) == (lists.ANYWHERE, 1)
    assert lists.source_in(data) == "076edf3ceb5ae2100708ca2f3f4205c381aae50559f01acad17eddaf6ce905bd"
    assert lists.origin_in(data)["source"] == "https://git.example/team/maps"
    for target in image.targets:
        own = maps.receipts.get(target.id)
        published = lists.published_receipt(repository, target, own.fingerprint)
        assert (published.image, published.origin) == (own.image, own.origin)
        assert published.evidence.inherited == own.evidence.versions
        assert own.layers[0].digest in read_all(image.repository, "1.0")
