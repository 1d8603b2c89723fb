"""Make an image's SPDX document with syft, attach it, and read it back."""

import json
from dataclasses import replace
from typing import Any

from buildkit.errors import Failure
from buildkit.registry import manifests
from buildkit.registry.manifests import Content, Descriptor, Manifest
from buildkit.release.publish import programs
from buildkit.state import attestations
from buildkit.state.archives import write_archive
from buildkit.state.receipts import Receipt
from buildkit.state.store import Store

_SPDX = "https://spdx.dev/Document"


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
    """Return the receipt with an SPDX document among its attachments."""
    document = make_sbom(store, content, receipt)
    statement = attestations.statement(store, receipt.target, receipt.image.digest, _SPDX, document)
    entry = attestations.attest(store, receipt.image, [statement])
    return replace(receipt, attachments={**receipt.attachments, "sbom": entry})
