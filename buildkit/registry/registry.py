"""One repository of a registry, by the distribution spec."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import requests

from buildkit.registry import manifests
from buildkit.registry.layers import CHUNK
from buildkit.registry.manifests import Content, Descriptor
from buildkit.registry.reference import Reference
from buildkit.registry.transport import LoginRefused, RegistryError, Retries, Transport
from buildkit.registry.uploads import Upload
from buildkit.util import tasks

_ACCEPT = {"Accept": ", ".join(manifests.MANIFEST_TYPES)}
_PUSH_AGAIN = "Push the image again."
_SECONDS_GIVEN_UP = 10
"""For how long what did not come is not waited for again. A program may keep a repository for several commands."""
Intent = Literal["read", "dry run", "push"]
"""What is to follow the reading. A dry run must create nothing."""


def is_refusal(error: RegistryError) -> bool:
    """Whether this repository is refused, and not the login itself."""
    return error.status in (401, 403) and not isinstance(error, LoginRefused)


class Scopes:
    """The scopes of one repository, and which of them its reads use.

    Docker Hub and Quay answer 401 to a pull token for a repository that does not exist yet, just as they do to a
    stranger. A push token gets a plain 404, so it is asked for when a push is to follow.
    """

    def __init__(self, transport: Transport, path: str) -> None:
        self.transport = transport
        self.push = f"repository:{path}:pull,push"
        self.intent: Intent = "read"
        self._reading = f"repository:{path}:pull"

    def must_not_ask(self, error: RegistryError) -> bool:
        """Whether the login is good, and only a push token, which would create the repository, could tell more."""
        transport = self.transport
        return self.intent == "dry run" and is_refusal(error) and transport.has_login and transport.creates_on_token

    def read(self, method: str, url: str, **options: Any) -> requests.Response:
        """A request that changes nothing."""
        scope = self._reading
        try:
            return self.transport.request(method, url, scope, **options)
        except RegistryError as error:
            if self.intent == "read" or scope == self.push or not is_refusal(error) or self.must_not_ask(error):
                raise
        self._reading = self.push
        return self.transport.request(method, url, self.push, **options)


class Repository:
    """Reads and writes manifests and blobs."""

    def __init__(self, transport: Transport, path: str, trusts: Callable[[str], bool] = lambda reference: True) -> None:
        self.trusts = trusts
        self.transport = transport
        self.path = path
        self.name = f"{transport.host}/{path}"
        self._url = f"/v2/{path}"
        self.access = Scopes(transport, path)
        self.is_presumed_new = False
        """A dry run could not see it, and has taken it for empty."""
        self._push = self.access.push
        self._may_push = False
        self._pushed: str | None = None
        self._deadlines: dict[str, float] = {}
        self._manifests: dict[str, bytes] = {}

    def resolve(self, selector: str) -> Descriptor | None:
        """What a tag or digest names now; None if it is absent. A refusal alone never means that."""
        try:
            return self._resolve(selector)
        except RegistryError as error:
            if self.access.must_not_ask(error):
                self.is_presumed_new = True
            elif not (error.status == 403 and self._lacks(selector)):
                raise
        return None

    def _lacks(self, selector: str) -> bool:
        """Artifactory's virtual repositories answer 403 for what they lack, so the list of tags decides.

        One with no tags refuses that too. It counts as empty for an account that may push. Once a manifest is in,
        that must be readable: an account that cannot read is thus found out before any tag is written.
        """
        try:
            return selector not in self.tags()
        except RegistryError as error:
            if not is_refusal(error):
                raise
        if self.access.intent == "read":
            return False
        if self._pushed and not selector.startswith("sha256:"):
            return self._resolve(self._pushed) is not None
        if not self._may_push:
            self.check_push()
        return True

    def wait_for(self, selector: str) -> Descriptor | None:
        """The same as `resolve`, for what was just written: GHCR can answer 404 for that."""
        deadline = self.deadline_for(selector)
        if found := tasks.poll(lambda: self.resolve(selector), deadline - time.monotonic()):
            self._deadlines.pop(selector, None)
        return found

    def deadline_for(self, selector: str) -> float:
        """When to give up on something that is late. The steps of one command share this, and so wait only once."""
        now = time.monotonic()
        deadline = self._deadlines.get(selector)
        if deadline is None or deadline + _SECONDS_GIVEN_UP < now:
            deadline = self._deadlines[selector] = now + self.transport.retries.patience
        return deadline

    def _resolve(self, selector: str) -> Descriptor | None:
        """HEAD is tried first, because Docker Hub counts GETs against its rate limit."""
        url = f"{self._url}/manifests/{selector}"
        head = self.access.read("HEAD", url, expect=(200, 404, 405), headers=_ACCEPT)
        if head.status_code == 404:
            return None
        kind, digest, size = (head.headers.get(h) for h in ("Content-Type", "Docker-Content-Digest", "Content-Length"))
        if head.ok and digest and size and size != "0" and kind in manifests.MANIFEST_TYPES:
            return Descriptor.from_json({"mediaType": kind, "digest": digest, "size": int(size)})
        got = self.access.read("GET", url, expect=(200, 404), headers=_ACCEPT)
        if got.status_code == 404:
            return None
        document = manifests.decode(got.content, f"{self.name}:{selector}")
        found = Descriptor.of(manifests.INDEX if "manifests" in document else manifests.MANIFEST, got.content)
        if selector.startswith("sha256:") and selector != found.digest:
            raise RegistryError(f"{self.name}@{selector} is corrupt: it has another digest.", _PUSH_AGAIN, 200)
        self._manifests[found.digest] = got.content
        return found

    def manifest(self, descriptor: Descriptor) -> bytes:
        if descriptor.digest not in self._manifests:
            url = f"{self._url}/manifests/{descriptor.digest}"
            data = self.access.read("GET", url, expect=(200,), headers=_ACCEPT).content
            self._manifests[descriptor.digest] = b"".join(manifests.verified([data], descriptor, _PUSH_AGAIN))
        return self._manifests[descriptor.digest]

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        return manifests.verified(self.download(descriptor), descriptor, _PUSH_AGAIN)

    def download(self, blob: Descriptor) -> Iterator[bytes]:
        """The bytes as they come, unchecked. A broken download goes on from where it stopped."""
        received = 0
        for attempt in range(self.transport.retries.attempts):
            if attempt:
                tasks.pause(self.transport.retries.wait(attempt - 1))
            headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={received}-"} if received else {})
            url = f"{self._url}/blobs/{blob.digest}"
            got = self.access.read("GET", url, expect=(200, 206), headers=headers, stream=True)
            # Closing the response would wait for a read that an interruption has left behind.
            with suppress(requests.RequestException):
                position = received if got.status_code == 206 else 0
                chunks = got.iter_content(CHUNK)
                while chunk := tasks.abandonable(partial(next, chunks, b"")):
                    fresh = chunk[max(received - position, 0) :]
                    position += len(chunk)
                    received += len(fresh)
                    yield fresh
                return
        cause = f"the download of {blob.digest} from {self.transport.host} broke off each time."
        raise self.transport.given_up(RegistryError(cause, "Check the network, and run the command again."))

    def has_blob(self, blob: Descriptor) -> bool:
        url = f"{self._url}/blobs/{blob.digest}"
        try:
            return self.access.read("HEAD", url, expect=(200, 404)).status_code == 200
        except RegistryError as error:
            if error.status == 403 and self.access.intent == "push":  # the upload will show what that meant
                return False
            raise

    def has_whole_blob(self, blob: Descriptor) -> bool:
        """Whether the blob is there, and has its right size if the registry states one."""
        url, headers = f"{self._url}/blobs/{blob.digest}", {"Accept-Encoding": "identity"}
        head = self.access.read("HEAD", url, expect=(200, 404), headers=headers)
        return head.ok and head.headers.get("Content-Length", str(blob.size)) == str(blob.size)

    def tags(self) -> list[str]:
        found: list[str] = []
        for page in self._pages(f"{self._url}/tags/list", (200, 404)):
            if page.ok:
                found += manifests.decode(page.content, f"the tag list of {self.name}").get("tags") or ()
        return found

    def referrers(self, digest: str) -> list[dict[str, Any]] | None:
        """The entries of what refers to a digest; None if the registry has no such API.

        A gateway may answer 403 for a path that it does not know. A 403 in a registry's own format is a refusal.
        """
        found: list[dict[str, Any]] = []
        for page in self._pages(f"{self._url}/referrers/{digest}", (200, 400, 403, 404, 405, 406)):
            if page.status_code == 403 and b'"errors"' in page.content:
                raise self.transport.refusal(f"the list of referrers of {self.name}@{digest}", page)
            if not (page.ok and page.headers.get("Content-Type", "").startswith(manifests.INDEX)):
                return None
            found += manifests.decode(page.content, f"the referrers of {digest}").get("manifests") or ()
        return found

    def _pages(self, first: str, expect: tuple[int, ...]) -> Iterator[requests.Response]:
        url: str | None = first
        seen = set()
        while url and url not in seen:
            seen.add(url)
            page = self.access.read("GET", url, expect=expect if url == first else (200,))
            yield page
            url = page.links.get("next", {}).get("url")

    def check_push(self) -> None:
        """Prove the right to push by opening an upload and cancelling it."""
        opened = self.transport.request("POST", f"{self._url}/blobs/uploads/", self._push, expect=(202,))
        self._may_push = True
        with suppress(RegistryError, KeyError):  # not every registry can cancel; the upload then expires
            self.transport.request("DELETE", opened.headers["Location"], self._push, expect=(204,), attempts=1)

    def push_blob(
        self,
        source: Content,
        blob: Descriptor,
        mount_from: str | None = None,
        *,
        again: bool = False,
        sent: Callable[[int], None] = lambda count: None,
    ) -> bool:
        """Return whether bytes were sent. With `again`, they are sent even if the registry says that it has them.

        The numbers that `sent` is given add up to the blob's size, however the blob got there.
        """
        if not again and self.has_blob(blob):
            sent(blob.size)
            return False
        upload = Upload(self.transport, self._push, source, blob, sent)
        return upload.send(lambda: self._open_upload(blob, mount_from), lambda: not again and self.has_blob(blob))

    def _open_upload(self, blob: Descriptor, mount_from: str | None) -> str | None:
        """Where to send the blob; None if the registry took it from another repository."""
        url, scope = f"{self._url}/blobs/uploads/", self._push
        if mount_from:
            with suppress(RegistryError):
                query, wider = (f"?mount={blob.digest}&from={mount_from}", f"{scope} repository:{mount_from}:pull")
                mounted = self.transport.request("POST", url + query, wider, expect=(201, 202))
                return None if mounted.status_code == 201 else mounted.headers["Location"]
        return self.transport.request("POST", url, scope, expect=(202,)).headers["Location"]

    def push_manifest(self, data: bytes, media_type: str, tag: str | None = None) -> None:
        digest = manifests.digest_of(data)
        url, headers = f"{self._url}/manifests/{tag or digest}", {"Content-Type": media_type}
        for attempt in range(self.transport.retries.attempts):
            try:
                put = self.transport.request("PUT", url, self._push, expect=(200, 201), headers=headers, body=data)
                stored = put.headers.get("Docker-Content-Digest", digest)
                break
            except RegistryError as error:
                # A write-once registry refuses the repeat of a write whose answer was lost.
                if (now := self.resolve(tag or digest)) and now.digest == digest:
                    return
                # Some registries need a moment to see content that was just pushed.
                is_unseen = any(code.endswith("_UNKNOWN") for code in error.codes)
                if not is_unseen or attempt + 1 == self.transport.retries.attempts:
                    raise
                tasks.pause(self.transport.retries.wait(attempt))
        if stored != digest:
            raise RegistryError(f"{self.name} stored {digest} as {stored}.", "Use an OCI registry.", 201)
        self._manifests[digest], self._pushed = data, digest
        self._deadlines.pop(tag or digest, None)


class Registries:
    """Repositories by name, sharing connections and tokens per host."""

    def __init__(self, retries: Retries | None = None) -> None:
        self._retries = retries or Retries()
        self._transports: dict[str, Transport] = {}
        self._repositories: dict[str, Repository] = {}
        self.is_signed: Callable[[str], bool] | None = None
        """In a run that signs, this says whether the signer has signed REPOSITORY@DIGEST."""

    def trusts(self, reference: str) -> bool:
        """Whether this run may believe what a published list says of its images and their layers."""
        return self.is_signed is None or self.is_signed(reference)

    def repository(self, name: str | Reference) -> Repository:
        reference = Reference.parse(name) if isinstance(name, str) else name
        transport = self.transport(reference.host)
        return self._repositories.setdefault(reference.repository, Repository(transport, reference.path, self.trusts))

    def transport(self, host: str) -> Transport:
        return self._transports.get(host) or self._transports.setdefault(host, Transport(host, self._retries))
