"""The operator's lock, on a base that the test pushes."""

import json
from dataclasses import replace

import pytest

from buildkit.lock import files
from buildkit.state.store import Store
from tests.support import images
from tests.support.builds import tiny_operator
from tests.support.tools import cli, cli_json

pytestmark = pytest.mark.extended


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_patch_moves_go_and_the_base_and_gives_the_operator_a_revision(tmp_path, store, prefix):
    def push_base(text):
        status = {"var/lib/dpkg/status": "Package: libc6\nVersion: 2.36-9\n", "etc/issue": text}
        return images.push(store, f"{prefix}/base:1", *(images.make(store, a, status) for a in ("amd64", "arm64")))

    tiny_operator(tmp_path, prefix, more=f"base: {push_base('one')}\n")
    cli("lock")
    lock = files.read(tmp_path / "dockerfiles/operator-v1.0.0")[0]
    files.write(tmp_path / "dockerfiles/operator-v1.0.0", replace(lock, resolved=lock.resolved | {"go": "1.22.1"}))
    push_base("two")
    assert list(cli_json("lock", "--upgrade-package", "go")["locked"]["operator-v1.0.0"]) == ["go"]
    patched = cli_json("patch")
    assert (list(patched["patched"]["operator-v1.0.0"]), patched["revisions"]) == (
        ["base_digest"],
        {"operator-v1.0.0": 1},
    )


def test_the_base_is_pinned_read_for_its_glibc_and_needs_every_architecture(tmp_path, prefix):
    store, status = (
        Store(tmp_path / "bases"),
        {"var/lib/dpkg/status": "Package: libc6\nStatus: ok\nVersion: 2.35-0ubuntu3\n"},
    )
    amd64, arm64 = (images.make(store, arch, status) for arch in ("amd64", "arm64"))
    tiny_operator(tmp_path, prefix, more=f"base: {images.push(store, f'{prefix}/base:1', amd64)}\n")
    assert "has no linux/arm64" in cli("lock", status=2).stderr

    images.push(store, f"{prefix}/base:1", amd64, arm64)
    cli("lock")
    cli("render")
    resolved = json.loads((tmp_path / "dockerfiles/operator-v1.0.0/lock.json").read_text())["resolved"]
    assert (resolved["glibc"], resolved["base_digest"]) == ("2.35", images.held(f"{prefix}/base", ["1"])["1"])
    assert f"base:1@{resolved['base_digest']}" in (tmp_path / "dockerfiles/operator-v1.0.0/Dockerfile").read_text()
