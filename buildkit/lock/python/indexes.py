"""An image's package indexes, with their logins. These reach uv and the builder's secrets, and no file of ours."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, PyPISimple

from buildkit.errors import NotReady
from buildkit.lock.python.router import DEFAULT, Index, Router
from buildkit.project import locations
from buildkit.project.wanted import Wanted
from buildkit.util import http, logins, settings


def with_login(url: str, name: str = "") -> str:
    """The URL with the login of the index's variables, else its own, else netrc's."""
    return logins.with_login(locations.usable(url), name)


def link_for_uv(place: str | Path) -> str:
    """Return a page or folder of `find-links` as uv takes it."""
    return with_login(place) if isinstance(place, str) else str(place)


def default_url(mirror: str | None) -> str:
    """Return the URL of the default index, with its login."""
    return with_login(mirror or PYPI_SIMPLE_ENDPOINT)


def files_of(url: str, name: str) -> list[DistributionPackage]:
    """The files that an index lists for a package."""
    with PyPISimple(url, session=http.Session()) as client:
        return client.get_project_page(name, timeout=60).packages


def router(wanted: Wanted, mirror: str | None) -> Router:
    """Decides which index serves each name."""
    listed = [
        Index(name, with_login(index.url, name), index.packages, name in wanted.explicit)
        for name, index in wanted.indexes.items()
    ]
    default, bundle = Index(DEFAULT, default_url(mirror)), settings.ca_bundle()
    return Router([*listed, default], {}, str(bundle) if bundle else None)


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
        "aliases": wanted.aliases,
        "urls": {key: with_login(url) for key, url in downloads(wanted).items()},
        "links": [with_login(link) for link in wanted.links if isinstance(link, str)],
    }
    return json.dumps(document)


@dataclass(frozen=True)
class PackageSource:
    """The one place that some packages are taken from."""

    name: str
    """Its name among the image's indexes."""
    url: str = field(repr=False)
    """With its login; or the path of a folder."""
    flat: bool = False

    @property
    def origin(self) -> dict[str, str]:
        """What a lock says of a package from here. A file on this machine is named by its own path instead."""
        if self.flat:
            return {"links": locations.key(self.url)} if "://" in self.url else {}
        return {"index": self.name} if self.name else {}

    def require_login(self, package: str) -> None:
        """uv reports a refused login as if the package did not exist, so ask the index itself."""
        if self.url.startswith("http") and not self.flat:
            bundle = settings.ca_bundle()
            probe = Router([Index(self.name, self.url, [package])], {}, str(bundle) if bundle else None)
            if probe.route(package) is None and probe.refusals[self.name] in (401, 403):
                raise refusal(probe.refusals)


def refusal(refusals: Mapping[str, int]) -> NotReady:
    """Why an index could not be asked."""
    name, status = next(iter(refusals.items()))
    if status in (401, 403) and name == DEFAULT:
        return NotReady(
            f"the default Python package index wants another login: it answered {status}.",
            "Set UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD, or put its login into ~/.netrc. "
            "NAME is its name in uv's settings, or DEFAULT if it has none. For another index, set indexes.python.",
        )
    if status in (401, 403):
        user, password = logins.variable(name, "USERNAME"), logins.variable(name, "PASSWORD")
        remedy = f"Set {user} and {password}, or put its login into ~/.netrc."
        return NotReady(f"the index '{name}' wants another login: it answered {status}.", remedy)
    answer = f"answered {status}" if status else "does not answer"
    return NotReady(f"the index '{name}' {answer}.", "Check its URL, the network and SSL_CERT_FILE.")
