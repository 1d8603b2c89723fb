"""The real registry behind the known habits of a big one. The habits are read from their docs and issues."""

import base64
import json
import re
import time
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from buildkit.registry import manifests
from tests.support.servers import PASSWORD, USER, Proxy

READER, STRANGER, WRITER = "reader", "stranger", "writer"
_RIGHTS = {USER: {"pull", "push"}, READER: {"pull"}, WRITER: {"push"}, STRANGER: set()}
_PATH = re.compile(r"/v2/(?P<name>.+)/(?P<kind>manifests|blobs|tags)/(?P<what>.*)")


@dataclass(frozen=True)
class Habits:
    token_path: str | None = "/token"
    """None asks for Basic authentication."""
    hides_new: bool = False
    """A pull token for a repository that does not exist is worth nothing."""
    creates_on_token: bool = False
    absent: int = 404
    denied: int = 401
    lag: float = 0
    """For this long, a manifest that was just written answers 404."""
    immutable: bool = False
    """Of tags, only `latest*` may be written twice."""
    head_has_digest: bool = True


REGISTRIES = {
    "Docker Hub": Habits(hides_new=True),
    "Quay": Habits("/v2/auth", hides_new=True, creates_on_token=True),
    "Artifactory": Habits("/artifactory/api/docker/virtual/v2/token", absent=403, denied=403),
    "GHCR": Habits(lag=1, denied=403),
    "ECR": Habits(None, denied=403, immutable=True, head_has_digest=False),
}


def _errors(code):
    return json.dumps({"errors": [{"code": code, "message": code.lower()}]}).encode()


def _user(request):
    """None if no login is given, and False for a wrong one."""
    kind, _, value = request.headers.get("Authorization", "").partition(" ")
    if kind != "Basic":
        return None
    user, _, password = base64.b64decode(value).decode().partition(":")
    return password == PASSWORD and user


class BigRegistry(Proxy):
    """Private repositories, and one account for each set of rights."""

    def __init__(self, upstream, habits):
        super().__init__(upstream)
        self.habits, self.repositories, self.written, self.late = habits, set(), {}, 0

    def respond(self, request):
        self.seen.append((request.command, request.path))
        if self.fault and self.fault(len(self.seen), request):
            return
        path = urlsplit(request.path).path
        request.answer(*(self._token(request) if path == self.habits.token_path else self._api(request, path)))

    def _token(self, request):
        if (user := _user(request)) is False:
            return 401, _errors("UNAUTHORIZED")
        granted = {}
        for scope in parse_qs(urlsplit(request.path).query).get("scope", []):
            _, name, actions = scope.split(":")
            rights = _RIGHTS.get(user, set()) & set(actions.split(","))
            if "push" in rights and self.habits.creates_on_token:
                self.repositories.add(name)
            if "push" in rights or name in self.repositories or not self.habits.hides_new:
                granted[name] = sorted(rights)
        return 200, json.dumps({"token": json.dumps(granted).encode().hex()}).encode()

    def _rights(self, request, name):
        """None if the request is not authenticated."""
        if self.habits.token_path is None:
            return _RIGHTS.get(_user(request))
        kind, _, token = request.headers.get("Authorization", "").partition(" ")
        return json.loads(bytes.fromhex(token)).get(name, ()) if kind == "Bearer" else None

    def _refusal(self, status):
        realm = f'Bearer realm="http://{self.host}{self.habits.token_path}",service="test"'
        challenge = {"WWW-Authenticate": realm if self.habits.token_path else 'Basic realm="test"'}
        return (401, _errors("UNAUTHORIZED"), challenge) if status == 401 else (status, _errors("DENIED"))

    def _api(self, request, path):
        asked = _PATH.fullmatch(path)
        if (rights := self._rights(request, asked and asked["name"])) is None:
            return self._refusal(401)
        if asked is None:
            return self.forward(request)
        reads = request.command in ("GET", "HEAD")
        if ("pull" if reads else "push") not in rights:
            return self._refusal(self.habits.denied)
        return self._read(request, path) if reads else self._write(request, path, asked)

    def _read(self, request, path):
        if time.monotonic() < self.written.get(path, -1e9) + self.habits.lag:
            self.late += 1
            return 404, _errors("MANIFEST_UNKNOWN")
        status, body, headers = self.forward(request)
        if status == 404 and self.habits.absent != 404:
            return self._refusal(self.habits.absent)
        if request.command == "HEAD" and not self.habits.head_has_digest:
            headers.pop("Docker-Content-Digest", None)
        return status, body, headers

    def _write(self, request, path, asked):
        if asked["kind"] == "manifests":
            is_fixed = self.habits.immutable and not asked["what"].startswith(("latest", "sha256:"))
            if is_fixed and path in self.written:
                return 400, _errors("TAG_INVALID")
            self.repositories.add(asked["name"])
            self.written[path] = time.monotonic()
            self.written.setdefault(f"{path.rpartition('/')[0]}/{manifests.digest_of(request.body)}", time.monotonic())
        return self.forward(request)
