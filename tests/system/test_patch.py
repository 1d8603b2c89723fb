"""Moving locks forward: --upgrade-package, outdated and patch, against the real indexes and apt."""

import shutil

import pytest

from buildkit.lock import files
from buildkit.registry.registry import Registries
from buildkit.state.project import Project
from tests.support import apt, images
from tests.support.builds import RAY, need_sandbox
from tests.support.tools import ROOT, cli, cli_json, crane_list, edit, locked_project, run

OLD = "ray-2.44.1-py312-cpu"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch, engine):
    monkeypatch.chdir(tmp_path)


def lock_of(folder, image=RAY):
    return files.read(folder / "dockerfiles" / image)[0]


def on_disk(folder):
    return {path: path.read_bytes() for path in (folder / "dockerfiles").rglob("*") if path.is_file()}


def test_one_package_moves_alone_and_a_patch_moves_the_rest_once(tmp_path, native):
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text(f"architectures: {native}\nray:\n  versions: 2.44.1\n  python: 3.12\n")
    cli("lock")
    assert {"wget", "ca-certificates"} <= {each.name for each in lock_of(tmp_path, OLD).system_packages()}
    assert "Did you mean 'urllib3'?" in cli("lock", "--upgrade-package", "urlib3", status=2).stderr
    assert "matrix" in cli("lock", "--upgrade-package", "ray", status=2).stderr

    moved = cli_json("lock", "--upgrade-package", "URLlib3")["locked"][OLD]
    assert (list(moved), moved["urllib3"]["from"]) == (["urllib3"], "2.3.0")

    before = on_disk(tmp_path)
    rest = cli_json("outdated", "--exit-code", status=1)["outdated"][OLD]
    assert on_disk(tmp_path) == before
    assert {"aiohttp", "requests"} <= rest.keys()
    assert not {"ray", "urllib3"} & rest.keys()
    patched = cli_json("patch")
    assert (patched["patched"][OLD], patched["revisions"]) == (rest, {OLD: 1})

    after, pins = on_disk(tmp_path), lock_of(tmp_path, OLD).pins()
    assert (cli_json("patch")["patched"], on_disk(tmp_path)) == ({}, after)
    matrix.write_text(matrix.read_text() + "  pip: tomli\n")
    assert list(cli_json("lock")["locked"][OLD]) == ["tomli"]
    assert lock_of(tmp_path, OLD).pins().items() >= pins.items()
    assert cli_json("plan")["images"][0]["tags"][0] == "2.44.1-py312-cpu-r1"


def test_with_no_engine_outdated_cannot_tell_and_a_first_lock_says_what_it_lacks(tmp_path, monkeypatch, native):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    locked_project(tmp_path)
    before = on_disk(tmp_path)
    assert "system packages cannot be resolved" in cli("patch", status=3).stderr
    assert on_disk(tmp_path) == before
    (tmp_path / "matrix.yaml").write_text(f"architectures: {native}\nray: {{versions: 2.61.0, python: 3.11}}")
    assert "its system packages are not locked" in cli("lock").stderr


@pytest.mark.long
def test_a_new_system_package_is_shown_patched_and_uploaded_alone(tmp_path, store, prefix, native):
    need_sandbox()
    with apt.repository(tmp_path / "apt") as repository:
        repository.offer("libgreeting", "1:1.0-1")
        repository.offer("greeter", "1.0", depends="libgreeting")
        base = repository.base(store, f"{prefix}/base:1", native)
        (tmp_path / "matrix.yaml").write_text(
            f"registry: {prefix}\narchitectures: {native}\nbase: {base}\n"
            "ray: {versions: 2.61.0, python: 3.12, extras: [], apt: greeter}"
        )
        cli("lock")
        cli("patch")
        cli("lock", "--revision", "1")
        cli("release", "--level", "quick")

        repository.offer("libgreeting", "1:1.0-2")
        assert cli_json("outdated")["outdated"] == {RAY: {"apt:libgreeting": {"from": "1:1.0-1", "to": "1:1.0-2"}}}
        assert cli_json("patch")["revisions"] == {RAY: 2}
        cli("build")
        project, published = Project(tmp_path / "matrix.yaml"), Registries().repository(f"{prefix}/ray")
        receipt = project.receipts.get(f"{RAY}-{native}")
        assert [layer.annotations["name"] for layer in receipt.layers if not published.has_blob(layer)] == ["apt"]
        assert images.read(project.store, receipt.image, "/usr/share/libgreeting") == b"1:1.0-2"


@pytest.mark.long
def test_an_update_of_the_base_reaches_the_example_app_as_r1_and_outlives_the_mirror(
    tmp_path, store, prefix, native, monkeypatch, report
):
    need_sandbox()
    folder = shutil.copytree(ROOT / "examples/app", tmp_path / "app", ignore=shutil.ignore_patterns("dockerfiles"))
    monkeypatch.chdir(folder)
    with apt.repository(tmp_path / "apt") as repository:
        monkeypatch.setenv("RAY_BUILDKIT_APT_SNAPSHOT", repository.snapshot_url)
        repository.offer("libbase", "1.0")
        members = apt.installed(store, native, "libbase", "1.0", {"usr/share/libbase.so.1.0": "old"})
        base = repository.base(store, f"{prefix}/base:1", native, members=members)
        matrix = folder / "matrix.yaml"
        matrix.write_text(
            matrix.read_text().replace("localhost:5000", f"{prefix}\nbase: {base}\narchitectures: {native}")
        )
        cli("lock")
        cli("patch")  # so that nothing else is out of date
        cli("lock", "--revision", "0")
        (first,) = cli_json("release", "--level", "quick")["images"]

        repository.offer("libbase", "1.1", files={"usr/share/libbase.so.1.1": "new"})
        shown = cli_json("outdated", "--exit-code", status=1)["outdated"]
        assert shown == {"app-greeter": {"apt:libbase": {"from": "1.0", "to": "1.1"}}}
        assert cli_json("patch")["revisions"] == {"app-greeter": 1}
        (second,) = cli_json("release", "--level", "quick")["images"]
        version, name = first["version"], f"{prefix}/greeter"
        digest = second["targets"][0]["digest"]
        assert [crane_list(f"{name}:{version}{suffix}")[native] for suffix in ("-r0", "-r1", "")] == [
            first["targets"][0]["digest"],
            digest,
            digest,
        ]
        look = "ls /usr/share/libbase.so* && ls -A /usr/share | grep -c '^.wh' || dpkg-query -W libbase"
        said = run("docker", "run", "--rm", "--network=none", f"{name}@{digest}", "sh", "-c", look).stdout
        run("docker", "rmi", f"{name}@{digest}")
        assert said.split() == ["/usr/share/libbase.so.1.1", "0", "libbase", "1.1"]
        report(f"the example app was published as {version}-r1")

        repository.offer("libbase", "1.2")
        cli("build", "--force", "--no-cache")
        assert Project(matrix).receipts.get(f"app-greeter-{native}").image.digest == digest
        assert "mr/binary/libbase/1.1/binfiles" in repository.asked


@pytest.mark.long
def test_a_version_that_the_snapshot_service_lacks_too_names_the_package_to_move(
    tmp_path, store, prefix, native, monkeypatch
):
    need_sandbox()
    with apt.repository(tmp_path / "apt") as repository:
        monkeypatch.setenv("RAY_BUILDKIT_APT_SNAPSHOT", repository.snapshot_url)
        repository.offer("wget", "99.0")
        base = repository.base(store, f"{prefix}/base:1", native)
        (tmp_path / "matrix.yaml").write_text(
            f"architectures: {native}\nbase: {base}\nray: {{versions: 2.61.0, python: 3.12, extras: []}}"
        )
        cli("lock")
        cli("render")
        repository.offer("wget", "99.0", text="another content")
        assert "has other content" in cli("build", status=1).stderr
        repository.offer("wget", "99.1")
        repository.history.clear()
        assert "ray-buildkit lock --upgrade-package apt:wget" in cli("build", status=1).stderr
        assert "Did you mean 'apt:libc6'?" in cli("lock", "--upgrade-package", "apt:libc7", status=2).stderr
        assert list(cli_json("lock", "--upgrade-package", "apt:wget")["locked"][RAY]) == ["apt:wget"]
        cli("render")
        cli("build")


def test_the_matrixs_packages_are_locked_with_their_dependencies(tmp_path, store, prefix, native):
    need_sandbox()
    with apt.repository(tmp_path / "apt") as repository:
        repository.offer("libgreeting", "1:1.0-1")
        repository.offer("greeter", "1.0", depends="libgreeting")
        base = repository.base(store, f"{prefix}/base:1", native)
        matrix = tmp_path / "matrix.yaml"
        matrix.write_text(
            f"architectures: {native}\nbase: {base}\nray: {{versions: 2.61.0, python: 3.12, apt: [greeter]}}"
        )
        cli("lock")
        own = [line.split()[:3] for line in lock_of(tmp_path).lists[files.APT].splitlines()]
        assert own == [[native, "greeter", "1.0"], [native, "libgreeting", "1:1.0-1"]]

        edit(matrix, "[greeter]", "[greeter, absent]")
        assert "another 'apt'" in cli("lock", "--check", status=1).stdout
        assert "Correct the entry under 'apt'" in cli("lock", status=2).stderr
