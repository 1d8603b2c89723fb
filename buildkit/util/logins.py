"""Find the login of a Python package index where uv would: in variables, the URL, netrc or the keyring."""

import os
import re
from functools import cache
from shutil import which
from urllib.parse import quote, unquote, urlsplit

from buildkit.errors import NotReady
from buildkit.util import processes, redact


def variable(name: str, what: str, prefix: str = "UV_INDEX") -> str:
    """The variable that holds an index's USERNAME or PASSWORD. An index with no name is called 'default'."""
    return f"{prefix}_{re.sub(r'[^A-Z0-9]', '_', name.upper() or 'DEFAULT')}_{what}"


def remember_in(url: str) -> None:
    """Note the login that a URL holds, so that no message shows it and no image holds it."""
    if login := re.match(r"(?:git\+)?https?://([^/@:]*):?([^/@]*)@", redact.with_escaped_login(url)):
        redact.remember_login(unquote(login[1]), unquote(login[2]))


def _from_variables(name: str) -> tuple[str, str]:
    for prefix in ("UV_INDEX", "POETRY_HTTP_BASIC"):
        user, password = (os.environ.get(variable(name, what, prefix), "") for what in ("USERNAME", "PASSWORD"))
        if user or password:
            return user, password
    return "", ""


@cache
def _from_keyring(url: str, host: str, user: str) -> tuple[str, str]:
    """Ask for the URL and then for its host, as uv's provider `subprocess` does."""
    if not which("keyring"):
        remedy = "Install it with `uv tool install keyring`, or remove that setting."
        raise NotReady("the keyring-provider is 'subprocess', but the program keyring is not on PATH.", remedy)
    for service in (url, host):
        command = ["keyring", "get", service, user] if user else ["keyring", "get", service, "--mode", "creds"]
        done = processes.run(command, timeout=120)
        login = [user, *done.stdout.splitlines()] if user else done.stdout.splitlines()
        if done.code == 0 and len(login) >= 2:
            return login[0], login[1]
    return user, ""


def with_login(url: str, name: str = "", *, keyring: bool = False) -> str:
    """Return the URL with its login. The variables count only for an index that has a `name`."""
    from requests.utils import get_netrc_auth  # slow to import

    remember_in(url)  # also where a variable takes its place
    parts = urlsplit(redact.with_escaped_login(url))
    host = parts.netloc.rpartition("@")[2]
    user, password = _from_variables(name) if name else ("", "")
    user, password = user or unquote(parts.username or ""), password or unquote(parts.password or "")
    if not password:
        stored_user, stored_password = get_netrc_auth(f"{parts.scheme}://{host}") or ("", "")
        if user in ("", stored_user):
            user, password = stored_user, stored_password
    if keyring and not password:
        user, password = _from_keyring(parts._replace(netloc=host).geturl(), host, user)
    if not (user or password):
        return parts.geturl()
    if parts.scheme.endswith(("http", "https")):
        redact.remember_login(user, password)
    login = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
    return parts._replace(netloc=f"{login}@{host}").geturl()
