"""What cosign needs is found out before the work, and provenance is cleaned before it is published."""

import json
import os
import pty
import select
import shutil
import sys
from dataclasses import replace

import pytest

from buildkit.commands import doctor
from buildkit.registry import manifests
from buildkit.registry.registry import Registries
from tests.support.images import held
from tests.support.tools import COMMAND, cli, cli_json, program, run

SIGN = ["--sign-key", "cosign.key", "--no-transparency-log"]
SECRET = "open sesame"


@pytest.fixture
def key(project, monkeypatch):
    """With a password that the environment does not hold."""
    monkeypatch.delenv("COSIGN_PASSWORD", raising=False)
    run(program("cosign"), "generate-key-pair", env={"COSIGN_PASSWORD": SECRET})


@pytest.fixture
def wrap_cosign(tmp_path, monkeypatch):
    """Put some lines of shell before the real one."""

    def wrap(lines):
        path = tmp_path / "bin/cosign"
        path.parent.mkdir()
        path.write_text(f'#!/bin/sh\n{lines}\nexec {shutil.which(program("cosign"))} "$@"\n')
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")

    return wrap


def signatures(prefix):
    return [tag for tag in Registries().repository(f"{prefix}/ray").tags() if tag.endswith(".sig")]


def test_a_key_that_cannot_be_opened_stops_the_run_at_its_start(key, via, proxy, monkeypatch):
    assert "Set COSIGN_PASSWORD" in cli("release", "--registry", via, *SIGN, status=3).stderr
    assert "Set COSIGN_PASSWORD" in doctor.examine_key("cosign.key")[0].remedy
    assert "Correct --sign-key" in cli("release", "--registry", via, "--sign-key", "absent.key", status=3).stderr
    monkeypatch.setenv("COSIGN_PASSWORD", "wrong")
    assert "does not open" in cli("release", "--registry", via, *SIGN, status=3).stderr
    assert proxy.seen == []
    monkeypatch.setenv("COSIGN_PASSWORD", SECRET)
    assert doctor.examine_key("cosign.key")[0].status == "passed"


def test_on_a_terminal_the_password_is_asked_for_until_it_fits_and_then_no_more(key, prefix):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(sys.executable, [*COMMAND, "publish", *SIGN])
    shown, answers = b"", ["wrong", SECRET]
    try:
        while select.select([terminal], [], [], 90)[0] and (chunk := os.read(terminal, 4096)):
            shown += chunk
            if shown.endswith(b"cosign.key: "):
                os.write(terminal, f"{answers.pop(0)}\n".encode())
    except OSError:  # the program has ended
        pass
    finally:
        os.close(terminal)
    assert os.waitpid(pid, 0)[1] == 0, shown.decode()
    assert (answers, SECRET.encode() in shown, len(signatures(prefix))) == ([], False, 2)


def test_cosign_3_1_hides_its_flags_and_still_signs_once(key, prefix, wrap_cosign, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", SECRET)
    wrap_cosign('case "$*" in version) echo "GitVersion:    v3.1.2"; exit ;; *--help) exit ;; esac')
    cli("publish", *SIGN)
    before = held(f"{prefix}/ray", signatures(prefix))
    cli("publish", *SIGN)
    assert len(before) == 2
    assert held(f"{prefix}/ray", signatures(prefix)) == before


def test_a_release_says_that_it_has_signed_and_verify_checks_the_signature(key, prefix, monkeypatch):
    def unsigned(key, status):
        results = cli_json("verify", "--sign-key", key, status=status)["results"]
        signatures = {each["target"]: each["status"] for each in results if each["check"] == "signature"}
        assert len(signatures) == len(results) / 2
        return {target.endswith("-aarch64") for target, status in signatures.items() if status != "passed"}

    assert cli_json("publish")["images"][0]["signed"] is False
    assert unsigned("cosign.pub", 1) == {False, True}
    monkeypatch.setenv("COSIGN_PASSWORD", SECRET)
    assert "Signed: ray-2.61.0-py312-cpu." in cli("publish", *SIGN).stdout
    assert unsigned("cosign.pub", 0) == set()
    run("cosign", "generate-key-pair", "--output-key-prefix", "other")
    assert unsigned("other.pub", 1) == {False, True}


def test_a_cosign_that_writes_no_sig_tags_is_refused(project, wrap_cosign):
    wrap_cosign('echo "GitVersion:    v4.0.0"; exit')
    assert "Install cosign 2 or 3" in cli("publish", *SIGN, status=3).stderr


def test_keyless_signing_shows_the_link_and_needs_a_jobs_identity(project, prefix, wrap_cosign, monkeypatch):
    wrap_cosign('[ "$1" != sign ] || { echo "Enter the code in your browser at: LINK" >&2; exit 1; }')
    for name in ("ACTIONS_ID_TOKEN_REQUEST_URL", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    said = cli("publish", "--sign", status=1).stderr
    assert said.index("a link to log in at") < said.index("cosign: Enter the code in your browser at: LINK")
    assert Registries().repository(f"{prefix}/ray").tags() == []
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert "id-token: write" in cli("publish", "--sign", status=3).stderr


@pytest.mark.parametrize("options", [[], ["--stage"]])
def test_the_github_event_is_taken_out_of_provenance_before_it_is_uploaded(project, prefix, options):
    store, (leaky, clean) = project.store, project.receipts.all()
    for receipt, environment in ((leaky, {"github_event_payload": {"pusher": {"email": "a@b.example"}}}), (clean, {})):
        statement = json.dumps({"predicate": {"invocation": {"environment": environment}}}).encode()
        layers = [store.add("application/vnd.in-toto+json", statement)]
        manifest = manifests.make_manifest(store.add(manifests.CONFIG, b"{}"), layers)
        about = {manifests.REFERENCE_TYPE: "attestation-manifest", manifests.REFERENCE_DIGEST: receipt.image.digest}
        entry = replace(store.add(manifests.MANIFEST, manifest), annotations=about)
        project.save(replace(receipt, attachments={"provenance": entry}))
    uploaded = Registries().repository(f"{prefix}/ray")
    with_event, untouched = (receipt.attachments["provenance"] for receipt in project.receipts.all())
    cli("publish", *options)
    assert uploaded.resolve(with_event.digest) is None
    for receipt in project.receipts.all():
        (statement,) = manifests.Manifest.read(uploaded, receipt.attachments["provenance"]).layers
        assert json.loads(b"".join(uploaded.blob(statement))) == {"predicate": {"invocation": {"environment": {}}}}
    assert uploaded.resolve(untouched.digest)
