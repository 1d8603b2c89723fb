"""Registry logins, found as Docker finds them: credHelpers, then credsStore, then auths."""

import base64
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from shutil import which
from typing import Any

from buildkit.errors import NotReady
from buildkit.registry.reference import HUB
from buildkit.util import processes, redact

_HUB_KEY = "https://index.docker.io/v1/"
IDENTITY_USER = "<token>"


@dataclass(frozen=True)
class Login:
    """What a registry is told."""

    username: str
    secret: str = field(repr=False)

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


def config_folder() -> Path:
    """The folder of Docker's config.json."""
    folder = os.environ.get("RAY_BUILDKIT_DOCKER_CONFIG") or os.environ.get("DOCKER_CONFIG")
    return Path(folder) if folder else Path.home() / ".docker"


def find(host: str) -> Login | None:
    """The login for a registry, if there is one."""
    path = config_folder() / "config.json"
    key = _HUB_KEY if host == HUB else host
    try:
        config = json.loads(path.read_bytes())
        helpers = config.get("credHelpers") or {}
        helper = helpers.get(key) or helpers.get(host) or config.get("credsStore")
        login = (_from_helper(helper, key) if helper else None) or _from_auths(config.get("auths") or {}, key)
    except FileNotFoundError:
        return None
    except (ValueError, AttributeError, KeyError, TypeError):
        # The cause is left out: it could quote a secret.
        raise NotReady(
            f"{path}, or the credential helper that it names, gave a login that cannot be read.",
            f"Run `docker login {host}` again.",
        ) from None
    redact.note_password(login.secret if login else None)
    return login


def _from_helper(name: str, key: str) -> Login | None:
    program = f"docker-credential-{name}"
    done = processes.run([program, "get"], stdin=key.encode(), timeout=60, terminal=True) if which(program) else None
    if done is None or done.code is None:
        raise NotReady(
            f"{program}, which Docker's config names, is missing or does not answer.",
            "Put it on PATH, or remove it from credsStore or credHelpers.",
        )
    if done.code == 0:
        answer = json.loads(done.stdout)
        return Login(answer["Username"], answer["Secret"]) if answer["Secret"] else None
    if "not found" in (done.stdout + done.stderr).lower():
        return None
    raise NotReady(f"{program} failed with status {done.code}.", f"Run `echo {key} | {program} get`.")


def _host_of(key: str) -> str:
    return key.split("://")[-1].partition("/")[0]


def _from_auths(auths: dict[str, Any], key: str) -> Login | None:
    entry: dict[str, str] = auths.get(key) or next((auths[k] for k in auths if _host_of(k) == _host_of(key)), {})
    if entry.get("identitytoken"):
        return Login(IDENTITY_USER, entry["identitytoken"])
    if entry.get("auth"):
        username, _, secret = base64.b64decode(entry["auth"]).decode().partition(":")
        return Login(username, secret)
    return Login(entry["username"], entry["password"]) if entry.get("password") else None
