"""Download a locked wheel on this machine, from where the builder's uv would take it."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import requests
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_version, parse_wheel_filename
from pypi_simple import ACCEPT_ANY, ProjectPage, UnsupportedContentTypeError, UnsupportedRepoVersionError

from buildkit.errors import BuildkitError, Failure, NotReady
from buildkit.lock import download
from buildkit.lock.entries import Entry
from buildkit.lock.python import indexes
from buildkit.lock.python.router import DEFAULT
from buildkit.project import locations
from buildkit.util import http, network, redact, settings, tasks


@dataclass(frozen=True)
class WheelLink:
    """Where one wheel is."""

    url: str = field(repr=False)
    """With the login of its index."""
    sha256: str | None = None
    """As far as its index tells."""
    is_public: bool = False
    """Whether the public index has given it, without a login."""


def _has_login(url: str) -> bool:
    return url != redact.without_login(url)


def _with_login_of(page: str, url: str) -> str:
    """A file has the login of the page that lists it, if it is on the same server."""
    if http.origin(url) == http.origin(page) and not _has_login(url):
        url = urlsplit(url)._replace(netloc=urlsplit(page).netloc).geturl()
    return url


def _failure(what: str, problem: str, status: int | None) -> BuildkitError:
    cause = f"cannot download {what}: {problem}."
    if status is None or status in network.TEMPORARY_STATUSES:
        return NotReady(cause, f"{network.REMEDY}\nIf the server's certificate is not trusted, set SSL_CERT_FILE.")
    if status in (401, 403):
        return NotReady(cause, "Check the login of its index or URL. It can be in ~/.netrc.")
    return Failure(cause, "Check the index and its mirror, or run `ray-buildkit lock --upgrade`.")


class WheelSources:
    """The indexes, URLs and pages of links in the secret that `indexes.secret` makes for the builder."""

    def __init__(self, secret: str) -> None:
        known = json.loads(secret)
        self._indexes = {index["name"]: index["url"] for index in known["indexes"]}
        self._aliases, self._urls, self._links = known["aliases"], known["urls"], known["links"]

    def find(self, entry: Entry, usable: Sequence[Tag]) -> WheelLink:
        """Choose among the package's wheels as uv does. `usable` has the image's tags, the best one first."""
        if key := entry.origin.get("url"):
            return WheelLink(self._required(self._urls.get(key), entry.name))
        ranks = {tag: -rank for rank, tag in reversed(list(enumerate(usable)))}
        offers = []
        for link in self._offered(entry):
            try:
                name, version, build, tags = parse_wheel_filename(locations.file_name(link.url))
            except InvalidWheelFilename:
                continue
            is_locked = (name, canonicalize_version(version)) == (entry.name, canonicalize_version(entry.version))
            if is_locked and (fitting := [ranks[tag] for tag in tags if tag in ranks]):
                may_match = link.sha256 is None or link.sha256 in entry.hashes
                offers.append(((may_match, max(fitting), build, link.sha256 is not None), link))
        if not offers:
            raise _failure(f"{entry.name} {entry.version}", "its index has no wheel of it for the image", 404)
        return max(offers, key=lambda offer: offer[0])[1]

    def _required(self, url: str | None, what: str) -> str:
        if url is None:
            raise NotReady(
                f"nothing on this machine gives the URL of {what}.",
                "If pip's or uv's settings named it when the lock was made, this machine needs the same settings.",
            )
        return url

    def _offered(self, entry: Entry) -> Iterator[WheelLink]:
        """Each index is asked for its own packages alone."""
        if "links" not in entry.origin:
            name = entry.origin.get("index", DEFAULT)
            name = name if name in self._indexes else self._aliases.get(name, name)
            index = self._required(self._indexes.get(name), f"the index {name}")
            is_public = settings.is_public_index(index) and not _has_login(index)
            yield from self._listed(f"{index.rstrip('/')}/{entry.name}/", entry, name, is_public=is_public)
        for page in self._links:
            yield from self._listed(page, entry, None)

    def _listed(self, page: str, entry: Entry, index: str | None, *, is_public: bool = False) -> list[WheelLink]:
        what = f"the list of the wheels of {entry.name}"
        try:
            with http.Session() as session:
                response = tasks.abandonable(lambda: session.get(page, headers={"Accept": ACCEPT_ANY}, timeout=60))
            if response.status_code == 404:
                return []
            if response.status_code in (401, 403) and index is not None:
                raise indexes.refusal({index: response.status_code})
            if not response.ok:
                raise _failure(what, f"the server answered {response.status_code}", response.status_code)
            listed = ProjectPage.from_response(response, entry.name).packages
        except requests.RequestException as error:  # its own text would hold the URL
            raise _failure(what, f"the connection failed ({type(error).__name__})", None) from None
        except (UnsupportedContentTypeError, UnsupportedRepoVersionError, ValueError):
            raise _failure(what, "the server's answer is no such list", 200) from None
        return [WheelLink(_with_login_of(page, each.url), each.digests.get("sha256"), is_public) for each in listed]


def require_locked(entry: Entry, sha256: str) -> None:
    """Refuse a wheel that is not one of those in the lock."""
    if sha256 not in entry.hashes:
        raise Failure(
            f"hash mismatch: the wheel of {entry.name} {entry.version} has the SHA-256 {sha256}, which the lock does "
            "not name.",
            f"Check the mirror. If you want this file, run `ray-buildkit lock --upgrade-package {entry.name}`.",
        )


def save(entry: Entry, link: WheelLink, path: Path, on_bytes: Callable[[int], None]) -> None:
    """Download the wheel, resuming after a break, and check it against the lock."""
    bundle, received = settings.ca_bundle(), download.Received()
    chunks = download.chunks(indexes.with_login(link.url), "", str(bundle) if bundle else None, tasks.pause, received)
    try:
        with path.open("wb") as out:
            while chunk := tasks.abandonable(lambda: next(chunks, b"")):
                out.write(chunk)
                on_bytes(len(chunk))
    except download.DownloadError as error:
        raise _failure(f"the wheel of {entry.name} {entry.version}", str(error), error.status) from None
    require_locked(entry, received.sha256.hexdigest())
