"""Provenance, SBOMs by syft, and signatures by cosign."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.registry.registry import Repository
from buildkit.release.publish import cosign, programs
from buildkit.release.publish.programs import require as require
from buildkit.state.receipts import Receipt
from buildkit.state.store import Store, write_archive
from buildkit.util.progress import Progress

_STATEMENT = "application/vnd.in-toto+json"
_SPDX = "https://spdx.dev/Document"
WITHOUT_EVENT = "Create the builder with `--driver-opt provenance-add-gha=false`, or set `provenance: false`."


def holds_github_event(content: Content, provenance: Descriptor) -> bool:
    """From buildx 0.30, a docker-container builder copies the whole event of a workflow into provenance."""
    statements = (b"".join(content.blob(layer)) for layer in Manifest.read(content, provenance).layers)
    return any(b'"github_event_payload"' in statement for statement in statements)


def make_sbom(store: Store, content: Content, receipt: Receipt) -> dict[str, Any]:
    """An SPDX document of a built target."""
    with store.scratch() as folder:
        with (folder / "image.tar").open("wb") as archive:
            write_archive(content, receipt.image, "ray-buildkit.invalid/sbom:latest", archive)
        arguments = [
            f"docker-archive:{folder / 'image.tar'}",
            "--quiet",
            "--output=spdx-json",
            f"--source-name={receipt.target}",
        ]
        document: dict[str, Any] = json.loads(
            programs.run(
                "syft",
                "scan",
                *arguments,
                "--select-catalogers=+conda-meta-cataloger",
                SYFT_CHECK_FOR_APP_UPDATE="false",
                TMPDIR=str(folder),
            )
        )
    return document


def read_sbom(content: Content, attachment: Descriptor) -> dict[str, Any]:
    """The SPDX document that `with_sbom` attached."""
    for layer in Manifest.read(content, attachment).layers:
        statement = manifests.decode(b"".join(content.blob(layer)), layer.digest)
        if statement.get("predicateType") == _SPDX:
            return dict(statement["predicate"])
    raise Failure(f"{attachment.digest} holds no SPDX document.", "Run `ray-buildkit release --force --sbom`.")


def with_sbom(store: Store, content: Content, receipt: Receipt) -> Receipt:
    """Attach an SPDX document in the way that BuildKit does, which needs no referrers API."""
    digest = receipt.image.digest
    statement = {
        "_type": "https://in-toto.io/Statement/v0.1",
        "predicateType": _SPDX,
        "subject": [{"name": receipt.target, "digest": {"sha256": digest.removeprefix("sha256:")}}],
        "predicate": make_sbom(store, content, receipt),
    }
    layer = replace(
        store.add(_STATEMENT, manifests.encode(statement)), annotations={"in-toto.io/predicate-type": _SPDX}
    )
    nowhere = {"architecture": "unknown", "os": "unknown"}
    settings = {**nowhere, "config": {}, "rootfs": {"type": "layers", "diff_ids": [layer.digest]}}
    manifest = manifests.make_manifest(store.add(manifests.CONFIG, manifests.encode(settings)), [layer])
    about = {manifests.REFERENCE_TYPE: "attestation-manifest", manifests.REFERENCE_DIGEST: digest}
    entry = replace(store.add(manifests.MANIFEST, manifest), platform=nowhere, annotations=about)
    return replace(receipt, attachments={**receipt.attachments, "sbom": entry})


@dataclass(frozen=True)
class Signer:
    """Signs lists with cosign."""

    key: str | None = None
    """None signs keylessly, with the job's OIDC identity."""
    transparency_log: bool = True
    password: str | None = field(default=None, repr=False)
    """Of the key. None leaves it to COSIGN_PASSWORD."""

    def prepared(self, progress: Progress) -> "Signer":
        """Find out now what would keep it from signing. On a terminal, ask for the key's password."""
        cosign.format_flags(cosign.version())
        if self.key is None:
            cosign.announce_login(progress)
            return self
        return self if self.password else replace(self, password=cosign.password_of(self.key))

    def sign(self, repository: Repository, digest: str, progress: Progress | None = None) -> None:
        """A list that has a signature already is left alone, so that a re-run writes nothing."""
        if repository.resolve(digest.replace(":", "-") + ".sig"):
            return
        options = ["--yes", *cosign.format_flags(cosign.version())]
        options += [] if self.transparency_log else ["--tlog-upload=false"]
        options += ["--allow-http-registry"] if repository.transport.is_plain else []
        arguments = ["sign", *options, f"{repository.name}@{digest}"]
        if self.key is None:
            cosign.run_aloud(arguments, progress or Progress())
        else:
            secret = {"COSIGN_PASSWORD": self.password} if self.password else {}
            programs.run("cosign", *arguments, f"--key={self.key}", **secret)
