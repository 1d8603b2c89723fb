"""Operator images: the real API server, and the engine's side of a release, with controllers that compile quickly."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.registry.manifests import digest_of
from buildkit.registry.registry import Registries
from buildkit.release import local_registry
from buildkit.state.project import Project
from tests.support import images, servers
from tests.support.builds import need_sandbox, tiny_operator
from tests.support.tools import COMMAND, ROOT, cli, cli_json, crane_list, failed, program, run

EXAMPLE = "operator-v0.1.0"
CRDS = ROOT / "examples/operator/config/crd/bases"
TAGS = ["v1.0.0", "latest", "v1.0.0-aarch64", "latest-aarch64"]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch, engine):
    monkeypatch.chdir(tmp_path)


def full(reference, *options, status):
    return cli_json("smoke", "--level", "full", "--image", reference, *options, status=status)["results"]


def test_the_example_reconciles_on_both_architectures(released):
    results = full(f"{released.project.matrix.registry}/operator:v0.1.0", "--crds", CRDS, status=0)
    reconciled = {(result["mode"], result["status"]) for result in results if result["check"] == "operator-reconciles"}
    assert reconciled == {("native", "passed"), ("emulated", "passed")}


@pytest.mark.parametrize("defect", ["never ready", "never reconciles"])
def test_a_controller_that_does_not_do_its_job(released, native, defect):
    old, new = (
        (b"/v1/rayclusters", b"/v9/rayclusters")
        if defect == "never ready"
        else (b"ray.io/node-type", b"ray.io/node-typo")
    )
    manager = released.read(native, "/manager", EXAMPLE).replace(old, new)
    found = failed(full(released.variant(native, {"manager": manager}, EXAMPLE), "--crds", CRDS, status=1))
    assert list(found) == ["operator-ready" if defect == "never ready" else "operator-reconciles"]


def test_an_x86_manager_in_an_arm64_image(released):
    manager = released.read("amd64", "/manager", EXAMPLE)
    found = failed(full(released.variant("arm64", {"manager": manager}, EXAMPLE), status=1))
    assert found == {"elf-machine": "not for arm64: /manager (EM_X86_64)"}


def test_an_image_in_the_local_engine_and_no_control_plane_to_be_had(released, native, tmp_path):
    name = f"{released.project.matrix.registry}/operator:v0.1.0"
    base = released.project.bases.find(released.project.matrix.base).pinned  # a name that has no helper image yet
    run("docker", "pull", "--platform", f"linux/{native}", name)
    run("docker", "tag", name, "local-operator:test")
    try:
        with servers.Server(lambda request: request.answer(403)) as channel:
            (tmp_path / "matrix.yaml").write_text(
                f"base: {base}\nindexes: {{conda: 'http://{channel.host}/c'}}\nray: {{versions: 2.61.0, python: 3.12}}"
            )
            results = {result["check"]: result for result in full("local-operator:test", status=3)}
    finally:
        run("docker", "image", "rm", name, "local-operator:test")
    assert (results["operator-starts"]["status"], results["operator-ready"]["reason"]) == ("passed", "could not run")
    assert "conda channel" in results["operator-ready"]["detail"]


def test_a_failing_arm64_smoke_leaves_every_tag_untouched(tmp_path, prefix, tiny_lock):
    tiny_operator(tmp_path, prefix)
    cli("release")
    before = images.held(f"{prefix}/operator", TAGS)
    assert all(before.values())

    tiny_operator(tmp_path, prefix, 'if runtime.GOARCH == "arm64" { panic("broken on arm64") }')
    said = cli("release", "--overwrite", status=1).stderr
    assert "operator-v1.0.0-arm64 failed operator-starts" in said
    assert "amd64 failed" not in said
    cli("publish", "--overwrite", "--arch", "amd64", status=1)
    assert images.held(f"{prefix}/operator", TAGS) == before
    assert sorted(Registries().repository(f"{prefix}/operator").tags()) == sorted(TAGS)


def test_source_that_does_not_compile_is_explained(tmp_path, prefix, tiny_lock):
    tiny_operator(tmp_path, prefix, "misspelt()")
    said = cli("release", status=1).stderr
    assert all(part in said for part in ("undefined: misspelt", "does not compile", "build.log"))


def test_zstd_no_provenance_and_a_named_builder(tmp_path, prefix, tiny_lock):
    need_sandbox()
    tiny_operator(tmp_path, prefix, more="compression: zstd\nprovenance: false\n")
    cli("release", "--builder", "default")
    receipts = Project(tmp_path / "matrix.yaml").receipts.all()
    assert {receipt.layers[0].media_type.rpartition("+")[2] for receipt in receipts} == {"zstd"}
    assert not any(receipt.attachments for receipt in receipts)
    assert "docker buildx ls" in cli("build", "--force", "--builder", "absent", status=3).stderr


def assert_sound(folder):
    project = Project(folder / "matrix.yaml")
    receipts = project.receipts.all()
    assert len(receipts) == 2
    for path in project.store.root.glob("blobs/sha256/*"):
        assert digest_of(path.read_bytes()) == f"sha256:{path.name}"
    assert all(project.store.holds(receipt.image) for receipt in receipts)
    assert len(json.loads((project.store.root / "index.json").read_text())["manifests"]) == 2


def test_two_runs_in_one_folder_leave_the_store_sound(tmp_path, prefix):
    tiny_operator(tmp_path, prefix)
    runs = [subprocess.Popen([*COMMAND, "release", "--json"], stdout=subprocess.PIPE) for _ in range(2)]
    records = [json.loads(process.communicate(timeout=600)[0]) for process in runs]
    assert [process.returncode for process in runs] == [0, 0]
    assert sorted(record["images"][0]["changes"][0]["action"] for record in records) == ["new", "unchanged"]
    assert_sound(tmp_path)


def test_a_full_disk_leaves_the_store_sound(tmp_path, prefix, tiny_lock):
    need_sandbox()  # for the right to mount
    tiny_operator(tmp_path, prefix)
    cli("lock")
    cli("render")
    state = tmp_path / ".ray-buildkit"
    run("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", state)
    try:
        cli("build")
        tiny_operator(tmp_path, prefix, 'println("changed")')
        for spare in (200_000, 0):
            with (state / "ballast").open("ab") as ballast:
                ballast.write(bytes(shutil.disk_usage(state).free - spare))
            done = run(*COMMAND, "build", status=None)
            assert done.returncode in (1, 3)
            assert "disk is full" in done.stderr
            assert_sound(tmp_path)
        (state / "ballast").unlink()
        cli("release")
        assert_sound(tmp_path)
    finally:
        run("umount", state)


def test_the_whole_path_on_the_classic_image_store(tmp_path, prefix, tiny_lock):
    need_sandbox()
    tiny_operator(tmp_path, prefix)
    sandbox, classic = ROOT / "scripts/sandbox", {"RAY_BUILDKIT_SANDBOX_STORE": "classic"}
    try:
        assert "snapshotter" not in run(sandbox, "run", "docker", "info", env=classic).stdout
        record = json.loads(run(sandbox, "run", *COMMAND, "release", "--json", env=classic).stdout)
    finally:
        run(sandbox, "stop", env=classic)
    targets = record["images"][0]["targets"]
    assert crane_list(f"{prefix}/operator:v1.0.0") == {
        t["platform"].removeprefix("linux/"): t["digest"] for t in targets
    }
    assert {target["smoke"] for target in targets} == {"passed standard (native)", "passed standard (emulated)"}
    run("crane", "validate", "--remote", f"{prefix}/operator:v1.0.0")


def test_a_local_registry_is_started_on_any_loopback_port(released, engine, native, project, monkeypatch):
    config = "version: 0.1\nstorage: {filesystem: {rootdirectory: /var/lib/registry}}\nhttp: {addr: ':5000'}\n"
    members = {"registry": Path(shutil.which(program("docker-registry"))).read_bytes(), "config.yml": config}
    image = released.variant(native, members, Entrypoint=["/registry", "serve", "/config.yml"], Cmd=[], User="0")
    monkeypatch.setattr(local_registry, "_IMAGE", image)
    port = servers.free_port()
    name = f"{local_registry.NAME}-{port}"
    try:
        assert f"docker rm -f {name}" in cli("publish", "--registry", f"localhost:{port}").stderr
        assert set(crane_list(f"localhost:{port}/ray:2.61.0")) == {"amd64", "arm64"}
        assert engine.state(name).running
    finally:
        engine.remove("container", [name])
        engine.remove("volume", [name])
        engine.remove_image(image)
