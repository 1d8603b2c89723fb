"""The HTTP session of a registry: which CAs it trusts, and where a login may go."""

import ssl
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from buildkit import __version__
from buildkit.errors import NotReady
from buildkit.registry import credentials
from buildkit.util import settings, trust


def origin(url: str) -> tuple[str, str | None, int]:
    """The scheme, host and port of a URL."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


@cache
def _context(content: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=content.decode("ascii"))
    return context


def _trusted_for(host: str) -> ssl.SSLContext:
    """A registry's token server and storage are often public hosts, so its own CA never stands alone."""
    folders = (credentials.config_folder(), Path("/etc/docker"))
    own = [path for folder in folders if (path := folder / "certs.d" / host / "ca.crt").is_file()]
    general = settings.own_ca_bundle() or Path(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    try:
        return _context(b"\n".join(trust.certificates(trust.with_system_roots(general, *own))))
    except (OSError, ValueError) as error:
        names = " or ".join(map(str, (general, *own)))
        raise NotReady(f"{names} cannot be used: {error}", "Replace it with your CA's certificate, as PEM.") from None


class _Adapter(HTTPAdapter):
    """Shares one TLS context. By itself, requests parses the whole CA bundle for each connection."""

    def __init__(self, host: str) -> None:
        super().__init__()
        self._host = host
        self._context: ssl.SSLContext | None = None

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        where, _ = super().build_connection_pool_key_attributes(request, True, cert)
        self._context = self._context or _trusted_for(self._host)
        return where, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The context verifies."""


class Session(requests.Session):
    """For one registry, and the hosts that it points to."""

    def __init__(self, host: str) -> None:
        super().__init__()
        self.headers["User-Agent"] = f"ray-buildkit/{__version__}"
        self.auth = lambda request: request  # keeps requests away from ~/.netrc
        self.mount("https://", _Adapter(host))

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """Drop our header when a redirect leaves the registry, and never add one from ~/.netrc."""
        if origin(prepared_request.url) != origin(response.request.url):
            prepared_request.headers.pop("Authorization", None)
