"""Ray and the example operator, from an empty folder to published lists, and what can be done with them then."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from buildkit.registry import layers, manifests
from buildkit.registry.manifests import Manifest
from buildkit.registry.registry import Registries
from buildkit.runtime.lab import DEADLINE_LABEL
from buildkit.util import tasks
from tests.support import images
from tests.support.builds import RAY
from tests.support.tools import COMMAND, cli, cli_json, crane_list, interruptible, program, run

pytestmark = pytest.mark.everyday
CERTIFICATES = "/usr/share/ca-certificates/mozilla/"


@pytest.mark.parametrize(("image", "name"), [(RAY, "ray:2.61.0-py312"), ("operator-v0.1.0", "operator:v0.1.0")])
def test_an_independent_client_sees_the_tested_digests(released, image, name):
    reference = f"{released.project.matrix.registry}/{name}"
    tested = {arch: released.project.receipts.get(f"{image}-{arch}").smoke.digest for arch in ("amd64", "arm64")}
    assert crane_list(reference) == tested
    assert crane_list(f"{reference}-aarch64") == {"arm64": tested["arm64"]}


def test_the_deploy_files_pass_check(released):
    handed = sorted((released.project.state / "release").glob(f"*-{RAY}.yaml"))
    assert [path.name.partition("-")[0] for path in handed] == ["raycluster", "values"]
    assert cli_json("check", *handed)["results"] == []


def test_both_halves_really_ran(released, native):
    for target in released.record["images"][0]["targets"]:
        arch = target["platform"].removeprefix("linux/")
        task = next(result for result in target["results"] if result["check"] == "task")
        assert (task["status"], task["mode"]) == ("passed", "native" if arch == native else "emulated")
        assert task["detail"].endswith({"amd64": "x86_64", "arm64": "aarch64"}[arch])
        assert not [result for result in target["results"] if result["detail"].startswith("not run")]


def test_a_second_release_does_nothing_even_with_only_the_registry(released, tmp_path):
    fresh = shutil.copytree(released.project.root, tmp_path / "fresh", ignore=shutil.ignore_patterns(".ray-buildkit"))
    for folder in (released.project.root, fresh):
        # Any call to Docker would fail.
        record = json.loads(
            run(
                released.command, "release", "--json", cwd=folder, env={"DOCKER_HOST": f"unix://{tmp_path}/none"}
            ).stdout
        )
        assert {change["action"] for image in record["images"] for change in image["changes"]} == {"unchanged"}
    assert {result["status"] for result in cli_json("verify", "-f", fresh / "matrix.yaml")["results"]} == {"passed"}


def certificates_in(data):
    return set(re.findall(rb"-----BEGIN CERTIFICATE-----[^-]+", data))


def test_the_image_holds_nothing_of_the_build(released, foreign):
    store, seen = released.project.store, {}

    def visit(member, stream):
        path = layers.absolute(member.name)
        seen[path] = (
            stream.read()
            if stream and path.startswith(("/etc/", CERTIFICATES, "/var/lib/dpkg/status", "/opt/ray/conda-meta"))
            else b""
        )

    manifest = Manifest.read(store, released.half(foreign))
    for layer in manifest.layers[1:]:
        layers.walk(store, layer, visit)
    assert not [
        path
        for path in seen
        if path.startswith(("/tmp/", "/run/", "/root/", "/home/ray/")) or path.endswith(("/sudo", ".jar"))
    ]
    debians = b"".join(data for path, data in seen.items() if path.startswith(CERTIFICATES))
    assert certificates_in(seen["/etc/ssl/certs/ca-certificates.crt"]) == certificates_in(debians) != set()
    assert not [path for path, data in seen.items() if path.startswith("/opt/") and b"://" in data]
    assert b"Package: wget\nStatus: install ok installed" in seen["/var/lib/dpkg/status"]
    assert {line for line in seen["/var/lib/dpkg/status"].splitlines() if line.startswith(b"Status:")} == {
        b"Status: install ok installed"
    }
    assert {entry.partition("=")[0] for entry in manifest.read_config(store)["config"]["Env"]} == {
        "PATH",
        "HOME",
        "USER",
        "LANG",
    }


def test_no_program_for_windows_is_left_or_listed(released, foreign):
    scanned = images.scanned(released.project.store, released.half(foreign))
    assert not [path for path, _ in scanned.fs.files("/opt/ray") if path.endswith(".exe")]
    record = released.read(foreign, f"{scanned.site}/pip-{scanned.packages['pip']}.dist-info/RECORD")
    assert (b"pip/__init__.py," in record, b".exe," in record) == (True, False)


def test_audit_needs_no_docker(released, tmp_path):
    reference = f"{released.project.matrix.registry}/ray:2.61.0"
    results = json.loads(run(*COMMAND, "audit", "--json", reference, env={"PATH": ""}, cwd=tmp_path).stdout)["results"]
    others = {result["check"]: result.get("reason") for result in results if result["status"] != "passed"}
    assert others == {"size-budget": "does not apply", "secrets": "does not apply"}
    assert {result["target"] for result in results} == {f"{reference} (amd64)", f"{reference} (arm64)"}


def test_an_sbom_is_attached_to_each_architecture(released, prefix, tmp_path):
    program("syft")
    copy = shutil.copytree(released.project.root, tmp_path / "copy")
    cli("publish", "-f", copy / "matrix.yaml", "--registry", prefix, "--sbom", "operator-*")
    repository = Registries().repository(f"{prefix}/operator")
    entries = manifests.entries(repository.manifest(repository.resolve("v0.1.0")))
    sboms = [entry for entry in entries if entry.annotations.get("io.ray-buildkit.attachment") == "sbom"]
    assert {entry.annotations[manifests.REFERENCE_DIGEST] for entry in sboms} == set(
        crane_list(f"{prefix}/operator:v0.1.0").values()
    )
    for entry in sboms:
        document = json.loads(b"".join(repository.blob(Manifest.read(repository, entry).layers[0])))["predicate"]
        assert "github.com/VictoriaMetrics/metrics" in {package["name"] for package in document["packages"]}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP], ids=["Ctrl-C", "closed terminal"])
def test_an_interrupted_run_leaves_no_container(released, engine, native, tmp_path, ending):
    def ours():
        return {name for kind in ("container", "network") for name in engine.labelled(kind, DEADLINE_LABEL)} - before

    before = set()
    before = ours()
    command = [*COMMAND, "smoke", "--arch", native, "--image", released.variant(native, Labels={})]
    process = interruptible(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
    assert tasks.poll(lambda: len(ours()) >= 3, 240)
    process.send_signal(ending)
    assert process.wait(120) == 130
    assert ours() == set()


def test_doctor_finds_this_machine_ready_and_says_what_another_lacks(released, tmp_path):
    results = cli_json("doctor", "-f", released.project.root / "matrix.yaml")["results"]
    assert {result["check"] for result in results if result["status"] == "passed"} >= {
        "engine",
        "qemu",
        "base-image",
        "push-rights",
    }
    results = cli_json("doctor", "--builder", "absent", "-f", released.project.root / "matrix.yaml", status=3)[
        "results"
    ]
    assert "absent" in next(result["detail"] for result in results if result["check"] == "builder")
    said = run(*COMMAND, "doctor", cwd=tmp_path, env={"DOCKER_HOST": f"unix://{tmp_path}/none"}, status=3).stdout
    assert all(word in said for word in ("no Docker engine answers", "Linux", "Docker Desktop", "Colima"))
    assert not list(Path(tmp_path).iterdir())
