"""The HTTP session of every client on this machine: which CAs it trusts, and where a login may go."""

import ssl
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth

from buildkit import __version__
from buildkit.errors import NotReady
from buildkit.util import network, settings, trust


def origin(url: str) -> tuple[str, str | None, int]:
    """The scheme, host and port of a URL."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error and those behind it. requests and urllib3 wrap the system's own error several times."""
    found = [error]
    for each in found:
        yield each
        behind = (each.__cause__, each.__context__, *each.args)
        found += [other for other in behind if isinstance(other, BaseException) and other not in found]


@cache
def _context(content: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as with curl, a CA that is not a root may be the anchor
    context.load_verify_locations(cadata=content.decode("ascii"))
    return context


def _trusting(further: Sequence[Path]) -> ssl.SSLContext:
    """A private server often points to public hosts, so its own CA never stands alone."""
    general = settings.own_ca_bundle() or Path(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    try:
        return _context(b"\n".join(trust.certificates(trust.with_system_roots(general, *further))))
    except (OSError, ValueError) as error:
        names = " or ".join(map(str, (general, *further)))
        raise NotReady(f"{names} cannot be used: {error}", "Replace it with your CA's certificate, as PEM.") from None


class _Adapter(HTTPAdapter):
    """Shares one TLS context. By itself, requests parses the whole CA bundle for each connection."""

    def __init__(self, certificates: Sequence[Path]) -> None:
        super().__init__()
        self._certificates = certificates
        self._context: ssl.SSLContext | None = None

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        where, _ = super().build_connection_pool_key_attributes(request, True, cert)
        self._context = self._context or _trusting(self._certificates)
        return where, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context verifies."""


def _login_in_url(request: Any) -> Any:
    """Send the login that a URL holds. Left to itself, requests would prefer one from ~/.netrc."""
    parts = urlsplit(request.url)
    login = [unquote_to_bytes(each or "") for each in (parts.username, parts.password)]
    return HTTPBasicAuth(*login)(request) if any(login) else request


class Session(requests.Session):
    """It sends only the login that its caller gives. `certificates` are CAs beside the user's and the system's.

    A request is sent again after a fault of the network, unless the caller `has_own_retries`.
    """

    def __init__(self, certificates: Sequence[Path] = (), *, has_own_retries: bool = False) -> None:
        super().__init__()
        self._has_own_retries = has_own_retries
        self.headers["User-Agent"] = f"ray-buildkit/{__version__}"
        self.auth = _login_in_url
        self.mount("https://", _Adapter(certificates))

    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        tries = network.Tries()
        while not self._has_own_retries:
            try:
                response = super().request(*arguments, **options)
            except requests.RequestException as error:
                if not (network.is_fault(repr(error)) and tries.wait_for_next(repr(error))):
                    raise
            else:
                if not (response.status_code in network.TEMPORARY_STATUSES and tries.wait_for_next("")):
                    return response
        return super().request(*arguments, **options)

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """Drop the login when a redirect leaves its server, and never add one from ~/.netrc."""
        if origin(prepared_request.url) != origin(response.request.url):
            prepared_request.headers.pop("Authorization", None)
