"""What cosign needs before it can sign: the flags of its version, a key's password, or a login."""

import getpass
import os
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

from buildkit.errors import NotReady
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


def announce_login(progress: Progress) -> None:
    """Refuse keyless signing that cannot work, and say if someone will have to log in."""
    if any(map(os.environ.get, _IDENTITIES)):
        return
    if os.environ.get("GITHUB_ACTIONS"):
        remedy = "Give the job the permission `id-token: write`, or pass --sign-key."
        raise NotReady("this job has no OIDC identity to sign with.", remedy)
    progress.warn("unless cosign finds an identity, it will show a link to log in at, for each list that it signs.")


def run_aloud(arguments: Sequence[str], progress: Progress) -> None:
    """Run cosign, and show each line as it comes: one may be a login's link."""
    streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command, said = [programs.require("cosign"), *arguments], []
    with _one_login, processes.started(command, env=programs.environment(), **streams) as process:
        assert process.stdout
        while line := tasks.abandonable(process.stdout.readline):
            said.append(line.decode(errors="replace").rstrip())
            progress.note(f"cosign: {said[-1]}")
        programs.require_success("cosign", processes.finish(process, programs.SECONDS), "\n".join(said))
