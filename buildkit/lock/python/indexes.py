"""An image's package indexes, with their logins. These reach uv and the builder's secrets, and no file of ours."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict
from urllib.parse import quote, urlsplit

from pypi_simple import PYPI_SIMPLE_ENDPOINT
from requests.utils import get_netrc_auth

from buildkit.errors import NotReady
from buildkit.lock.python import locations
from buildkit.lock.python.router import DEFAULT, Index, Router
from buildkit.lock.python.wanted import Wanted
from buildkit.util import settings


def login_variable(name: str, what: str) -> str:
    """The variable that holds an index's USERNAME or PASSWORD."""
    return f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_{what}"


def with_login(url: str, name: str = "") -> str:
    """The URL with the login of the index's variables, else its own, else netrc's."""
    parts = urlsplit(locations.usable(url))
    user, password = (os.environ.get(login_variable(name, what), "") for what in ("USERNAME", "PASSWORD"))
    if not (user or password or "@" in parts.netloc):
        user, password = get_netrc_auth(url) or ("", "")
    if not (user or password):
        return parts.geturl()
    login = f"{quote(user, safe='') or parts.username or ''}:{quote(password, safe='')}"
    return locations.usable(parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl())


def router(wanted: Wanted, mirror: str | None) -> Router:
    """Decides which index serves each name."""
    listed = [Index(name, with_login(index.url, name), index.packages) for name, index in wanted.indexes.items()]
    default, bundle = Index(DEFAULT, with_login(mirror or PYPI_SIMPLE_ENDPOINT)), settings.ca_bundle()
    return Router([*listed, default], wanted.fixed, str(bundle) if bundle else None)


def downloads(wanted: Wanted) -> dict[str, str]:
    """The URL behind each key that a lock may hold."""
    found: dict[str, str] = {}
    for url in (*(each.url for each in wanted.located if each.url), *map(locations.usable, wanted.urls)):
        download = locations.Location(url=url).download
        found.setdefault(locations.key(download), download)
    return found


def secret(wanted: Wanted, mirror: str | None) -> str:
    """What the build steps need to download packages from other places than the default index."""
    document = {
        "indexes": [asdict(index) for index in router(wanted, mirror).indexes.values()],
        "urls": {key: with_login(url) for key, url in downloads(wanted).items()},
        "links": [with_login(link) for link in wanted.links if isinstance(link, str)],
    }
    return json.dumps(document)


def refusal(refusals: Mapping[str, int]) -> NotReady:
    """Why an index could not be asked."""
    name, status = next(iter(refusals.items()))
    if status in (401, 403):
        user, password = login_variable(name, "USERNAME"), login_variable(name, "PASSWORD")
        remedy = f"Set {user} and {password}, or put its login into ~/.netrc."
        return NotReady(f"the index '{name}' wants another login: it answered {status}.", remedy)
    answer = f"answered {status}" if status else "does not answer"
    return NotReady(f"the index '{name}' {answer}.", "Check its URL, the network and SSL_CERT_FILE.")
