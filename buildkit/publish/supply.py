"""SBOMs by syft, and signatures by cosign."""

import json
import os
import shutil
from dataclasses import dataclass, replace

from buildkit.build.receipts import Receipt
from buildkit.errors import Failure, NotReady
from buildkit.oci import credentials, manifests
from buildkit.oci.manifests import Content
from buildkit.oci.registry import Repository
from buildkit.oci.store import Store, write_archive
from buildkit.util import processes

_STATEMENT = "application/vnd.in-toto+json"
_SPDX = "https://spdx.dev/Document"


def require(program: str) -> str:
    """The path of a program that must be installed."""
    if path := shutil.which(program):
        return path
    raise NotReady(
        f"{program} is not installed.", f"Install it, for example with Homebrew or from conda-forge: {program}."
    )


def _run(program: str, *arguments: str, **env: str) -> str:
    environment = os.environ | {"DOCKER_CONFIG": str(credentials.config_folder()), **env}
    done = processes.run([require(program), *arguments], env=environment, timeout=1800)
    if done.code is None:
        raise Failure(f"{program} did not finish in 30 minutes.", "Run the command again.")
    if done.code:
        said = "\n".join(done.stderr.strip().splitlines()[-5:])
        raise Failure(f"{program} failed: {said}", "Mend that, and run the command again.")
    return done.stdout


def with_sbom(store: Store, content: Content, receipt: Receipt) -> Receipt:
    """Attach an SPDX document in the way that BuildKit does, which needs no referrers API."""
    digest = receipt.image.digest
    with store.scratch() as folder:
        with (folder / "image.tar").open("wb") as archive:
            write_archive(content, receipt.image, "ray-buildkit.invalid/sbom:latest", archive)
        arguments = [
            f"docker-archive:{folder / 'image.tar'}",
            "--quiet",
            "--output=spdx-json",
            f"--source-name={receipt.target}",
        ]
        document = json.loads(
            _run(
                "syft",
                "scan",
                *arguments,
                "--select-catalogers=+conda-meta-cataloger",
                SYFT_CHECK_FOR_APP_UPDATE="false",
                TMPDIR=str(folder),
            )
        )
    statement = {
        "_type": "https://in-toto.io/Statement/v0.1",
        "predicateType": _SPDX,
        "subject": [{"name": receipt.target, "digest": {"sha256": digest.removeprefix("sha256:")}}],
        "predicate": document,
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

    def sign(self, repository: Repository, digest: str) -> None:
        """A list that has a signature already is left alone, so that a re-run writes nothing."""
        if repository.resolve(digest.replace(":", "-") + ".sig"):
            return
        options = ["--yes", *([f"--key={self.key}"] if self.key else [])]
        options += [] if self.transparency_log else ["--tlog-upload=false"]
        options += ["--allow-http-registry"] if repository.transport.is_plain else []
        # cosign 3 defaults to a format that needs the referrers API; the .sig tag works in every registry.
        usage = _run("cosign", "sign", "--help")
        options += [f"{flag}=false" for flag in ("--new-bundle-format", "--use-signing-config") if flag in usage]
        _run("cosign", "sign", *options, f"{repository.name}@{digest}")
