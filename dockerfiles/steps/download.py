"""Download one large file: with a login or a token, across redirects, and resuming when the connection breaks.

`lock`, the streamed layers and the build step all use this, so that they get the same bytes. The build step gets a copy
of this file, so it uses only the standard library of Python 3.9.
"""

from __future__ import annotations

import base64
import hashlib
import os
import re
import shlex
import ssl
import string
import time
from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import PurePosixPath
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener, getproxies

HUB = "https://huggingface.co"
_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 120
_PAUSES = (1, 2, 4, 8)
"""The seconds before each further attempt. The count starts again when an attempt brings new bytes."""
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem")


class DownloadError(Exception):
    """Its text never holds the URL, which may be a secret."""

    def __init__(self, problem: str, status: int | None = None, *, may_pass: bool = True) -> None:
        super().__init__(problem)
        self.may_pass = may_pass
        self.status = status

    @property
    def is_denied(self) -> bool:
        return self.status in (401, 403)

    @property
    def is_temporary(self) -> bool:
        return self.status is None or self.status in _TEMPORARY_STATUSES


class _Redirects(HTTPRedirectHandler):
    """Sends the login along only while a redirect stays on the same server."""

    def redirect_request(self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Request:
        headers = {name: value for name, value in req.headers.items() if name != "Proxy-authorization"}
        request = Request(newurl, headers=headers)
        authorization = req.get_header("Authorization")
        if authorization and urlsplit(newurl)[:2] == urlsplit(req.full_url)[:2]:
            request.add_unredirected_header("Authorization", authorization)
        return request

    http_error_308 = HTTPRedirectHandler.http_error_302  # Python knows this status only from 3.11


def hub_url(endpoint: str, repository: str, commit: str, name: str) -> str:
    """Where Hugging Face, or a mirror of it, serves a file."""
    return f"{endpoint.rstrip('/')}/{repository}/resolve/{commit}/{quote(name)}"


class Received:
    """What a download has yielded so far."""

    def __init__(self) -> None:
        self.size = 0
        self.sha256 = hashlib.sha256()
        self.etag = ""
        """The server's name for exactly this content. Without one, only the bytes show that a file is the same."""
        self.content_type = ""


def _request(url: str, token: str, received: Received) -> Request:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    address = quote(parts._replace(netloc=host).geturl(), safe=string.punctuation)
    request = Request(address, headers={"User-Agent": "ray-buildkit"})
    if received.size and received.etag:
        request.add_header("Range", f"bytes={received.size}-")
        request.add_header("If-Range", received.etag)
    if login:
        user, _, password = login.partition(":")
        encoded = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    elif token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    return request


def _changed() -> DownloadError:
    return DownloadError("the file changed on the server while it was being downloaded", may_pass=False)


def _read(response: HTTPResponse, most: int = _CHUNK_BYTES) -> bytes:
    chunk = response.read(min(most, _CHUNK_BYTES))
    if not chunk and response.length:
        raise IncompleteRead(b"", response.length)
    return chunk


def _skip_received(response: HTTPResponse, received: Received) -> None:
    """Read the start of a whole file, which must be the bytes that were yielded already."""
    again, left = hashlib.sha256(), received.size
    while left and (chunk := _read(response, left)):
        again.update(chunk)
        left -= len(chunk)
    if again.digest() != received.sha256.digest():
        raise _changed()


def _body(response: HTTPResponse, received: Received) -> Iterator[bytes]:
    """The bytes that follow those received, of the same file."""
    etag, total = response.headers.get("ETag", ""), 0
    if response.status == 206:
        part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if not part or int(part[1]) != received.size or etag != received.etag:
            received.etag = ""  # so the next attempt asks for the whole file
            raise DownloadError("the server sent a part that does not continue the download")
        total = int(part[2])
    else:
        _skip_received(response, received)
        received.etag = "" if etag.startswith("W/") else etag
        received.content_type = response.headers.get_content_type()
    while chunk := _read(response):
        received.size += len(chunk)
        received.sha256.update(chunk)
        yield chunk
    if received.size < total:
        raise IncompleteRead(b"", total - received.size)


def may_pass(reason: object, url: str) -> bool:
    """Waiting brings no trusted certificate, and no server to a port of this machine."""
    is_local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    is_vacant = is_local and isinstance(reason, ConnectionRefusedError)
    return not (is_vacant or isinstance(reason, ssl.SSLCertVerificationError))


def tls_context(ca_bundle: str | None = None) -> ssl.SSLContext:
    """Accept what curl accepts, which Python's default context does not do from 3.13.

    Python finds no roots by itself on macOS, nor in a builder whose packages are only unpacked.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= getattr(ssl, "VERIFY_X509_PARTIAL_CHAIN", 0)
    context.load_default_certs()
    for bundle in [ca_bundle] if ca_bundle else list(filter(os.path.isfile, _SYSTEM_BUNDLES))[:1]:
        context.load_verify_locations(bundle)
    return context


def _proxies() -> dict[str, str]:
    """As with uv and curl, all_proxy stands in for a scheme's own variable. urllib can use only an HTTP proxy."""
    proxies = getproxies()
    general = proxies.pop("all", "")
    return {**dict.fromkeys(("http", "https") if general.startswith("http") else (), general), **proxies}


def _attempt(url: str, token: str, received: Received, ca_bundle: str | None) -> Iterator[bytes]:
    opener = build_opener(_Redirects, ProxyHandler(_proxies()), HTTPSHandler(context=tls_context(ca_bundle)))
    try:
        with opener.open(_request(url, token, received), timeout=_TIMEOUT_SECONDS) as response:
            yield from _body(response, received)
    except HTTPError as error:
        raise DownloadError(f"the server answered {error.code} {error.reason}", error.code) from None
    except HTTPException as error:
        raise DownloadError(f"the download broke off ({type(error).__name__})") from None
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise DownloadError(f"the connection failed ({reason})", may_pass=may_pass(reason, url)) from None


def chunks(
    url: str,
    token: str = "",
    ca_bundle: str | None = None,
    pause: Callable[[float], None] = time.sleep,
    received: Received | None = None,
) -> Iterator[bytes]:
    """The content of the file, in order. Raises DownloadError."""
    received, failures = received or Received(), 0
    while True:
        try:
            for chunk in _attempt(url, token, received, ca_bundle):
                failures = 0
                yield chunk
            return
        except DownloadError as error:
            if not (error.is_temporary and error.may_pass) or failures == len(_PAUSES):
                raise
            pause(_PAUSES[failures])
            failures += 1


class ModelError(Exception):
    """A model's file cannot be had as it was locked."""

    def __init__(self, cause: str, remedy: str, *, is_temporary: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.is_temporary = cause, remedy, is_temporary


def _url_and_token(model: Any, name: str, secrets: Mapping[str, str]) -> tuple[str, str]:
    if "huggingface" in model:
        url = hub_url(secrets.get("HF_ENDPOINT") or HUB, model["huggingface"], model["commit"], name)
        return url, secrets.get("HF_TOKEN", "")
    secret_id = f"model-url-{model['url']}"
    if not secrets.get(secret_id):
        raise ModelError(
            f"The URL of the model {model['path']} is missing.",
            f"Set each ${{VARIABLE}} that the URL uses. With plain buildx, give the URL in the secret {secret_id}.",
        )
    return secrets[secret_id], ""


def _remedy(model: Any, error: DownloadError) -> str:
    if error.is_temporary:
        return "Check the network and SSL_CERT_FILE, and try again."
    if error.is_denied:
        return "Set HF_TOKEN to a token that may read the model." if "huggingface" in model else "Check its login."
    return "Restore the file at its source, or lock what is there now with `ray-buildkit lock --upgrade`."


def model_chunks(
    model: Any,
    file: Any,
    secrets: Mapping[str, str],
    ca_bundle: str | None = None,
    pause: Callable[[float], None] = time.sleep,
) -> Iterator[bytes]:
    """Yield one file of a model's listing. Raises ModelError, at the latest at its end, unless it is the locked one."""
    path, received = PurePosixPath(model["path"], file["name"]), Received()
    try:
        for chunk in chunks(*_url_and_token(model, file["name"], secrets), ca_bundle, pause, received):
            if received.size > file["size"]:  # it is another file, so there is no need to fill the disk with it
                break
            yield chunk
    except DownloadError as error:
        cause = f"Cannot download {path}: {error}."
        raise ModelError(cause, _remedy(model, error), is_temporary=error.is_temporary) from None
    if (received.size, received.sha256.hexdigest()) != (file["size"], file["sha256"]):
        name = shlex.quote(f"model:{model['path']}")
        raise ModelError(
            f"{path} has changed at its source: it is not the file that the lock names.",
            f"If you want the new file, run: ray-buildkit lock --upgrade-package {name}",
        )
