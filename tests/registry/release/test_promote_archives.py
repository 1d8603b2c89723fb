"""An archive is a standard OCI layout, a damaged one is refused, and an existing file is never lost."""

import gzip
import json
import tarfile

import pytest

from buildkit.errors import BadInput, Failure, NotReady
from buildkit.release.publish.signing import signature_tag
from tests.support.promoting import add_statement, all_tags, promote, released
from tests.support.tools import cli, program, run


@pytest.fixture
def outcome(store, prefix):
    made = released(store, prefix, attached=True)
    add_statement(store, made.image.repository, signature_tag(made.digest))
    return made


@pytest.fixture
def source(outcome):
    return f"{outcome.image.repository}:v1.0.0"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out/operator.tar"


def test_crane_reads_the_archive_and_audit_reads_cranes(outcome, source, path, tmp_path, prefix, monkeypatch):
    promote(source, f"oci-archive:{path}")
    (tmp_path / "layout").mkdir()
    run("tar", "-xf", path, "-C", tmp_path / "layout")
    run(program("crane"), "push", "--index", tmp_path / "layout", f"{prefix}/by-crane:all")
    assert (
        "PASS"
        in run(
            "crane", "validate", "--fast", "--remote", f"{prefix}/by-crane@{outcome.receipts['amd64'].image.digest}"
        ).stdout
    )
    named = json.loads(run("crane", "manifest", f"{prefix}/by-crane:all").stdout)["manifests"]
    wanted = {tag: digest for tag, digest in all_tags(outcome.image.repository).items() if "latest" not in tag}
    assert {each["annotations"]["org.opencontainers.image.ref.name"]: each["digest"] for each in named} == wanted

    monkeypatch.chdir(tmp_path)
    run("crane", "pull", "--format=oci", source, "pulled")
    run("tar", "-cf", "pulled.tar", "-C", "pulled", ".")
    assert "(arm64)" in cli("audit", "oci-archive:pulled.tar").stdout
    assert promote("oci-archive:pulled.tar", f"{prefix}/back", "a").digest == outcome.digest


def in_a_layer(data, outcome, store):
    at = data.index(store.manifest(outcome.receipts["arm64"].layers[0])) + 20
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        in_a_layer,
        lambda data, *_: data[: len(data) // 2],
        lambda data, *_: data[: len(data) - 2048],
        lambda data, *_: data.replace(b".sig", b".sih"),
        lambda data, *_: data.replace(b'"manifests":[', b'"manifests":[[', 1)[: len(data)],
        lambda data, *_: data.replace(b"blobs/sha256/", b"blobs/sha257/"),
        lambda data, *_: gzip.compress(data),
        lambda *_: b"",
    ],
    ids=["a layer", "half", "the end", "a tag", "the index", "a header", "compressed", "empty"],
)
def test_a_damaged_archive_is_refused_before_anything_is_sent(outcome, source, store, path, via, proxy, damage):
    promote(source, f"oci-archive:{path}")
    path.write_bytes(damage(path.read_bytes(), outcome, store))
    assert "is damaged" in cli("promote", f"oci-archive:{path}", f"{via}/prod", status=2).stderr
    assert proxy.seen == []
    if damage is in_a_layer:
        assert "is damaged" in cli("audit", f"oci-archive:{path}", status=2).stderr


def test_an_existing_file_is_never_lost(source, store, prefix, path, tmp_path, via, proxy):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(BadInput, match="left as it is"):
        promote(source, f"oci-archive:{notes}", overwrite=True)
    assert notes.read_text() == "mine"

    promote(source, f"oci-archive:{path}", dry_run=True)
    assert not path.parent.exists()
    promote(source, f"oci-archive:{path}")
    before = path.read_bytes()
    assert {change.action for change in promote(source, f"oci-archive:{path}").changes} == {"unchanged"}
    newer = released(store, prefix, "v2.0.0")
    with pytest.raises(Failure, match="--overwrite"):
        promote(f"{prefix}/operator:v2.0.0", f"oci-archive:{path}")
    lost = newer.receipts["arm64"].layers[0].digest
    proxy.arm(lambda _, request: lost in request.path and (request.answer(500) or True))
    with pytest.raises(Failure, match="500"):
        promote(f"{via}/operator:v2.0.0", f"oci-archive:{path}", overwrite=True)
    assert path.read_bytes() == before

    proxy.arm()
    promote(f"{via}/operator:v2.0.0", f"oci-archive:{path}", overwrite=True)
    fetched = [url for _, url in proxy.seen if any(each.layers[0].digest in url for each in newer.receipts.values())]
    assert [url.rpartition("/")[2] for url in fetched] == [lost]
    assert list(path.parent.iterdir()) == [path]
    with tarfile.open(path) as archive:
        assert newer.digest in archive.extractfile("index.json").read().decode()


def test_a_disk_that_is_too_small_is_found_first(source, path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: type("Usage", (), {"free": 1000}))
    with pytest.raises(NotReady, match="another disk"):
        promote(source, f"oci-archive:{path}")
    assert list(path.parent.iterdir()) == []
