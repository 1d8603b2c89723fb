"""Sign lists with cosign, and find out whether the same signer has signed one."""

import getpass
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from buildkit.errors import NotReady
from buildkit.registry.registry import Repository
from buildkit.release.publish import programs
from buildkit.util import processes, tasks
from buildkit.util.progress import Progress

INSTALL = "Install cosign 2 or 3, for example with Homebrew or from conda-forge."
_PASSWORD_TRIES = 3
_IDENTITIES = (
    "ACTIONS_ID_TOKEN_REQUEST_URL",
    "SIGSTORE_ID_TOKEN",
    "BUILDKITE_AGENT_ACCESS_TOKEN",
    "SPIFFE_ENDPOINT_SOCKET",
)
_one_login = threading.Lock()


def version() -> str:
    """As cosign states it. A build from a checkout says `devel`."""
    stated = re.search(r"GitVersion:\s*v?(\S+)", programs.run("cosign", "version"))
    return stated[1] if stated else "unknown"


def format_flags(stated: str) -> list[str]:
    """Those that make this version write a .sig tag, which needs no referrers API. From 3.1 its help hides them."""
    major = stated.partition(".")[0]
    if major.isdecimal() and int(major) > 3:
        raise NotReady(f"cosign {stated} cannot be told to write .sig tags.", INSTALL)
    return [] if major in ("1", "2") else ["--new-bundle-format=false", "--use-signing-config=false"]


def _opens(key: str, password: str | None) -> bool:
    """False if the password is wrong."""
    environment = programs.environment(**({"COSIGN_PASSWORD": password} if password else {}))
    command = [programs.require("cosign"), "public-key", f"--key={key}"]
    done = processes.run(command, env=environment, timeout=programs.SECONDS)
    if done.code != 0 and "decryption failed" not in done.stderr:
        raise NotReady(f"the signing key cannot be used: {done.stderr.strip()[-500:]}", "Correct --sign-key.")
    return done.code == 0


def password_of(key: str) -> str | None:
    """Prove that a key opens. Its password, if that had to be asked for."""
    if _opens(key, None):
        return None
    if "COSIGN_PASSWORD" in os.environ:
        raise NotReady(f"COSIGN_PASSWORD does not open {key}.", "Correct it, or unset it to be asked.")
    if not (sys.stdin and sys.stdin.isatty()):
        raise NotReady(f"{key} has a password.", "Set COSIGN_PASSWORD, or sign from a terminal to be asked for it.")
    for _ in range(_PASSWORD_TRIES):
        try:
            password = getpass.getpass(f"Password for {key}: ")
        except EOFError:
            break
        if _opens(key, password):
            return password
    raise NotReady(f"that password does not open {key}.", "Run the command again, or set COSIGN_PASSWORD.")


def _announce_login(progress: Progress) -> None:
    """Refuse keyless signing that cannot work, and say if someone will have to log in."""
    if any(map(os.environ.get, _IDENTITIES)):
        return
    if os.environ.get("GITHUB_ACTIONS"):
        remedy = "Give the job the permission `id-token: write`, or pass --sign-key."
        raise NotReady("this job has no OIDC identity to sign with.", remedy)
    progress.warn("unless cosign finds an identity, it will show a link to log in at, for each list that it signs.")


def _run_aloud(arguments: Sequence[str], progress: Progress) -> None:
    """Run cosign, and show each line as it comes: one may be a login's link."""
    streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command, said = [programs.require("cosign"), *arguments], []
    with _one_login, processes.started(command, env=programs.environment(), **streams) as process:
        assert process.stdout
        while line := tasks.abandonable(process.stdout.readline):
            said.append(line.decode(errors="replace").rstrip())
            progress.note(f"cosign: {said[-1]}")
        programs.require_success("cosign", processes.finish(process, programs.SECONDS), "\n".join(said))


def _job_identity() -> list[str] | None:
    """Return the options with which cosign recognises this CI file's keyless signatures, from any of its refs."""
    env = os.environ
    if workflow := env.get("GITHUB_WORKFLOW_REF"):
        issuer = "https://token.actions.githubusercontent.com"
        file = f"https://github.com/{workflow.partition('@')[0]}"
    elif env.keys() >= {"CI_SERVER_URL", "CI_PROJECT_URL", "CI_CONFIG_PATH"}:
        issuer, file = env["CI_SERVER_URL"], f"{env['CI_PROJECT_URL']}//{env['CI_CONFIG_PATH']}"
    else:
        return None
    return [f"--certificate-oidc-issuer={issuer}", f"--certificate-identity-regexp=^{re.escape(file)}@refs/"]


@dataclass(frozen=True)
class Signer:
    """Signs lists with cosign."""

    key: str | None = None
    """None signs keylessly, with the job's OIDC identity. A run that writes no tag can do with the public key."""
    transparency_log: bool = True
    password: str | None = field(default=None, repr=False)
    """Of the key. None leaves it to COSIGN_PASSWORD."""
    _signed: dict[tuple[str, str], bool] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What is known so far, by the digests of a list and of the manifest that holds its signatures."""

    def prepared(self, progress: Progress, *, signs: bool = True) -> "Signer":
        """Find out now what would keep it from signing. On a terminal, ask for the key's password."""
        format_flags(version())
        if self.key is None and signs:
            _announce_login(progress)
        if self.key is None or self.password or (self._given_public_key and not signs):
            return replace(self)
        return replace(self, password=password_of(self.key))

    @cached_property
    def _flags(self) -> list[str]:
        return format_flags(version())

    @property
    def _secret(self) -> dict[str, str]:
        return {"COSIGN_PASSWORD": self.password} if self.password else {}

    @property
    def _given_public_key(self) -> str | None:
        text = Path(self.key).read_text("ascii", "replace") if self.key and os.path.isfile(self.key) else ""
        return text if "-----BEGIN PUBLIC KEY-----" in text else None

    @cached_property
    def _public_key(self) -> str:
        return self._given_public_key or programs.run("cosign", "public-key", f"--key={self.key}", **self._secret)

    def _verifies(self, repository: Repository, digest: str) -> bool:
        with tempfile.TemporaryDirectory(prefix="ray-buildkit-") as folder:
            if self.key:
                Path(folder, "cosign.pub").write_text(self._public_key, "ascii")
                whose = [f"--key={folder}/cosign.pub", "--insecure-ignore-tlog"]  # the key itself says who signed
            elif identity := _job_identity():
                whose = identity
            else:
                return False
            options = [*whose, *self._flags[:1], *_transport_flags(repository)]
            command = [programs.require("cosign"), "verify", *options, f"{repository.name}@{digest}"]
            return processes.run(command, env=programs.environment(), timeout=programs.SECONDS).code == 0

    def has_signed(self, repository: Repository, digest: str) -> bool:
        """Whether a signature of this signer verifies. Anyone who may push can write a .sig tag."""
        signatures = repository.resolve(signature_tag(digest))
        if signatures is None:
            return False
        if (digest, signatures.digest) not in self._signed:
            self._signed[digest, signatures.digest] = self._verifies(repository, digest)
        return self._signed[digest, signatures.digest]

    def sign(self, repository: Repository, digest: str, progress: Progress | None = None) -> None:
        """A list that it has signed already is left alone, so that a re-run writes nothing."""
        if self.has_signed(repository, digest):
            return
        options = ["--yes", *self._flags, *_transport_flags(repository)]
        options += [] if self.transparency_log else ["--tlog-upload=false"]
        arguments = ["sign", *options, f"{repository.name}@{digest}"]
        if self.key is None:
            _run_aloud(arguments, progress or Progress())
        else:
            programs.run("cosign", *arguments, f"--key={self.key}", **self._secret)
        if signatures := repository.resolve(signature_tag(digest)):
            self._signed[digest, signatures.digest] = True


def signature_tag(digest: str) -> str:
    """Where cosign keeps the signatures of a digest."""
    return digest.replace(":", "-") + ".sig"


def _transport_flags(repository: Repository) -> list[str]:
    return ["--allow-http-registry"] if repository.transport.is_plain else []
