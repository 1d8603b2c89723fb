"""HTTP to one registry: TLS, Basic and Bearer authentication, timeouts and bounded retries."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

import requests

from buildkit.errors import Failure, NotReady
from buildkit.registry import credentials
from buildkit.registry.reference import HUB, is_loopback
from buildkit.util import settings, tasks
from buildkit.util.http import Session, causes, origin
from buildkit.util.network import TEMPORARY_STATUSES

_CONCLUSIVE = tuple(status for status in range(200, 600) if status not in TEMPORARY_STATUSES)
_LONGEST_WAIT = 120.0
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
"""What OpenSSL, depending on its version, calls an answer in plain HTTP."""
_NO_ANSWER = {
    ConnectionRefusedError: "Connection refused",
    ConnectionResetError: "Connection reset",
    TimeoutError: "timed out",
    socket.gaierror: "Failed to resolve",
}
_GHCR_ACCESS = (
    " A workflow's GITHUB_TOKEN reaches only the packages that name its repository:"
    ' add it under "Manage Actions access" in the settings of the package.'
)
_TRY_AGAIN = "The registry is busy or failing. Run the command again: it goes on where it stopped."


class RegistryError(Failure):
    """The registry refused, or could not be reached; `status` is None in the second case."""

    def __init__(self, cause: str, remedy: str, status: int | None = None) -> None:
        super().__init__(cause, remedy)
        self.status = status
        self.retry_after: str | None = None
        self.is_refused = False
        """Whether nothing listens on the port."""
        self.codes: tuple[str, ...] = ()
        """The error codes in the registry's answer, such as MANIFEST_BLOB_UNKNOWN."""


class DownloadFailed(RegistryError, NotReady):
    """The network failed while a base image was read."""


class _TokenServerBusy(requests.ConnectionError):
    """The token server gave an answer that is worth another try."""


class LoginRefused(RegistryError):
    """The user name or password is wrong, whatever the repository."""


@dataclass(frozen=True)
class Retries:
    """How often, and how patiently, a request is tried."""

    attempts: int = 6
    first_wait: float = 0.5
    timeout: tuple[float, float] = (15, 180)  # to connect; between bytes
    for_bases: bool = False
    """A base is only downloaded, so a fault that lasts is the network's, and a vacant local port is not waited for."""

    @property
    def patience(self) -> float:
        """The seconds that all waits between the tries add up to."""
        return sum(map(self.wait, range(self.attempts - 1)))

    def wait(self, attempt: int, retry_after: str | None = None) -> float:
        """What the registry asked for, in seconds or as a date; else twice as long each time."""
        seconds: float = self.first_wait * 2**attempt
        if retry_after and retry_after.strip().isdecimal():
            seconds = float(retry_after)
        elif retry_after:
            try:
                seconds = (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
            except (ValueError, TypeError):
                return seconds
        return min(max(seconds, 0), _LONGEST_WAIT)


QUICK = Retries(attempts=2, first_wait=0.2, timeout=(5, 30))
FOR_BASES = Retries(attempts=5, first_wait=1, timeout=(10, 60), for_bases=True)


def _carries_login(response: requests.Response) -> bool:
    sent = response.request
    is_grant = isinstance(sent.body, str) and "refresh_token=" in sent.body
    return is_grant or str(sent.headers.get("Authorization", "")).startswith("Basic ")


def _may_be_plain(host: str) -> bool:
    return is_loopback(host) or host in settings.insecure_registries()


def _certificates_of(host: str) -> list[Path]:
    """The CAs that Docker trusts for this registry."""
    folders = (credentials.config_folder(), Path("/etc/docker"))
    return [path for folder in folders if (path := folder / "certs.d" / host / "ca.crt").is_file()]


def _is_untrusted(error: Exception) -> bool:
    return any(isinstance(each, ssl.SSLCertVerificationError) for each in causes(error))


class Transport:
    """The connections and tokens of one host."""

    def __init__(self, host: str, retries: Retries) -> None:
        self.host = host
        self.retries = retries
        self._session = Session(_certificates_of(host), has_own_retries=True)
        self._root = f"https://{'registry-1.docker.io' if host == HUB else host}"
        self._settled = not _may_be_plain(host)
        self._scheme_lock = threading.Lock()
        self._challenge = ""
        self._tokens: dict[str, tuple[str, float]] = {}
        self._token_lock = threading.Lock()

    @cached_property
    def _login(self) -> credentials.Login | None:
        return credentials.find(self.host)

    @property
    def is_plain(self) -> bool:
        return self._root.startswith("http:")

    @property
    def has_login(self) -> bool:
        return self._login is not None

    @property
    def creates_on_token(self) -> bool:
        """Quay, known by its token server's path, creates a repository as soon as a push token is asked for."""
        return '/v2/auth"' in self._challenge

    def why_no_registry(self) -> str | None:
        """What the host says, if it is not what a registry says. This needs no login."""
        try:
            answer = self.request("GET", "/v2/", "", expect=_CONCLUSIVE, anonymous=True)
        except RegistryError as error:
            if error.status in TEMPORARY_STATUSES:
                return None
            raise
        kind, status = answer.headers.get("Content-Type", ""), answer.status_code
        signs = (
            "Docker-Distribution-Api-Version" in answer.headers,
            status == 401 and "WWW-Authenticate" in answer.headers,
            status == 200 and (answer.content.strip() == b"{}" or not (answer.content or "html" in kind)),
            status in (401, 403) and b'"errors"' in answer.content,
            status == 404 and not (answer.content or "Server" in answer.headers),  # a gateway to repositories alone
        )
        server = f" as {answer.headers['Server'][:60]}" if "Server" in answer.headers else ""
        return None if any(signs) else f"it answers GET /v2/ with {status}{server}"

    def request(
        self,
        method: str,
        url: str,
        scope: str,
        *,
        expect: tuple[int, ...],
        headers: Mapping[str, str] | None = None,
        body: bytes | Callable[[], Any] | None = None,
        stream: bool = False,
        attempts: int | None = None,
        anonymous: bool = False,
    ) -> requests.Response:
        """Send until the status is in `expect`. A body that is a function is made anew for each try."""
        attempts = attempts or self.retries.attempts
        what = f"{method} {self.host}{urlsplit(url).path}"
        attempt = challenges = 0
        while True:
            try:
                response = self._send(method, url, None if anonymous else scope, headers or {}, body, stream)
                if response.status_code in expect:
                    return response
                error = self.refusal(what, response)
                error.retry_after = response.headers.get("Retry-After")
                if response.status_code == 401 and challenges < 3 and self._learn(response, scope):
                    challenges += 1
                    continue
            except requests.RequestException as cause:
                error = self._unreachable(what, cause)
            attempt += 1
            if not is_transient(error):
                raise error
            if attempt >= attempts or (self.retries.for_bases and error.is_refused and is_loopback(self.host)):
                raise self.given_up(error)
            tasks.pause(self.retries.wait(attempt - 1, error.retry_after))

    def given_up(self, error: RegistryError) -> RegistryError:
        """Return what to raise when the last try has met this passing fault."""
        if not self.retries.for_bases:
            return error
        remedy = "Check the network and the registry's address, and run the command again."
        return DownloadFailed(f"the network failed: {error.cause}", remedy, error.status)

    def _send(
        self, method: str, url: str, scope: str | None, headers: Mapping[str, str], body: Any, stream: bool
    ) -> requests.Response:
        self._settle_scheme()
        url = urljoin(self._root, url)
        if scope is not None and origin(url) == origin(self._root) and (authorization := self._authorization(scope)):
            headers = {**headers, "Authorization": authorization}
        return self._http(method, url, headers=headers, data=body() if callable(body) else body, stream=stream)

    def _http(self, method: str, url: str, **options: Any) -> requests.Response:
        host = urlsplit(url).netloc
        if url.startswith("http:") and not _may_be_plain(host):
            remedy = f"Serve it over HTTPS, or allow that with RAY_BUILDKIT_INSECURE_REGISTRIES={host}."
            raise RegistryError(f"{self.host} points to plain HTTP at {host}.", remedy, 400)
        if is_loopback(host):
            options["proxies"] = {"http": "", "https": "", "all": ""}
        options["timeout"] = self.retries.timeout
        return tasks.abandonable(lambda: self._session.request(method, url, **options))

    def _settle_scheme(self) -> None:
        """Where plain HTTP is allowed, use it only if the server does not speak TLS."""
        with self._scheme_lock:  # one thread asks for all
            if self._settled:
                return
            plain, failure = f"http://{self.host}", None
            try:
                self._http("GET", f"https://{self.host}/v2/")
            except requests.RequestException as error:
                failure = error
            # Outside the handler, so that a fault of this second request is not put down to TLS.
            if failure:
                # A TLS server answers plain HTTP with 400, or not at all.
                if _is_untrusted(failure) or self._http("GET", f"{plain}/v2/").status_code == 400:
                    raise failure
                self._root = plain
            self._settled = True

    def _learn(self, response: requests.Response, scope: str) -> bool:
        """Take the challenge of a 401; False where trying again cannot help."""
        self._challenge = response.headers.get("WWW-Authenticate", "")
        self._tokens.pop(scope, None)
        if self._challenge.lower().startswith("basic"):
            return self._login is not None and "Authorization" not in response.request.headers
        return self._challenge.lower().startswith("bearer")

    def _authorization(self, scope: str) -> str | None:
        kind, _, parameters = self._challenge.partition(" ")
        if kind.lower() != "bearer":
            return self._login.basic if kind and self._login else None
        with self._token_lock:
            token, expires = self._tokens.get(scope, ("", 0))
            if time.monotonic() >= expires:
                token, expires = self._tokens[scope] = self._fetch_token(
                    parse_keqv_list(parse_http_list(parameters)), scope
                )
        return f"Bearer {token}"

    def _fetch_token(self, challenge: Mapping[str, Any], scope: str) -> tuple[str, float]:
        realm, login = challenge.get("realm") or "", self._login
        query = {"service": challenge.get("service"), "client_id": "ray-buildkit"}
        if login and login.username == credentials.IDENTITY_USER:
            grant = {"grant_type": "refresh_token", "refresh_token": login.secret, "scope": scope}
            response = self._http("POST", realm, data=query | grant, allow_redirects=False)
        else:
            headers = {"Authorization": login.basic} if login else {}
            response = self._http("GET", realm, params=query | {"scope": scope.split()}, headers=headers)
        if response.status_code in TEMPORARY_STATUSES:
            tasks.pause(self.retries.wait(0, response.headers.get("Retry-After")))
            raise _TokenServerBusy
        if response.status_code != 200:
            raise self.refusal(f"the token server of {self.host}", response)
        answer = response.json()
        lifetime = float(answer.get("expires_in") or 60)
        return answer.get("token") or answer.get("access_token") or "", time.monotonic() + lifetime * 0.8

    def refusal(self, what: str, response: requests.Response) -> RegistryError:
        """Return the error for an unwanted answer, with no secret in it."""
        status = response.status_code
        try:
            errors = response.json()["errors"]
            said = "; ".join(f"{e['code']}: {e.get('message', '')}" for e in errors)
            codes = tuple(str(e["code"]) for e in errors)
        except (ValueError, KeyError, TypeError):
            said, codes = response.reason or "", ()
        secrets = [token for token, _ in self._tokens.values()]
        if self._challenge and self._login:
            secrets += [self._login.secret, self._login.basic.removeprefix("Basic ")]
        for secret in filter(None, secrets):
            said = said.replace(secret, "***")
        cause = f"{what} answered {status} ({said[:300]})"
        if status == 401 and self._login and _carries_login(response):
            remedy = f"Run `docker login {self.host}` again."
            return LoginRefused(f"{cause}: the password or token of {self._login.username} is wrong.", remedy, status)
        if status in (401, 403):
            remedy = f"Run `docker login {self.host}` with an account that may use this repository."
            remedy += _GHCR_ACCESS if self.host == "ghcr.io" and status == 403 else ""
        elif status in TEMPORARY_STATUSES:
            remedy = _TRY_AGAIN
        else:
            remedy = "Check the repository's name and settings in the registry."
        error = RegistryError(f"{cause}.", remedy, status)
        error.codes = codes
        return error

    def _unreachable(self, what: str, cause: requests.RequestException) -> RegistryError:
        if isinstance(cause, _TokenServerBusy):
            return RegistryError(f"{what} got no answer (its token server is busy or failing).", _TRY_AGAIN)
        if _is_untrusted(cause):
            remedy = f"Set SSL_CERT_FILE to its CA, or copy that to /etc/docker/certs.d/{self.host}/ca.crt."
            return RegistryError(f"the certificate of {self.host} is not trusted.", remedy, 495)
        if any(isinstance(each, ssl.SSLError) and getattr(each, "reason", "") in _NOT_TLS for each in causes(cause)):
            remedy = f"If it speaks plain HTTP, set RAY_BUILDKIT_INSECURE_REGISTRIES={self.host}."
            return RegistryError(f"{self.host} does not speak TLS.", remedy, 497)
        # The exception's own text holds the URL, whose query may be signed.
        known = (words for kind, words in _NO_ANSWER.items() if any(isinstance(each, kind) for each in causes(cause)))
        reason = next(known, type(cause).__name__)
        error = RegistryError(f"{what} got no answer ({reason}).", "Check the address, and that it is running.")
        error.is_refused = any(isinstance(each, ConnectionRefusedError) for each in causes(cause))
        return error


def is_transient(error: RegistryError) -> bool:
    """Whether trying again may help."""
    return error.status is None or error.status in TEMPORARY_STATUSES
